"""Tables and a chart from saved results: `python -m benchmarks.report results.json chart.png`."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

from benchmarks.peers import PEERS
from benchmarks.worker import Fields
from benchmarks.workloads import MODELS

COMPARISONS = {
    "numpy_ms": "Numpy in to numpy out, median ms",
    "resident_ms": "Inputs and outputs on the GPU, median ms",
    "paced_ms": "At 30 calls a second, median ms",
    "cold_start_s": "The first result with empty caches, s",
    "warm_start_s": "The first result with warm caches, s",
    "gflops": "On the GPU, GFLOP/s (PyTorch calls cuBLAS)",
    "error": "Error relative to ONNX Runtime CPU",
}
ENGINE_FIGURES = {
    "dispatches": "dispatches",
    "kernels_ms": "in kernels, ms",
    "peak_mb": "peak MB",
    "stream_ms": "streamed, ms",
    "stream_gain": "gain over a loop",
}


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return "" if value is None else str(value)


def markdown(title: str, rows: list[list[str]]) -> str:
    """A titled table whose first row is its heading, padded to read well in a terminal too."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows = [rows[0], ["-" * width for width in widths], *rows[1:]]
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |\n" for row in rows]
    return f"### {title}\n\n{''.join(lines)}"


def tables(records: list[Fields]) -> str:
    parts = ["In brackets: how many times as fast as that peer the engine is.\n"]
    for field, title in COMPARISONS.items():
        if values := _by_case(records, field):
            peers = [peer for peer in PEERS if any(peer in row for row in values.values())]
            rows = [
                [case, *(_compared(field, row, peer) for peer in peers)]
                for case, row in values.items()
            ]
            parts.append(markdown(title, [["", *(PEERS[peer].title for peer in peers)], *rows]))
    if engine := [r for r in records if r["peer"] == "engine" and "dispatches" in r]:
        rows = [[_label(r), *(cell(r.get(field)) for field in ENGINE_FIGURES)] for r in engine]
        parts.append(markdown("The engine", [["", *ENGINE_FIGURES.values()], *rows]))

    notes = defaultdict(list)
    for record in records:
        about = ", ".join(record[k] for k in ("version", "device", "precision") if k in record)
        failure = record.get("failure") and f"FAILED: {record['failure']}"
        for note in filter(None, (about, failure)):
            notes[f"{PEERS[record['peer']].title}: {note}"].append(_label(record))
    parts += [
        f"- {note} ({'; '.join(cases)})" if "FAILED" in note else f"- {note}"
        for note, cases in notes.items()
    ]
    return "\n".join(parts) + "\n"


def draw_chart(records: list[Fields], path: Path) -> None:
    """One panel per batched model and batch size, with a bar per peer."""
    from matplotlib.figure import Figure

    timed = [r for r in records if "numpy_ms" in r and MODELS[r["model"]].batched]
    if not timed:
        return
    peers = [peer for peer in PEERS if any(r["peer"] == peer for r in timed)]
    models, batches = (list(dict.fromkeys(r[key] for r in timed)) for key in ("model", "batch"))
    size = (max(7, 2.2 + 2.5 * len(models)), 0.6 + len(batches) * (0.6 + 0.27 * len(peers)))
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(len(batches), len(models), sharey=True, squeeze=False)
    values = _by_case(timed, "numpy_ms")
    for row, batch in zip(grid, batches, strict=True):
        for axes, model in zip(row, models, strict=True):
            case = _label({"model": model, "batch": batch})
            times = values.get(case, {})
            # A CPU can be a hundred times slower; its bar is cut so the others stay readable.
            on_gpu = [time for peer, time in times.items() if peer != "cpu"]
            limit = min(max(times.values(), default=1), 1.6 * max(on_gpu, default=1))
            for y, peer in enumerate(peers):
                time = times.get(peer, 0)
                colour = "#d9480f" if peer == "engine" else "#adb5bd"
                bar = axes.barh(y, min(time, limit), color=colour, hatch="//" * (time > limit))
                bar[0].set_edgecolor("white")
                axes.bar_label(bar, [cell(times.get(peer, "not run"))], padding=3, fontsize=9)
            axes.set(xticks=[], xlim=(0, 1.25 * limit), ylim=(len(peers) - 0.4, -0.6))
            axes.set_title(case, loc="left", fontsize=10, fontweight="bold")
            axes.set_yticks(range(len(peers)), [PEERS[peer].title for peer in peers])
            axes.tick_params(length=0)
            axes.spines[["top", "right", "bottom"]].set_visible(False)
    device = next((r["device"] for r in timed if "device" in r), "CPU")
    caption = "Median milliseconds, numpy in to numpy out; shorter is better, hatched bars are cut"
    figure.suptitle(f"{caption}\n{device}", fontsize=10)
    figure.savefig(path, dpi=130)


def _label(record: Fields) -> str:
    model = MODELS[record["model"]]
    return f"{model.title}, batch {record['batch']}" if model.batched else model.title


def _by_case(records: list[Fields], field: str) -> dict[str, dict[str, float]]:
    values: dict[str, dict[str, float]] = defaultdict(dict)
    for record in records:
        if field in record:
            values[_label(record)][record["peer"]] = record[field]
    return values


def _compared(field: str, row: dict[str, float], peer: str) -> str:
    if peer not in row:
        return ""
    if field == "error":
        return f"{row[peer]:.0e}"
    if peer == "engine" or "engine" not in row:
        return cell(row[peer])
    ratio = row[peer] / row["engine"]
    return f"{cell(row[peer])} ({cell(1 / ratio if field == 'gflops' else ratio)}x)"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Print saved results and draw their chart.")
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    args = parser.parse_args()
    saved = json.loads(args.results.read_text())["results"]
    print(tables(saved))
    draw_chart(saved, args.chart)
