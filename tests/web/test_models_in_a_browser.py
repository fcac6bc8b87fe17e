"""Exported models agree with onnxruntime, or with ONNX's own answers, in Chromium."""

import contextlib
from pathlib import Path

import numpy as np
import onnx
import pytest
import real_models
from compat.test_conformance import LISTED, as_value, cases, compare
from contrib.ort_tools import in_four_bits
from huggingface_hub import hf_hub_download
from sites import RENDERERS, Site
from support import relative_error, run_onnxruntime

from examples.resnet import load_photo, load_resnet
from webgl_engine.errors import UnsupportedError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The site, and for each model: its output, the error allowed, and its weights' size."""
    site, wanted = Site(tmp_path_factory.mktemp("trained")), {}

    def add(name, model, feeds, tolerance=1e-4, **options):
        sizes = site.export(name, model, feeds, **options)
        wanted[name] = run_onnxruntime(model, feeds)[0], tolerance, max(sizes.values())

    resnet = load_resnet("resnet18")
    photo = load_photo(Path(__file__).parents[2] / "examples" / "cat.jpg")
    add("resnet", resnet, {resnet.graph.input[0].name: photo})
    minilm = onnx.load(hf_hub_download(real_models.MINILM, "onnx/model.onnx"))
    tokens = real_models.tokens(real_models.SENTENCES[:2])
    add("minilm", minilm, tokens)
    add("minilm-halves", minilm, tokens, 5e-3, half=True)
    add("minilm-4-bits", small := in_four_bits(minilm, "MatMulNBits"), tokens)
    # Its table of levels has one value in a texel.
    add("minilm-nf4", in_four_bits(minilm, "nf4"), tokens)
    page = real_models.printed([" ".join(real_models.SENTENCES)], 160, 256)
    add("ocr", real_models.packaged_model("detect"), page)
    assert wanted["minilm-4-bits"][2] < 1.05 * small.ByteSize()
    assert wanted["minilm-halves"][2] < 0.52 * wanted["minilm"][2] < 0.53 * minilm.ByteSize()
    return site, wanted


@pytest.mark.parametrize("renderer", RENDERERS)
def test_trained_models(trained, renderer):
    site, wanted = trained
    results = site.run_all(renderer)
    for name, (expected, tolerance, _) in wanted.items():
        assert not isinstance(results[name], str), (name, results[name])
        assert relative_error(next(iter(results[name].values())), expected) < tolerance, name


@pytest.fixture(scope="module")
def node_tests(tmp_path_factory):
    """Of each operator, the first and the last test that can be exported."""
    site, by_operator = Site(tmp_path_factory.mktemp("nodes")), {}
    for name, case in sorted(cases().items()):
        if name not in LISTED and "expanded" not in name and case.model is not None:
            by_operator.setdefault(case.model.graph.node[0].op_type, []).append(name)
    for names in by_operator.values():
        for order in (names, names[::-1]):
            for name in order:
                with contextlib.suppress(UnsupportedError):
                    if name not in site.names:
                        site.export(name, *with_constant_shapes(cases()[name]))
                    break
    return site


def with_constant_shapes(case):
    """Integer vectors, such as axes, and Resize's scales become weights, as in real models."""
    model = onnx.ModelProto.FromString(case.model.SerializeToString())
    feeds = dict(
        zip([x.name for x in model.graph.input], map(as_value, case.data_sets[0][0]), strict=False)
    )
    if not all(isinstance(x, np.ndarray) for x in feeds.values()):
        raise UnsupportedError("a feed is no tensor")
    for name, x in list(feeds.items())[1:]:
        if (x.dtype == np.int64 and x.ndim <= 1) or name in ("scales", "roi"):
            model.graph.initializer.append(onnx.numpy_helper.from_array(feeds.pop(name), name))
    return model, feeds


@pytest.mark.parametrize("renderer", RENDERERS)
def test_onnxs_node_tests(node_tests, renderer):
    results, wrong = node_tests.run_all(renderer), {}
    for name, found in results.items():
        case = cases()[name]
        try:
            assert not isinstance(found, str), found
            actual = [found[output.name] for output in case.model.graph.output]
            compare(list(map(as_value, case.data_sets[0][1])), actual, case)
        except AssertionError as error:
            wrong[name] = str(error)[:300]
    assert not wrong
    assert len(results) >= 300
