"""Sessions on a local Ray cluster."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from support import make_model, node, normal, relative_error, run_onnxruntime
from tokenizers import Tokenizer

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).parents[2] / "examples" / "ray_embeddings.py"
REPOSITORY = "Xenova/all-MiniLM-L6-v2"
TASK = """
import sys, numpy as np, ray, webgl_engine as we

session = we.InferenceSession(sys.argv[1])
task = ray.remote(lambda session, x: session.run(None, {"x": x}))
ray.init(num_cpus=1)
print(ray.get(task.remote(session, np.float32([1, -2])))[0].tolist())
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python where Ray starts a cluster of its own that talks to this machine alone."""
    # Without this file, Ray asks cloud metadata servers where it is, even with usage reports off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    variables = {
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "RAY_ADDRESS": "local",
        "RAY_USAGE_STATS_ENABLED": "0",
        # On any system, this keeps the cluster on the loopback address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # Or else the workers starve beside other tests.
        "RAY_worker_niceness": "0",
    }

    def run(*arguments):
        command, environment = [sys.executable, *arguments], os.environ | variables
        done = subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def embed_alone(text):
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.no_padding()
    ids = np.array([tokenizer.encode(text).ids])
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    pooled = run_onnxruntime(hf_hub_download(REPOSITORY, "onnx/model.onnx"), feeds)[0][0].sum(0)
    return pooled / np.linalg.norm(pooled)


def test_the_example_embeds_every_line(python, tmp_path):
    texts = [f"Café number {n} is {'very ' * (n % 3)}good." for n in range(70)]
    (tmp_path / "texts.txt").write_text("\n".join(texts), encoding="utf-8-sig", newline="\r\n")
    python(EXAMPLE, "texts.txt", "--actors", "2")

    import ray.data  # noqa: F401 (It registers the column type of arrays.)
    from pyarrow import parquet

    rows = parquet.read_table(tmp_path / "embeddings").to_pylist()
    assert sorted(row["text"] for row in rows) == sorted(texts)
    for row in rows[::23]:
        assert relative_error(row["embedding"], embed_alone(row["text"])) < 1e-4


def test_a_session_travels_to_a_task(python, tmp_path):
    onnx.save(make_model(node("Neg", "x"), {"x": normal(2)}), tmp_path / "negate.onnx")
    assert "[-1.0, 2.0]" in python("-c", TASK, "negate.onnx")
