"""What each kernel of a run cost on the GPU."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from webgl_engine.textures.timing import Timing

_LABEL_WIDTH = 48


@dataclass(frozen=True)
class Profile:
    """The kernels of one run, in order. `str()` gives a table, the slowest first."""

    kernels: Sequence[Timing]
    renderer: str

    @property
    def seconds(self) -> float:
        """The kernels' times added up. Transfers and Python are not in it."""
        return sum(kernel.seconds for kernel in self.kernels)

    def rows(self) -> list[dict[str, Any]]:
        """Plain data for each kernel: node, shader, microseconds, gflops and gbytes_per_second."""
        return [_row(kernel) for kernel in self.kernels]

    def table(self, limit: int | None = None) -> str:
        """The `limit` slowest kernels, or all of them, and the total."""
        slowest = sorted(self.rows(), key=lambda row: -row["microseconds"])[:limit]
        total = self.seconds * 1e6
        lines = [f"{'us':>10} {'%':>5} {'GFLOP/s':>8} {'GB/s':>7}  {'node':<{_LABEL_WIDTH}} shader"]
        for row in slowest:
            gflops = f"{row['gflops']:.1f}" if row["gflops"] else "-"
            lines.append(
                f"{row['microseconds']:10.1f} {100 * row['microseconds'] / (total or 1):5.1f} "
                f"{gflops:>8} {row['gbytes_per_second']:7.1f}  "
                f"{_shorten(row['node']):<{_LABEL_WIDTH}} {_shorten(row['shader'])}"
            )
        lines.append(f"{total:10.1f} us in {len(self.kernels)} kernels on {self.renderer}")
        return "\n".join(lines)

    def write_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """For chrome://tracing or Perfetto. Kernels are timed one by one and drawn end to end."""
        rows = self.rows()
        starts = accumulate((row["microseconds"] for row in rows), initial=0.0)
        events = [
            {
                "name": row["node"],
                "cat": row["shader"],
                "ph": "X",
                "ts": start,
                "dur": row["microseconds"],
                "pid": 0,
                "tid": 0,
                "args": row,
            }
            for row, start in zip(rows, starts, strict=False)
        ]
        trace = {"traceEvents": events, "otherData": {"renderer": self.renderer}}
        Path(path).write_text(json.dumps(trace), encoding="utf-8")

    def __str__(self) -> str:
        return self.table()


def _row(kernel: Timing) -> dict[str, Any]:
    per_nanosecond = 1e-9 / kernel.seconds if kernel.seconds else 0.0
    return {
        "node": kernel.label,
        "shader": kernel.shader,
        "microseconds": kernel.seconds * 1e6,
        "gflops": kernel.flops * per_nanosecond,
        "gbytes_per_second": kernel.byte_count * per_nanosecond,
    }


def _shorten(text: str) -> str:
    """One line that fits a column. Node names differ most at their ends."""
    text = " ".join(text.split())
    return text if len(text) <= _LABEL_WIDTH else f"{text[:16]}...{text[19 - _LABEL_WIDTH :]}"
