import numpy as np
import pytest
from support import check, make_model, node, normal, relative_error, run_reference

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


def test_stft_of_a_complex_signal(device):
    stft = node("STFT", "x step _ length", onesided=0)
    check(device, stft, {"x": normal(2, 31, 2)}, {"step": 5, "length": 6}, reference=run_reference)


def test_a_signal_shorter_than_a_frame_is_refused(compute_device):
    feeds = {"x": normal(1, 5, 1)}
    model = make_model(node("STFT", "x step _ length"), feeds, {"step": 1, "length": 8})
    with pytest.raises(we.EngineError, match="frames of 8"):
        we.InferenceSession(model, device=compute_device).run(None, feeds)
