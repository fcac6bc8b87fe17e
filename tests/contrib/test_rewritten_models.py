"""Trained models, after each of onnxruntime's tools, agree with it and run in shaders alone."""

import functools
from pathlib import Path

import numpy as np
import onnx
import pytest
from dispatches import assert_no_more_dispatches
from huggingface_hub import hf_hub_download
from ort_tools import (
    exported,
    in_four_bits,
    operators_of,
    optimised,
    quantized,
    transformer_optimised,
)
from plans.test_plans import LARGE_GPU, plan_for
from real_models import MINILM, SENTENCES, tokens
from roundings import cut_at_roundings, disagreements
from support import normal, relative_error, run_onnxruntime

import webgl_engine as we
from examples.resnet import load_photo, load_resnet

pytestmark = pytest.mark.slow

# Without `reduce_range`, onnxruntime's own products saturate on some CPUs.
EIGHT_BITS = {"reduce_range": True, "extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT}}
UNSIGNED = {"activation_type": "QUInt8", "weight_type": "QUInt8"}


def whisper(part):
    folder = exported("openai/whisper-tiny", "automatic-speech-recognition-with-past")
    return onnx.load(folder / f"{part}_model.onnx")


@functools.lru_cache(1)
def original(name):
    """The model, a feed, and its kind for the transformer optimiser."""
    match name:
        case "minilm":
            return onnx.load(hf_hub_download(MINILM, "onnx/model.onnx")), tokens(SENTENCES), "bert"
        case "resnet":
            photo = load_photo(Path(__file__).parents[2] / "examples" / "cat.jpg", (128, 128))
            return load_resnet("resnet18"), {"image": photo}, None
        case "whisper encoder":
            return whisper("encoder"), {"input_features": normal(1, 80, 3000) / 2}, "bart"
    prompt = np.int64([[50258, 50259, 50359, 50363]])
    feed = {"input_ids": prompt, "encoder_hidden_states": normal(1, 100, 384)}
    return whisper("decoder"), feed, "bart"


def apply(tool, model, name):
    _, feed, kind = original(name)
    sizes = ["--num_heads", "12" if kind == "bert" else "6", "--hidden_size", "384"]
    match tool:
        case "EXTENDED" | "ALL":
            return optimised(model, tool)
        case "transformers":
            return transformer_optimised(model, "--model_type", kind, *sizes)
        case "multi-head":
            options = ["--use_multi_head_attention", "--enable_gelu_approximation"]
            return transformer_optimised(model, "--model_type", kind, *sizes, *options)
    options = EIGHT_BITS | (UNSIGNED if tool == "QOperator" else {})
    if (name, tool) == ("whisper decoder", "QDQ"):
        # Calibrated on the causal mask's infinities, the rest would compute NaN.
        options["op_types_to_quantize"] = ["MatMul"]
    return quantized(model, tool, [feed], **options)


def run(model, feed, device):
    with we.InferenceSession(model, device=device, fallback="error") as session:
        return session.run(None, feed)


@pytest.fixture(scope="module")
def devices():
    with we.Device(stage="compute") as compute, we.Device(stage="fragment") as fragment:
        yield compute, fragment


@pytest.mark.parametrize(
    ("name", "tools", "operator"),
    [
        ("minilm", "EXTENDED", "FusedMatMul"),
        ("minilm", "transformers", "Attention"),
        ("minilm", "multi-head", "MultiHeadAttention"),
        ("minilm", "dynamic EXTENDED", "DynamicQuantizeMatMul"),
        ("minilm", "transformers dynamic", "QEmbedLayerNormalization"),
        ("minilm", "QDQ EXTENDED", "QLinearSoftmax"),
        ("minilm", "QOperator", "QLinearMul"),
        ("resnet", "EXTENDED", "FusedConv"),
        ("resnet", "dynamic EXTENDED", "DynamicQuantizeMatMul"),
        ("resnet", "QDQ EXTENDED", "QGemm"),
        ("resnet", "QOperator", "QLinearAdd"),
        ("resnet", "QOperator ALL", "QLinearConv"),
        ("whisper encoder", "transformers", "Attention"),
        ("whisper encoder", "transformers dynamic", "QAttention"),
        ("whisper decoder", "EXTENDED", "BiasGelu"),
        ("whisper decoder", "multi-head", "MultiHeadAttention"),
        ("whisper decoder", "dynamic EXTENDED", "MatMulIntegerToFloat"),
        ("whisper decoder", "QDQ EXTENDED", "BiasGelu"),
        ("whisper decoder", "QOperator", "QLinearAdd"),
    ],
)
def test_matches_onnxruntime(name, tools, operator, devices):
    plain, feed, _ = original(name)
    model = plain
    for tool in tools.split():
        before, model = model, apply(tool, model, name)
    assert operator in operators_of(model)
    quantizers = {"dynamic", "QDQ", "QOperator"}
    if tool not in quantizers:
        assert_no_more_dispatches(model, before, feed)

    if quantizers & set(tools.split()):
        # End to end, all that can be asked is to stay well inside quantising's own error.
        expected, unrounded = (run_onnxruntime(m, feed)[0] for m in (model, plain))
        actual = run(model, feed, devices[0])[0]
        assert relative_error(actual, expected) < relative_error(expected, unrounded) / 2
        model, feed = cut_at_roundings(model, feed)
    expected = run_onnxruntime(model, feed)
    for device in devices:
        assert disagreements(model, run(model, feed, device), expected) == {}


@pytest.mark.parametrize(
    "form",
    [
        "dynamic", "QDQ", "QOperator", "MatMulNBits", "MatMulNBits with tables",
        "MatMulNBits in QDQ", "fp4", "nf4",
    ],
)  # fmt: skip
def test_quantised_minilm_is_as_close_to_the_float_one_as_in_onnxruntime(form, devices):
    plain, feed, _ = original("minilm")
    if form.startswith("MatMulNBits "):
        # For 4-bit types the tool raises the opset, but leaves the nodes as they were.
        plain = onnx.version_converter.convert_version(plain, 21)
    eight_bits = form in ("dynamic", "QDQ", "QOperator")
    model = apply(form, plain, "minilm") if eight_bits else in_four_bits(plain, form)
    theirs, unrounded = (run_onnxruntime(m, feed)[0] for m in (model, plain))
    for device in devices if form == "MatMulNBits" else devices[:1]:
        (ours,) = run(model, feed, device)
        # Activations that lie on a tie round either way, and both are right.
        chance = 1.01 if eight_bits else 1.001
        assert relative_error(ours, unrounded) <= chance * relative_error(theirs, unrounded)
    if form not in ("QDQ", "QOperator"):
        packed, floats = (len(plan_for(LARGE_GPU, m, feed).commands) for m in (model, plain))
        # The dynamic form rounds the inputs of 24 products, and dequantises three tables' rows.
        assert packed <= floats + 27 * (form == "dynamic")
