"""Measure the engine beside each peer that is installed: `python -m benchmarks`."""

import argparse
import json
import os
import platform
import sys
import time
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import measure, report, shapes
from benchmarks.peers import PEERS, Ncnn, convert_for_ncnn
from benchmarks.worker import Fields, Worker
from benchmarks.workloads import CACHE, MODELS, Case, prepare

EXTRAS = ("startup", "shapes", "paced", "streaming")
EXPORT_TIMEOUT = 900


class Results:
    """One record per peer and case, saved after every change so that a cut run is not lost."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._start = time.perf_counter()
        self._records: dict[tuple[str, Case], Fields] = {}

    @property
    def records(self) -> list[Fields]:
        return list(self._records.values())

    def add(self, peer: str, case: Case, updates: Iterable[Fields]) -> None:
        for fields in updates:
            key = {"peer": peer, "model": case.model, "batch": case.batch}
            self._records.setdefault((peer, case), key).update(fields)
            machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
            document = {"command": sys.argv[1:], "machine": machine, "results": self.records}
            self._path.write_text(json.dumps(document, indent=1) + "\n")
            if any(name.endswith(("_ms", "_s", "failure")) for name in fields):
                shown = ", ".join(f"{name} {report.cell(value)}" for name, value in fields.items())
                elapsed = time.perf_counter() - self._start
                print(f"{elapsed:4.0f} s  {peer} {case.model} x{case.batch}: {shown}", flush=True)


def names_from(choices: Collection[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = [] if text == "none" else text.split(",")
        if unknown := set(names) - set(choices):
            raise argparse.ArgumentTypeError(f"{sorted(unknown)} not among {list(choices)}")
        return names

    return parse


def batch_sizes(text: str) -> list[int]:
    return [int(size) for size in text.split(",")]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description="Measure the engine beside each peer that is installed.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    for option, choices in (("--models", MODELS), ("--peers", PEERS), ("--extras", EXTRAS)):
        add(option, type=names_from(choices), default=",".join(choices), help="a list, or none")
    add("--batches", type=batch_sizes, default="1,32", help="batch sizes")
    add("--seconds", type=float, default=0.3, help="length of each measurement")
    add("--precision", choices=("float32", "float16"), default="float32", help="the engine's")
    add("--timeout", type=float, default=90, help="seconds that a peer may go without answering")
    add("--cache", type=Path, default=CACHE, help="folder for exported models")
    add("--output", type=Path, default=Path("build/benchmarks"), help="folder for the results")
    return parser.parse_args()


def prepare_model(cases: list[Case], for_ncnn: bool) -> list[Case]:
    """Fill the cache for one model, and return its cases unless that failed."""
    with Worker(EXPORT_TIMEOUT) as worker:
        for fields in worker.run(prepare, cases):
            print(f"{cases[0].model} was not exported: {fields['failure']}", flush=True)
            return []
        for case in filter(Ncnn.supports, cases if for_ncnn else []):
            for fields in worker.run(convert_for_ncnn, case):
                print(f"{case.model} was not converted for ncnn: {fields['failure']}", flush=True)
    return cases


def measure_all(args: argparse.Namespace, cases: list[Case], results: Results) -> None:
    settings = measure.Settings(args.seconds, args.precision, "streaming" in args.extras)
    for peer in args.peers:
        supported = list(filter(PEERS[peer].supports, cases))
        single = [case for case in supported if case.batch == 1 and case.model != "matmul"]
        with Worker(args.timeout) as worker:
            for case in supported:
                results.add(peer, case, worker.run(measure.steady, peer, case, settings))
            for case in single if "paced" in args.extras else []:
                settle = case is single[0]
                results.add(peer, case, worker.run(measure.paced, peer, case, settings, settle))
        starts = peer in measure.STARTING_PEERS and "startup" in args.extras
        for case in single if starts and not worker.timed_out else []:
            with TemporaryDirectory() as caches:
                for field in ("cold_start_s", "warm_start_s"):
                    with Worker(args.timeout) as fresh:
                        job = (peer, case, settings, caches, field)
                        results.add(peer, case, fresh.run(measure.first_result, *job))


def main() -> int:
    args = parse_arguments()
    args.output.mkdir(parents=True, exist_ok=True)
    results = Results(args.output / "results.json")
    by_model = [
        [Case(args.cache.resolve(), name, n) for n in (args.batches if model.batched else [1])]
        for name, model in MODELS.items()
        if name in args.models
    ]
    print(f"Preparing the models in {args.cache}", flush=True)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        ready = list(pool.map(lambda cases: prepare_model(cases, "ncnn" in args.peers), by_model))
    measure_all(args, [case for cases in ready for case in cases], results)

    tables = report.tables(results.records)
    if "shapes" in args.extras:
        peers = [peer for peer in args.peers if peer in shapes.SHAPE_PEERS]
        tables += "\n" + shapes.table(args.cache.resolve(), [*shapes.STREAMS], peers, args.timeout)
    print(f"\n{tables}\nSaved in {args.output}", flush=True)
    (args.output / "results.md").write_text(tables, encoding="utf-8")
    report.draw_chart(results.records, args.output / "results.png")
    engine_failed = any(r["peer"] == "engine" and "failure" in r for r in results.records)
    return int(engine_failed or not all(ready))


if __name__ == "__main__":
    sys.exit(main())
