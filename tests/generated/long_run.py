"""A long run of generated graphs. In tests/: python -m generated.long_run --processes 16"""

import argparse
import dataclasses
import multiprocessing
import sys
import time
from collections import Counter
from functools import partial
from multiprocessing.connection import wait

from conftest import MODES

import webgl_engine as we
from generated.comparison import LEVELS, bad_feeds, report
from generated.families import generate
from generated.resizing import report_resizing

COUNTS = ("graphs", "nodes", "bad feeds", "faults", "crashes of the references")
# With symbolic axes: all runs, those without a recording, those refused, and those compared.
COUNTS += ("runs", "replays", "refusals", "references")


def work(options, deadline, next_seed, counts, running):
    """`running` holds the seed, negated less one until its graph is ready for the engine."""
    devices = {mode: we.Device(**MODES[mode]) for mode in options.modes}
    for gpu in [device.context for device in devices.values() if options.as_hardware]:
        gpu.capabilities = dataclasses.replace(gpu.capabilities, is_software=False)
    while time.time() < deadline:
        with next_seed.get_lock():
            seed, next_seed.value = next_seed.value, next_seed.value + 1
        if seed >= options.first + options.graphs:
            return
        running.value = -1 - seed
        graph, found = generate(seed, symbolic=options.symbolic), Counter()
        running.value = seed
        modes = [options.modes[seed % len(devices)]] if options.rotate else options.modes
        judge = partial(report_resizing, seed=seed, counts=found) if options.symbolic else report
        reports = ((mode, judge(devices[mode], graph)) for mode in modes)
        fault = next((f"seed {seed}, {mode}, {text}" for mode, text in reports if text), None)
        if fault:
            print(fault, flush=True)
        bad = len(list(bad_feeds(graph.case()[1][0][0]))) * len(modes) * len(LEVELS)
        found.update(graphs=1, nodes=len(graph.nodes), faults=bool(fault))
        found["bad feeds"] = 0 if fault or options.symbolic else bad
        with counts.get_lock():
            for index, name in enumerate(COUNTS):
                counts[index] += found[name]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--graphs", type=int, default=20_000)
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--rotate", action="store_true", help="run each graph in one mode only")
    parser.add_argument("--as-hardware", action="store_true", help="use a real GPU's kernels")
    parser.add_argument("--symbolic", action="store_true", help="change each graph's shapes")
    options = parser.parse_args()

    spawn, deadline = multiprocessing.get_context("spawn"), time.time() + 60 * options.minutes
    next_seed, counts = spawn.Value("q", options.first), spawn.Array("q", len(COUNTS))
    workers = {}

    def start():
        running = spawn.Value("q", sys.maxsize)
        process = spawn.Process(target=work, args=(options, deadline, next_seed, counts, running))
        process.daemon = True
        process.start()
        workers[process.sentinel] = process, running

    for _ in range(options.processes):
        start()
    while ended := workers and wait(list(workers), max(deadline - time.time(), 0) + 45):
        process, running = workers.pop(ended[0])
        process.join()
        if process.exitcode and running.value == sys.maxsize:
            sys.exit("a worker could not open its devices")
        if process.exitcode:
            seed = max(running.value, -1 - running.value)
            culprit = "the references" if running.value < 0 else "the engine"
            print(f"seed {seed}: {culprit} ended with code {process.exitcode}", flush=True)
            with counts.get_lock():
                counts[4 if running.value < 0 else 3] += 1
            start()
    for _, running in workers.values():
        seed = max(running.value, -1 - running.value)
        print(f"seed {seed} had not finished 45 s after the deadline")
    print(", ".join(f"{count} {name}" for name, count in zip(COUNTS, counts[:], strict=True)))
    return bool(counts[3] or workers)


if __name__ == "__main__":
    sys.exit(main())
