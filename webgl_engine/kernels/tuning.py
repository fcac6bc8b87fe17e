"""Choosing a tiling: from the cost model, or from timings that `tune` has stored."""

import contextlib
import hashlib
import json
import logging
import statistics
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

import platformdirs

from webgl_engine.kernels import tilings
from webgl_engine.kernels.tilings import Problem, Tiling
from webgl_engine.plans.plan import make_plan
from webgl_engine.plans.steps import Step
from webgl_engine.tensors.sizes import ceil_div, estimate, is_symbolic, require_at_most
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.tensor import TextureData
from webgl_engine.textures.timing import Timing

logger = logging.getLogger(__name__)

Choice = TypeVar("Choice")

CACHE_FORMAT = 1

# Compiling takes as long as thousands of runs, so when only the sizes change, a tiling that the
# layer already has stays unless it is this much slower than the best.
_TOLERATED_SLOWDOWN = 1.5
# A tiling serves sizes up to this many times as large or as small as those it was chosen for.
_RANGE = 4
# How many times as fast a long sum is in half floats as the cost model has it in float32, and how
# many quads of the sum the work around it is worth.
_HALF_GAIN, _HALF_OVERHEAD = 1.4, 10
# Tilings whose estimate is this far behind the best are not worth timing.
_HOPELESS_SLOWDOWN = 3.0
_SECONDS_PER_TIMING = 0.002
_MAX_REPEATS = 32
# An idle GPU lowers its clock, and compiling leaves it idle.
_WARM_UP_SECONDS = 1.0


def stay_near(*sizes: int) -> None:
    """Guard the range of sizes for which a tiling is chosen."""
    for size in filter(is_symbolic, sizes):
        require_at_most(size, _RANGE * estimate(size))
        require_at_most(estimate(size) // _RANGE, size)


def cache_path(driver: str) -> Path:
    name = hashlib.sha256(driver.encode()).hexdigest()[:16]
    return platformdirs.user_cache_path("webgl-engine") / f"tilings-{name}.json"


class Chooser:
    """The tilings of one session."""

    def __init__(self, handler: InferenceHandler) -> None:
        self._handler = handler
        self._driver, self.processors = handler.capabilities.driver, handler.capabilities.processors
        self.candidates = tilings.candidates(handler.capabilities)
        self._winners = self._load()
        self._in_use: dict[Hashable, list[object]] = {}
        self._least_cost = tilings.ISSUE_CYCLES if handler.capabilities.uses_work_groups else 0
        self._timed: set[Problem] | None = None

    def choose(self, problem: Problem, launch: Callable[[Tiling], object]) -> Tiling:
        is_empty = 0 in problem
        stay_near(problem.batches * problem.rows, problem.quads)
        if self._handler.capabilities.uses_work_groups:
            # Only work groups share out the depth.
            stay_near(problem.depth)
        problem = Problem(*map(estimate, problem))
        if self._handler.capabilities.stage == "fragment":
            avoided = "blocks" in self._handler.capabilities.avoided
            return tilings.PLAIN if avoided else tilings.for_fragments(problem)
        if is_empty:
            return self.candidates[0]
        if self._timed is not None and problem not in self._timed and self._handler.tape:
            self._winners[problem] = self._fastest(problem, launch)
            self._timed.add(problem)
        if problem in self._winners:
            return self._winners[problem]
        # Few tilings tell nearby row counts apart, so those share one ranking.
        rows = problem.rows if problem.rows < 4 else ceil_div(problem.rows, 4) * 4
        ranking = tilings.rank(self.candidates, problem._replace(rows=rows), self.processors)
        return self.pick(ranking, problem.taps)

    def for_halves(self, problem: Problem, chosen: Tiling) -> Tiling:
        """The best of `HALF_TILINGS`, if that beats what was chosen for float32."""
        problem = Problem(*map(estimate, problem))
        options = [(tilings.gpu_cost(chosen, problem, self.processors), chosen)]
        slowdown = (1 + _HALF_OVERHEAD / max(problem.depth, 1)) / _HALF_GAIN
        for tiling in tilings.half_candidates(self._handler.capabilities):
            options.append((tilings.gpu_cost(tiling, problem, self.processors) * slowdown, tiling))
        return min(options)[1]

    def pick(self, ranking: Sequence[tuple[float, Choice]], purpose: Hashable) -> Choice:
        """The cheapest of (cost, choice) pairs, unless this layer has compiled one that will do."""
        in_use = self._in_use.setdefault((self._handler.label, purpose), [])
        tolerated = _TOLERATED_SLOWDOWN * max(ranking[0][0], self._least_cost)
        for cost, choice in ranking:
            if cost > tolerated:
                break
            if choice in in_use:
                return choice
        in_use.append(ranking[0][1])
        return ranking[0][1]

    @contextlib.contextmanager
    def tuning(self) -> Iterator[None]:
        """Recordings made inside time their products' tilings; the winners go to the cache."""
        self._timed = set()
        try:
            yield
        finally:
            self._timed = None
        if self._winners:
            self._save()

    def _fastest(self, problem: Problem, launch: Callable[[Tiling], object]) -> Tiling:
        """Candidates go on the tape like any step. Nothing reads them, so the plan drops them."""
        tape, stats = self._handler.tape, self._handler.device.context.stats
        assert tape is not None
        ranking = tilings.rank(self.candidates, problem, self.processors)
        compiled_before = stats.programs_compiled
        steps = {}
        for cost, tiling in ranking:
            if cost <= _HOPELESS_SLOWDOWN * ranking[0][0]:
                launch(tiling)
                steps[tiling] = tape.steps[-1]
        # Linking them all first lets the driver compile them side by side.
        for step in steps.values():
            self._handler.link(make_plan([step], step.writes)[0])
        for step in steps.values():
            time_step(self._handler, step, 0)
        if stats.programs_compiled > compiled_before:
            time_step(self._handler, steps[ranking[0][1]], _WARM_UP_SECONDS)
        return min(steps, key=lambda t: time_step(self._handler, steps[t], _SECONDS_PER_TIMING))

    def _load(self) -> dict[Problem, Tiling]:
        """A cache that is damaged, or was written for other tilings or another driver, is empty."""
        try:
            stored = json.loads(cache_path(self._driver).read_text("utf-8"))
            if (stored["format"], stored["driver"]) != (CACHE_FORMAT, self._driver):
                return {}
            known: dict[object, Tiling] = {tiling: tiling for tiling in self.candidates}
            pairs = [(Problem(*problem), tuple(tiling)) for problem, tiling in stored["winners"]]
            return {problem: known[tiling] for problem, tiling in pairs if tiling in known}
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, KeyError, TypeError) as error:
            logger.info("ignoring the tuning cache: %r", error)
            return {}

    def _save(self) -> None:
        winners = list((self._load() | self._winners).items())
        path = cache_path(self._driver)
        path.parent.mkdir(parents=True, exist_ok=True)
        stored = {"format": CACHE_FORMAT, "driver": self._driver, "winners": winners}
        path.write_text(json.dumps(stored), "utf-8")


def time_step(handler: InferenceHandler, step: Step, seconds: float) -> float:
    """The median time of a recorded step, run on scratch textures for about `seconds`."""
    slots = [*dict.fromkeys(step.reads), *step.writes]
    scratch = [handler.allocate(TextureData.like(slot)) for slot in slots]
    timings: list[Timing] = []
    deadline, repeats = time.perf_counter() + seconds, 2
    try:
        handler.timings = timings
        while not timings or time.perf_counter() < deadline:
            plan, _ = make_plan([step] * repeats, step.writes)
            handler.execute(handler.link(plan), [data.name for data in scratch])
            repeats = min(max(int(seconds / max(timings[-1].seconds, 1e-6)), 1), _MAX_REPEATS)
    finally:
        handler.timings = None
    return statistics.median_low(timing.seconds for timing in timings)
