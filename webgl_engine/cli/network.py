"""Running a model on many pictures: in batches or tiles, with transfers overlapping the work."""

import argparse
import functools
import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from webgl_engine.api.session import InferenceSession
from webgl_engine.cli import common, files, images, pixel_models, tiles
from webgl_engine.cli.inputs import Feeds, decoding
from webgl_engine.cli.pictures import Picture, PictureInput, wanted_type
from webgl_engine.errors import EngineError, InvalidArgumentError
from webgl_engine.tensors.conversion import to_array
from webgl_engine.tensors.dtypes import UINT8, Array

# A batch stops growing here: the GPU is busy, and more would only take memory.
_BATCH_PICTURES = 32
_BATCH_PIXELS = 1 << 21


@dataclass
class Task:
    """A file or a video's frame on its way: a `picture` or `feeds` in, `results` or `error` out."""

    origin: Any
    picture: Picture | None = None
    feeds: dict[str, Any] = field(default_factory=dict)
    results: list[Any] | None = None
    error: Exception | None = None

    def outcome(self) -> list[Any]:
        if self.error:
            raise self.error
        assert self.results is not None
        return self.results


class _Piece(NamedTuple):
    """What takes one place in a batch. Without levels, the task's feeds run alone."""

    task: Task
    levels: Array | None = None
    mosaic: tiles.Mosaic | None = None


class Network:
    """A session whose input `feeds.varying` takes one thing after another."""

    def __init__(self, session: InferenceSession, feeds: Feeds, args: argparse.Namespace) -> None:
        self._session, self._feeds, self._args = session, feeds, args
        declared = {info.name: info for info in session.get_outputs()}
        self.names: list[str] = args.only or list(declared)
        if not declared.keys() >= set(self.names):
            raise InvalidArgumentError(f"--only {self.names}: the outputs are {list(declared)}")
        self.outputs = [declared[name] for name in self.names]
        self._batches_work = self._declares_batches()

    @functools.cached_property
    def input(self) -> PictureInput:
        assert self._feeds.varying is not None
        target = self._feeds.picture_input(self._feeds.varying)
        if missing := [info.name for info in self._feeds.missing()]:
            raise InvalidArgumentError(f"the inputs {missing} are missing")
        if self._args.tile is not None:
            tiles.check(target, self._args.tile)
        return target

    def fit(self, levels: Array) -> Picture:
        if self._args.tile is None:
            return self.input.fit(levels)
        return Picture(levels, self.input.order, (levels.shape[1], levels.shape[0]))

    def load(self, path: Path) -> Task:
        try:
            if files.is_array(path):
                if self._args.tile is not None:
                    raise InvalidArgumentError(f"--tile takes pictures, not {str(path)!r}")
                return Task(path, feeds=self._feeds.with_arrays(path))
            with decoding(str(path)):
                return Task(path, self.fit(images.read_levels(path, self.input.channels)))
        except (EngineError, MemoryError) as error:
            return Task(path, error=error)

    def run(self, tasks: Iterable[Task], for_picture: bool = False) -> Iterator[Task]:
        """Finish the tasks, in order. One's failure is its `error`, and the rest go on.

        With `for_picture` only the first output is wanted, and it may come as levels.
        """
        waiting = deque[Task]()

        def pieces() -> Iterator[_Piece]:
            for task in tasks:
                waiting.append(task)
                yield from self._cut(task)

        for _ in self._compute(self._batches(pieces()), for_picture):
            while waiting and (waiting[0].error or waiting[0].results is not None):
                yield waiting.popleft()
        yield from waiting

    def _declares_batches(self) -> bool:
        """Whether the input's first axis is every output's first too, and in no other input."""
        shapes = {info.name: info.shape for info in self._session.get_inputs()}
        axis = next(iter(shapes.pop(self._feeds.varying or "", [])), None)
        return (
            type(axis) is str
            and all(info.shape[:1] == [axis] for info in self.outputs)
            and not any(axis in shape for shape in shapes.values())
        )

    def _cut(self, task: Task) -> Iterator[_Piece]:
        if task.error:
            return
        if task.picture is None:
            yield _Piece(task)
        elif self._args.tile is None:
            yield _Piece(task, task.picture.levels)
        else:
            mosaic = tiles.Mosaic(
                task.picture.levels, self.input, self._args.tile, self._args.overlap
            )
            with common.progress("tile", len(mosaic)) as bar:
                for tile in itertools.takewhile(lambda _: not task.error, mosaic):
                    yield _Piece(task, tile, mosaic)
                    bar.update()

    def _batches(self, pieces: Iterator[_Piece]) -> Iterator[list[_Piece]]:
        def kind(piece: _Piece) -> object:
            return None if piece.levels is None else (piece.levels.shape, piece.levels.dtype)

        batch: list[_Piece] = []
        for piece in pieces:
            if batch and kind(piece) != kind(batch[0]):
                yield batch
                batch = []
            batch.append(piece)
            if len(batch) >= self._batch_size(piece.levels):
                yield batch
                batch = []
        if batch:
            yield batch

    def _batch_size(self, levels: Array | None) -> int:
        if levels is None or "n" not in self.input.order:
            return 1
        fitting = min(_BATCH_PIXELS // levels[..., 0].size, _BATCH_PICTURES)
        return self.input.sizes.get("n", fitting if self._batches_work else 1)

    def _compute(self, batches: Iterator[list[_Piece]], for_picture: bool) -> Iterator[None]:
        """Give each piece its results, and pause after every batch."""
        again = deque[list[_Piece]]()
        under_way = deque[list[_Piece]]()

        def taken() -> Iterator[list[_Piece]]:
            while batch := again.popleft() if again else next(batches, None):
                under_way.append(batch)
                yield batch

        stream = self._stream_pictures if for_picture else self._stream
        while True:
            try:
                for results in stream(taken()):
                    self._deliver(under_way[0], results)
                    under_way.popleft()
                    yield
                return
            except EngineError as error:
                if common.is_fatal(error) or not under_way:
                    raise
                # A stream fails in order, so it was the oldest batch. Those after it run again.
                failed = under_way.popleft()
                if len(failed) == 1:
                    failed[0].task.error = error
                else:
                    self._batches_work = False
                    under_way.extendleft([piece] for piece in reversed(failed))
                again.extendleft(reversed(under_way))
                under_way.clear()
                yield

    def _stream(self, batches: Iterator[list[_Piece]]) -> Iterator[list[Any]]:
        return self._session.stream(self.names, map(self._feed, batches))

    def _stream_pictures(self, batches: Iterator[list[_Piece]]) -> Iterator[list[Any]]:
        """As `_stream`, but runs of 8-bit pictures come back as bytes."""
        dtype, turned = self.outputs[0].dtype, deque[bool]()
        if dtype not in pixel_models.FLOAT_TYPES:
            yield from self._stream(batches)
            return

        def is_shallow(batch: list[_Piece]) -> bool:
            return wanted_type(dtype, batch[0].task.picture, self._args) == UINT8

        def computed(batch: list[_Piece]) -> dict[str, Any]:
            (output,) = self._session.run_tensors(self.names[:1], self._feed(batch))
            turned.append(output.rank == 4 and output.shape[1] in (3, 4))
            return {"x": output.transpose((0, 2, 3, 1)) if turned[-1] else output}

        for shallow, some in itertools.groupby(batches, is_shallow):
            if not shallow:
                yield from self._stream(some)
                continue
            for (levels,) in self._to_bytes.stream(None, map(computed, some)):
                # The model's shape again, over memory that is in the order that encoders want.
                yield [levels.transpose(0, 3, 1, 2) if turned.popleft() else levels]

    @functools.cached_property
    def _to_bytes(self) -> InferenceSession:
        assert self.outputs[0].dtype is not None
        return pixel_models.to_bytes(self.outputs[0].dtype, self._args.white, self._session.device)

    @functools.cached_property
    def _from_bytes(self) -> InferenceSession:
        return pixel_models.from_bytes(self.input, self._session.device)

    def _feed(self, batch: list[_Piece]) -> dict[str, Any]:
        many = [piece.levels for piece in batch if piece.levels is not None]
        if not many:
            return batch[0].task.feeds
        levels = self.input.batch(many)
        if levels.dtype == UINT8 and self.input.dtype in pixel_models.FLOAT_TYPES:
            (value,) = self._from_bytes.run_tensors(None, {"x": levels})
        else:
            value = to_array(self.input.feed(levels), self.input.dtype)
        return self._feeds.given() | {str(self._feeds.varying): value}

    def _deliver(self, batch: list[_Piece], results: list[Any]) -> None:
        count = len(batch) if batch[0].levels is None else self.input.sizes.get("n", len(batch))
        if count > 1 and any(getattr(value, "shape", ())[:1] != (count,) for value in results):
            raise InvalidArgumentError(
                f"an output has no row for each of the {count} pictures of a batch"
            )
        for row, (task, _, mosaic) in enumerate(batch):
            own = [value[row : row + 1] for value in results] if count > 1 else results
            if mosaic is None:
                task.results = own
            elif not task.error:
                task.results = mosaic.add(own)
