import numpy as np
import onnx.parser
import pytest
from support import check, make_model, node, normal, relative_error, run_onnxruntime, run_reference

import webgl_engine as we


@pytest.mark.parametrize("points", [1, 13, 400, 131, 4096, 20011, 80000])
@pytest.mark.parametrize("inverse", [0, 1])
def test_dft_is_accurate_at_any_length(device, points, inverse):
    feeds = {"x": normal(1, points, 2)}
    model = make_model(node("DFT", "x", inverse=inverse), feeds)
    with we.InferenceSession(model, device=device, fallback="error") as session:
        (actual,) = session.run(None, feeds)
    expected = (np.fft.ifft if inverse else np.fft.fft)(feeds["x"] @ [1, 1j])
    assert relative_error(actual, np.stack([expected.real, expected.imag], -1)) < 1e-6


@pytest.mark.slow
@pytest.mark.parametrize("length", [4, 7, 30, 131])
@pytest.mark.parametrize("inverse", [0, 1])
def test_one_sided_dft_cuts_and_pads_along_an_inner_axis(device, length, inverse):
    dft = node("DFT", "x length axis", onesided=1, inverse=inverse)
    feeds = {"x": normal(2, 9, 3, 1 + inverse)}
    check(device, dft, feeds, {"length": length, "axis": 1}, reference=run_reference)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 2e-3), ("float64", 1e-12)])
def test_dft_in_other_types(device, dtype, tolerance):
    feeds = [{"x": normal(2, points, 2, dtype=dtype)} for points in (60, 131)]
    limits = {"rtol": tolerance, "atol": tolerance}
    check(device, node("DFT", "x"), feeds, opset=17, reference=run_reference, **limits)


def test_mel_spectrogram(device):
    nodes = [
        node("HannWindow", "length", "window"),
        node("STFT", "x step window length", "spectrum"),
        node("ReduceSumSquare", "spectrum parts", "power", keepdims=0),
        node("MelWeightMatrix", "bands length rate low high", "filters"),
        node("MatMul", "power filters"),
    ]
    weights = {"length": 400, "step": 160, "parts": [-1], "bands": 40, "rate": 16000}
    weights |= {"low": np.float32(20), "high": np.float32(8000)}
    feeds = [{"x": normal(2, samples, 1)} for samples in (400, 1931)]
    check(device, nodes, feeds, weights, reference=run_reference)


def phase_model(transform, opset=17):
    """atan2 of the spectrum's parts, as PyTorch exports it."""
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["": {opset}]>
        g(float[1, 6, 1] x) => (phase)
        <float zero = {{0}}, float pi = {{3.1415927}}, int64 i = {{0}}, int64 j = {{1}},
         int64 four = {{4}}, int64 six = {{6}}, float[6] window = {{1, 1, 1, 1, 1, 1}}> {{
            s = {transform} re = Gather<axis=-1>(s, i) im = Gather<axis=-1>(s, j)
            ratio = Div(im, re) a = Atan(ratio) plus = Add(a, pi) minus = Sub(a, pi)
            above = Greater(im, zero) turned = Where(above, plus, minus)
            left = Less(re, zero) phase = Where(left, turned, a)
        }}""")


@pytest.mark.parametrize(
    ("transform", "opset", "points"),
    [
        ("STFT(x, six, window)", 17, 6),
        ('STFT(x, six, "", four)', 17, 4),
        ("DFT<onesided=1>(x)", 17, 6),
        ("DFT<onesided=1>(x, six, j)", 20, 6),
    ],
)
def test_the_phase_of_exact_zeros(compute_device, transform, opset, points):
    with we.InferenceSession(phase_model(transform, opset), device=compute_device) as session:

        def phase(*values):
            return session.run(None, {"x": np.float32(values).reshape(1, 6, 1)})[0].ravel()

        assert not phase(0, 0, 0, 0, 0, 0).any()
        assert phase(1, 1, 1, 1, 1, 1)[-1] == 0
        assert np.isnan(phase(1, np.nan, 1, 1, 1, 1)).all()
        values = [-5, 1, -2, 0.5, 1, -3]
        expected = np.angle(np.fft.rfft(values[:points]))
        if points == 4:
            feeds = {"x": np.float32(values).reshape(1, 6, 1)}
            expected[[0, -1]] = run_onnxruntime(phase_model(transform), feeds)[0].flat[0]
        np.testing.assert_allclose(phase(*values), expected.ravel(), atol=1e-5)


def test_atan2_of_other_values_is_computed_as_written(compute_device):
    model, feeds = phase_model("Concat<axis=2>(x, x)"), {"x": np.zeros((1, 6, 1), np.float32)}
    assert np.isnan(we.InferenceSession(model, device=compute_device).run(None, feeds)).all()


def test_stft_of_a_complex_signal(device):
    stft = node("STFT", "x step _ length", onesided=0)
    check(device, stft, {"x": normal(2, 31, 2)}, {"step": 5, "length": 6}, reference=run_reference)


def test_a_signal_shorter_than_a_frame_is_refused(compute_device):
    feeds = {"x": normal(1, 5, 1)}
    model = make_model(node("STFT", "x step _ length"), feeds, {"step": 1, "length": 8})
    with pytest.raises(we.EngineError, match="frames of 8"):
        we.InferenceSession(model, device=compute_device).run(None, feeds)
