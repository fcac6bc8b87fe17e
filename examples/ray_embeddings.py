"""Embed each line of some text files with MiniLM on Ray Data, one session per actor.

pip install "webgl-engine[examples,ray]"
python examples/ray_embeddings.py sentences.txt --output embeddings
"""

import argparse
import math
from pathlib import Path
from typing import Any

import numpy as np
import ray
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import webgl_engine as we

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256


class Embed:
    """Ray gives an actor its GPU through CUDA_VISIBLE_DEVICES, which the session follows."""

    def __init__(self) -> None:
        self.session = we.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        encodings = self.tokenizer.encode_batch(list(batch["text"]))
        ids = np.array([encoding.ids for encoding in encodings], np.int64)
        mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (tokens,) = self.session.run(None, feeds)
        pooled = tokens.sum(axis=1, where=mask[..., None] == 1)
        return batch | {"embedding": pooled / np.linalg.norm(pooled, axis=1, keepdims=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description="Embed lines of text on a Ray cluster.")
    parser.add_argument("files", nargs="+", type=Path, help="text files, one text on each line")
    parser.add_argument("--output", type=Path, default="embeddings", help="a folder for Parquet")
    parser.add_argument("--actors", type=int, help="default: one for each GPU")
    args = parser.parse_args()

    ray.init()  # Joins the cluster that RAY_ADDRESS names, or else starts a local one.
    gpus = int(ray.cluster_resources().get("GPU", 0))
    actors = args.actors or gpus or 1
    lines = ray.data.read_text([str(path.absolute()) for path in args.files], encoding="utf-8-sig")
    embedded = lines.map_batches(
        Embed,
        batch_size=64,
        compute=ray.data.ActorPoolStrategy(size=actors),
        # With more actors than GPUs, they share. Ray counts no Intel or AMD desktop GPUs.
        num_gpus=1 / math.ceil(actors / gpus) if gpus else 0,
        num_cpus=0,
    )
    embedded.write_parquet(str(args.output.absolute()))
    print(f"Wrote the embeddings to {args.output}")


if __name__ == "__main__":
    main()
