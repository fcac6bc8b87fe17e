"""The measurements. Each is a job for a Worker and yields fields of one result."""

import importlib
import os
import statistics
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from time import perf_counter

from benchmarks import timing
from benchmarks.peers import PEERS, Engine, Peer, Precision
from benchmarks.worker import Fields
from benchmarks.workloads import MATMUL_SIDE, Case

# Those whose first result is timed, with their modules.
STARTING_PEERS = {"engine": "webgl_engine", "webgpu": "onnxruntime"}

# Loading again for the later measurements would take time and move the GPU's clock.
_checked: dict[tuple[str, Case], Peer] = {}


@dataclass(frozen=True)
class Settings:
    seconds: float
    precision: Precision
    streaming: bool


def steady(name: str, case: Case, settings: Settings) -> Iterator[Fields]:
    """Check the answer, then time calls made back to back."""
    feeds = case.feeds()
    peer = PEERS[name](case, settings.precision)
    case.check(peer.run(feeds), peer.tolerance)
    # A second run may take another path than the first, and it is the one that gets timed.
    yield {**peer.about, "error": case.check(peer.run(feeds), peer.tolerance)}
    if case.batch == 1 and case.model != "matmul":
        _checked[name, case] = peer

    run = partial(peer.run, feeds)
    timing.keep_busy(run, peer.warm_up_seconds)
    numpy_ms = timing.median_ms(run, settings.seconds)
    yield {"numpy_ms": numpy_ms}
    if isinstance(peer, Engine):
        before = peer.device.stats()
        run()
        dispatches = peer.device.stats().dispatches - before.dispatches
        yield {"dispatches": dispatches, "peak_mb": before.peak_texture_bytes / 1e6}

    if resident := peer.resident(feeds):
        # Where transfers dominate, the calls above have not kept the GPU busy.
        timing.keep_busy(resident, peer.warm_up_seconds if case.model == "matmul" else 0.1)
        resident_ms = timing.median_ms(resident, settings.seconds)
        yield {"resident_ms": resident_ms}
        if case.model == "matmul":
            yield {"gflops": 2 * MATMUL_SIDE**3 / resident_ms / 1e6}

    if isinstance(peer, Engine):
        profiles = (peer.session.profile(feeds) for _ in range(5))
        yield {"kernels_ms": 1000 * statistics.median(profile.seconds for profile in profiles)}
        if settings.streaming and case.model != "matmul":
            yield _streaming(peer, case, max(8, round(1000 * settings.seconds / numpy_ms)))
        if (name, case) not in _checked:
            peer.device.close()


def _streaming(engine: Engine, case: Case, count: int) -> Fields:
    feeds = case.feeds()
    for outputs in engine.session.stream(None, repeat(feeds, 4)):
        case.check(outputs[0], engine.tolerance)
    timing.keep_busy(partial(engine.run, feeds), 0.1)
    loop = timing.once_ms(lambda: deque(map(engine.run, repeat(feeds, count)), 0))
    stream = timing.once_ms(lambda: deque(engine.session.stream(None, repeat(feeds, count)), 0))
    return {"stream_ms": stream / count, "stream_gain": loop / stream}


def paced(name: str, case: Case, settings: Settings, settle: bool) -> Iterator[Fields]:
    """Latency at 30 calls a second. `settle` first lets the clock fall to what that load holds."""
    if (peer := _checked.get((name, case))) is None:
        return
    run = partial(peer.run, case.feeds())
    if settle:
        timing.median_ms(run, timing.SECONDS_TO_SLOW_DOWN, timing.FRAME_SECONDS)
    yield {"paced_ms": timing.median_ms(run, 2 * settings.seconds, timing.FRAME_SECONDS)}


def first_result(
    name: str, case: Case, settings: Settings, caches: str, field: str
) -> Iterator[Fields]:
    """In a fresh process: open a device, load the model and run it once. Imports are not timed."""
    for variable in ("__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR", "XDG_CACHE_HOME"):
        os.environ[variable] = caches
    os.environ["__GL_SHADER_DISK_CACHE"] = "1"  # NVIDIA's is off by default for some users.
    importlib.import_module(STARTING_PEERS[name])

    feeds = case.feeds()
    start = perf_counter()
    peer = PEERS[name](case, settings.precision)
    output = peer.run(feeds)
    seconds = perf_counter() - start
    if isinstance(peer, Engine):
        peer.device.close()  # Drivers may write their cache only now.
    case.check(output, peer.tolerance)
    yield {field: seconds}
