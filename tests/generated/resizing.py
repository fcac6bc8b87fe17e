"""Running one session through a sequence of shapes, beside a fresh session for each."""

import contextlib
import logging
import random

import numpy as np

import webgl_engine as we
from generated.comparison import describe, open_session
from generated.oracle import Sensitive, Unsuitable, difference

# The engine changes its kernels, passes or textures on the way from these sizes to small ones.
LARGE_SIZES = [31, 32, 33, 37, 45, 57, 64, 65, 129, 257]
MAX_ELEMENTS = 60_000


def sequence_of_sizes(symbols, seed):
    """For each run, the size of each symbol, and whether one axis alone is to be 1."""
    pick = random.Random(seed)
    near = [[pick.randint(2, 20) for _ in symbols] for _ in range(3)]

    def with_one(size):
        sizes = [pick.randint(2, 20) for _ in symbols]
        sizes[pick.randrange(len(sizes))] = size
        return sizes

    remainders = [[size + step for size in near[0]] for step in (1, 2, 3)]
    special = [with_one(0), with_one(1), with_one(1), [1] * len(symbols)]
    special += [[pick.randint(2, 12)] * len(symbols), *map(with_one, pick.sample(LARGE_SIZES, 2))]
    # A weight may fix one symbol, so each also changes alone.
    alone = [[size + pick.randint(1, 9) * (size == x) for size in symbols] for x in symbols * 2]
    runs = [(sizes, False) for sizes in (*near, *remainders, *special, *alone)] + [(near[1], True)]
    # Any of them may be the one that symbols are first recorded at.
    pick.shuffle(runs)
    return [
        (dict(zip(symbols, s, strict=True)), lone)
        for s, lone in [(symbols, False), *runs, *runs[:2]]
    ]


def resized(feeds, sizes, lone):
    """The feeds' values, repeated or cut to the sizes that their axes now stand for."""
    results = {}
    for name, array in reversed(feeds.items()):
        shape = [sizes.get(size, size) for size in array.shape]
        if lone and (axes := [axis for axis, size in enumerate(array.shape) if size in sizes]):
            shape[axes[0]], lone = 1, False
        if np.prod(shape) > MAX_ELEMENTS:
            return None
        results[name] = np.resize(array, shape)
    return results


def outcome(session, feeds):
    try:
        return session.run(None, feeds)
    except we.EngineError as error:
        return f"{type(error).__name__}: {error}"


def disagreement(actual, expected, values=True):
    """How two outcomes differ, each an error's text or the outputs; None if they do not."""
    if isinstance(actual, str) or isinstance(expected, str):
        texts = [x if isinstance(x, str) else "a result" for x in (actual, expected)]
        return None if texts[0] == texts[1] else f"{texts[0]}, for {texts[1]}"
    for got, wanted in zip(actual, expected, strict=True):
        if (got.dtype, got.shape, got.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes()):
            continue
        if (values or got.shape != wanted.shape) and (problem := difference(got, wanted)):
            return problem
    return None


@contextlib.contextmanager
def failures_of_symbols():
    """The times that a recording failed with symbols but not without, which is safe but slow."""
    seen, logger, handler = [], logging.getLogger("webgl_engine.runtime"), logging.Handler()
    handler.emit = lambda record: "sizes alone" in record.msg and seen.append(record.getMessage())
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    logger.propagate = False
    try:
        yield seen
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


def fault_in_sequence(device, model, runs, counts, reference=None):
    """The first run that differs from a fresh session's, or from the reference's; or None.

    `counts` grows by the runs of each kind.
    """
    with open_session(device, model) as session:
        for feeds in runs:
            before = device.stats().recordings
            with failures_of_symbols() as failures:
                actual = outcome(session, feeds)
            replayed = device.stats().recordings == before
            with open_session(device, model) as fresh:
                first = outcome(fresh, feeds)
            expected, certain = None, True
            try:
                expected = reference(feeds) if reference and not isinstance(first, str) else None
            except Unsuitable as reason:
                certain = not isinstance(reason, Sensitive)
            counts.update(runs=1, replays=replayed, refusals=isinstance(first, str))
            counts.update(references=expected is not None)
            shapes = {name: array.shape for name, array in feeds.items()}
            if problem := disagreement(actual, first, certain):
                return f"at {shapes}, against a fresh session: {problem}"
            if expected is not None and (problem := disagreement(actual, expected)):
                return f"at {shapes}, against the references: {problem}"
            if failures and not isinstance(first, str):
                return f"at {shapes}: {failures[0]}"
    return None


def report_resizing(device, graph, seed, counts):
    """The first fault of a graph with symbolic axes, or None."""
    model, ((feeds, _), _) = graph.case()
    every_feed = {value.name: value.tracks[0] for value in graph.feeds}
    runs = [resized(feeds, *sizes) for sizes in sequence_of_sizes(graph.symbols, seed)]
    outputs = [value.name for value in model.graph.output]

    def reference(run):
        return graph.expected(every_feed | run, outputs)

    fault = fault_in_sequence(device, model, [x for x in runs if x is not None], counts, reference)
    return fault and f"{fault}\n{describe(model, feeds)}"
