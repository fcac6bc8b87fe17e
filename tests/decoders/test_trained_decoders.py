"""Trained decoders, as their tools write them, give onnxruntime's logits step after step."""

import functools
import re
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from compat.environments import FOLDER, builder_interpreter, interpreters
from filelock import FileLock
from installed import ROOT, run
from support import normal, relative_error

import webgl_engine as we

pytestmark = pytest.mark.slow

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
# "<|im_start|>user\nWhat is"
PROMPT = [1, 4093, 198, 1780, 314]


def made(name, python, *arguments):
    """The folder that a tool writes, which is its last argument. It is kept between runs."""
    folder = FOLDER / name
    with FileLock(FOLDER.parent / f"{name}.lock"):
        if not folder.exists():
            run(python, *arguments, unfinished := FOLDER / f"{name}-unfinished")
            unfinished.rename(folder)
    return folder


@functools.cache
def built(precision, provider):
    options = ["-m", SMOLLM, "-p", precision, "-e", provider, "--extra_options", "hf_token=false"]
    tool = builder_interpreter(), "-m", "onnxruntime_genai.models.builder"
    return made(f"smollm-{precision}-{provider}", *tool, *options, "-c", FOLDER / "hub", "-o")


def exported(repository):
    tool = interpreters()[0], "-m", "optimum.commands.optimum_cli", "export", "onnx"
    return made(repository.partition("/")[2], *tool, "-m", repository)


def reference(path):
    """Level 4 lets onnxruntime round the activations of 4-bit products to 8 bits."""
    model = onnx.load(path)
    for attribute in (a for node in model.graph.node for a in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 1
    return onnxruntime.InferenceSession(model.SerializeToString())


def greedy_steps(device, path, tokens, steps, dtype=np.float32, **given):
    """Each step's logits, ours and onnxruntime's. The last steps must only replay."""
    theirs, held, recordings, results = reference(path), 0, [], []
    with we.InferenceSession(path, device=device, fallback="error") as ours:
        inputs = {item.name: item.shape for item in ours.get_inputs()}
        names = [item.name for item in ours.get_outputs()]
        empty = {n: np.zeros((1, s[1], 0, 64), dtype) for n, s in inputs.items() if "past" in n}
        caches = [empty, empty.copy()]
        for step in range(steps):
            feeds = given | {
                "input_ids": np.int64([tokens]),
                "attention_mask": np.ones((1, held + len(tokens)), np.int64),
                "use_cache_branch": np.array([step > 0]),
            }
            feeds = {name: array for name, array in feeds.items() if name in inputs}
            results.append([])
            for compute, cache in zip((ours.run_tensors, theirs.run), caches, strict=True):
                outputs = dict(zip(names, compute(None, feeds | cache), strict=True))
                results[-1].append(np.asarray(outputs["logits"], np.float32))
                # The keys and values of an encoder's output come from the first step alone.
                for name in [name for name in cache if not (step and "encoder" in name)]:
                    cache[name] = outputs[name.replace("past_key_values", "present")]
            held, tokens = held + len(tokens), [results[-1][1][0, -1].argmax()]
            recordings.append(device.stats().recordings)
    assert recordings[2] == recordings[-1]
    return results


def test_smollm_in_4_bits(device):
    for actual, expected in greedy_steps(device, built("int4", "cpu") / "model.onnx", PROMPT, 12):
        assert abs(actual - expected).max() < 1e-3


def test_smollm_in_work_groups(compute_device, work_groups):
    path = built("int4", "cpu") / "model.onnx"
    for actual, expected in greedy_steps(compute_device, path, PROMPT, 4):
        assert abs(actual - expected).max() < 1e-3


def test_smollm_for_webgpu_in_half_floats(compute_device):
    """The two round their activations at different points."""
    path = built("int4", "webgpu") / "model.onnx"
    for actual, expected in greedy_steps(compute_device, path, PROMPT, 6, np.float16):
        assert relative_error(actual, expected) < 2e-2


def test_whisper_with_both_decoders_in_one_file(compute_device):
    path = exported("openai/whisper-tiny") / "decoder_model_merged.onnx"
    tokens, sound = [50258, 50259, 50359], normal(1, 20, 384) / 4
    steps = greedy_steps(compute_device, path, tokens, 8, encoder_hidden_states=sound)
    for actual, expected in steps:
        assert abs(actual - expected).max() < 1e-3


def test_the_chat_example_answers_and_remembers():
    questions = "What is the capital of France?", "Which river flows through that city?"
    chat = sys.executable, ROOT / "examples" / "chat.py", built("int4", "cpu")
    first, rate, second, _ = run(*chat, *questions, "--tokens", "16").stdout.splitlines()
    assert "Paris" in first
    assert "Paris" in second or "Seine" in second
    assert re.fullmatch(r"\[\d+ tokens, [\d.]+ tokens a second\]", rate)
