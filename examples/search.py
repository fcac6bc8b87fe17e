"""Search sentences by meaning, with MiniLM running in OpenGL shaders.

python examples/search.py ["a question" ...]
"""

import argparse

import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Tokenizer

import webgl_engine as we

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Knead the dough, let it rise overnight and put it in a hot oven.",
    "The night train to Vienna leaves from platform four.",
    "A fragment shader computes the colour of each pixel.",
    "Kittens sleep for most of the day.",
    "The central bank raised interest rates again.",
    "Expect heavy showers and strong wind this afternoon.",
    "She scored the winning goal in the last minute.",
    "Jupiter has dozens of moons.",
]
QUESTIONS = ["How do I bake bread?", "Will I need an umbrella?", "How does a GPU draw?"]


class Embedder:
    """Turns texts into unit vectors whose dot product measures how alike they are."""

    def __init__(self) -> None:
        self.session = we.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_padding()  # To the longest text: the length may change on any call.

    def __call__(self, texts: list[str]) -> NDArray[np.float32]:
        encodings = self.tokenizer.encode_batch(texts)
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (tokens,) = self.session.run(None, feeds)
        pooled = (tokens * mask[..., None]).sum(axis=1)
        return np.asarray(pooled / np.linalg.norm(pooled, axis=1, keepdims=True), np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description="Search a few sentences by meaning.")
    parser.add_argument("questions", nargs="*", default=QUESTIONS)
    questions = parser.parse_args().questions

    embed = Embedder()
    similarities = embed(questions) @ embed(SENTENCES).T
    for question, scores in zip(questions, similarities, strict=True):
        print(question)
        for index in np.argsort(-scores)[:2]:
            print(f"  {scores[index]:5.2f}  {SENTENCES[index]}")


if __name__ == "__main__":
    main()
