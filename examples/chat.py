"""Chat with a language model that runs in OpenGL shaders.

python examples/chat.py FOLDER ["a question" ...]

The folder comes from onnxruntime-genai's builder: see docs/language-models.md. Without questions,
it reads one from each line of the standard input.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import webgl_engine as we

FILES = ("genai_config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")


class Model:
    """A decoder, and its cache of the tokens that it has seen, which stays on the GPU."""

    def __init__(self, folder: Path) -> None:
        config = json.loads((folder / "genai_config.json").read_bytes())["model"]
        decoder = config["decoder"]
        self.session = we.InferenceSession(folder / decoder["filename"])
        self.stops = np.ravel(config["eos_token_id"]).tolist()
        self.types = {item.name: item.type for item in self.session.get_inputs()}
        shape = (1, decoder["num_key_value_heads"], 0, decoder["head_size"])
        self.empty: dict[str, Any] = {
            name: np.zeros(shape, np.float16 if "float16" in kind else np.float32)
            for name, kind in self.types.items()
            if name.startswith("past_key_values")
        }
        self.outputs = ["logits", *(n.replace("past_key_values", "present") for n in self.empty)]
        self.cache, self.seen = self.empty, list[int]()

    def generate(self, prompt: list[int], limit: int) -> Iterator[int]:
        """The likeliest next tokens. Only what is new in the prompt goes through the model."""
        if prompt[: len(self.seen)] != self.seen:
            self.cache, self.seen = self.empty, []
        new = prompt[len(self.seen) :]
        for _ in range(limit):
            new = [self.step(new)]
            if new[0] in self.stops:
                return
            yield new[0]

    def step(self, tokens: list[int]) -> int:
        total = len(self.seen) + len(tokens)
        feeds = {
            "input_ids": np.array([tokens], np.int64),
            "attention_mask": np.ones((1, total), np.int64),
        }
        if "position_ids" in self.types:
            feeds["position_ids"] = np.arange(len(self.seen), total, dtype=np.int64)[None]
        logits, *present = self.session.run_tensors(self.outputs, feeds | self.cache)
        self.cache = dict(zip(self.cache, present, strict=True))
        self.seen += tokens
        return int(logits.numpy()[0, -1].argmax())


def main() -> None:
    parser = argparse.ArgumentParser(description="Chat with a language model.")
    parser.add_argument("folder", type=Path)
    parser.add_argument("questions", nargs="*")
    parser.add_argument("--tokens", type=int, default=256, help="the longest answer")
    arguments = parser.parse_args()
    folder = arguments.folder
    for name in FILES:
        if not (folder / name).is_file():
            parser.error(f"{folder} has no {name}: see docs/language-models.md")

    model, tokenizer = Model(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    special_tokens = json.loads((folder / "tokenizer_config.json").read_bytes())
    # The template comes with the model, so it must not reach Python's objects.
    sandbox = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    template = sandbox.from_string((folder / "chat_template.jinja").read_text("utf-8"))
    messages = []
    for question in arguments.questions or map(str.strip, sys.stdin):
        messages.append({"role": "user", "content": question})
        text = template.render(special_tokens, messages=messages, add_generation_prompt=True)
        prompt = tokenizer.encode(text, add_special_tokens=False).ids
        stream, answer, times = DecodeStream(skip_special_tokens=True), "", []
        for token in model.generate(prompt, arguments.tokens):
            times.append(time.perf_counter())
            piece = stream.step(tokenizer, token) or ""
            print(piece, end="", flush=True)
            answer += piece
        messages.append({"role": "assistant", "content": answer})
        # The median leaves out the first tokens, which wait for shaders to compile.
        rate = f", {1 / np.median(np.diff(times)):.1f} tokens a second" if times[1:] else ""
        print(f"\n[{len(times)} tokens{rate}]")


if __name__ == "__main__":
    main()
