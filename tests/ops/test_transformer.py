import numpy as np
import onnx
import pytest
from support import assert_same, check, make_model, node, normal, run_reference

import webgl_engine as we


def run(device, inputs, feed, outputs="y", **attributes):
    attend = node("Attention", inputs, outputs, **attributes)
    return check(device, attend, feed, opset=25, reference=run_reference)


def heads():
    return {"q": normal(2, 6, 3, 5), "k": normal(2, 2, 7, 5), "v": normal(2, 2, 7, 3)}


@pytest.mark.parametrize("shape", [(3, 7), (2, 1, 1, 7), (6, 3, 5)])
def test_masks_that_hide_whole_rows(shape, device):
    mask = normal(*shape) > -0.5
    mask[0] = False
    run(device, "q k v mask", heads() | {"mask": mask})


def test_causal_window_over_an_external_cache(device):
    feed = heads() | {"lengths": np.array([2, 6])}
    run(device, "q k v _ _ _ lengths", feed, is_causal=1, left_window_size=2)


def test_a_growing_cache(device):
    new = {"q": normal(1, 2, 12), "k": normal(1, 2, 6), "v": normal(1, 2, 10)}
    feeds = [new | {"pk": normal(1, 2, n, 3), "pv": normal(1, 2, n, 5)} for n in (0, 2, 5)]
    attributes = {"is_causal": 1, "q_num_heads": 4, "kv_num_heads": 2}
    run(device, "q k v _ pk pv", feeds, "y keys values", **attributes)


def test_nan_is_not_mistaken_for_a_hidden_row(device):
    feed = heads() | {"mask": normal(3, 7)}
    feed["q"][0, 1, 2, 0] = np.nan
    run(device, "q k v mask", feed)


def test_flex_attention_with_a_captured_bias(device):
    scores, biased = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None] * 4)
        for name in ("scores", "biased")
    )
    change = onnx.helper.make_graph(
        [node("Add", "scores bias", "biased")], "mod", [scores], [biased]
    )
    feed = heads() | {"bias": normal(3, 7)}
    flex = node("FlexAttention", "q k v", domain="ai.onnx.preview", score_mod=change)
    model = make_model(flex, feed, opset=26)
    model.opset_import.add(domain="ai.onnx.preview", version=1)
    expected = run_reference(make_model(node("Attention", "q k v bias"), feed, opset=25), feed)
    with we.InferenceSession(model, device=device, fallback="error") as session:
        assert_same(session.run(None, feed), expected)


@pytest.mark.parametrize(("shape", "interleaved"), [((2, 3, 40), 0), ((2, 2, 3, 20), 1)])
def test_rotary_embedding_is_one_kernel(device, shape, interleaved):
    feed = {"x": normal(*shape), "positions": np.int64([[0, 5, 2], [7, 8, 9]])}
    options = {"num_heads": 2, "rotary_embedding_dim": 16, "interleaved": interleaved}
    rotate = node("RotaryEmbedding", "x cos sin positions", **options)
    model = make_model(rotate, feed, {"cos": normal(10, 8), "sin": normal(10, 8, seed=1)}, opset=23)
    model.graph.input[0].type.tensor_type.shape.dim[-1].dim_value = shape[-1]
    with we.InferenceSession(model, device=device, fallback="error") as session:
        assert_same(session.run(None, feed), run_reference(model, feed))
        assert len(session.profile(feed).kernels) == 1
