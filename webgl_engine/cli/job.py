"""Running a model on many files, or on the frames of videos."""

import argparse
import contextlib
import itertools
import os
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

from webgl_engine.cli import common, files, images, journal, outputs
from webgl_engine.cli.labels import Labels
from webgl_engine.cli.network import Network, Task
from webgl_engine.cli.workers import Workers
from webgl_engine.errors import InvalidArgumentError, LimitError, OutOfMemoryError

Record = dict[str, Any]

# Enough for scores, embeddings and boxes. Larger outputs belong in .npz files.
_MOST_VALUES_IN_A_LINE = 10_000
_TEXT_SUFFIXES = (".jsonl", ".json", ".csv", ".txt")
_THREADS = 16
# Each thread holds a picture or two, and those that need tiles are huge.
_THREADS_WITH_TILES = 2


class Job:
    """`sources` are files and folders, and `others` the files that every run reads."""

    def __init__(
        self,
        network: Network,
        sources: list[Path],
        others: list[Path],
        labels: Labels | None,
        args: argparse.Namespace,
    ) -> None:
        self._network, self._labels, self._args = network, labels, args
        output = Path(args.output) if args.output else None
        folder = output if output and _is_folder(args.output) else None
        self._paths = files.find(sources, folder)
        if not all(map(files.is_array, self._paths)):
            _ = network.input  # A mistake in the options is reported once, not for each file.
        self._targets: dict[Path, Path] = {}
        self._journal: Path | None = None
        if folder:
            self._targets = files.name_results(self._paths, sources, folder, self._suffix_of)
            self._check_folder(folder, sources, [*self._paths, *others])
        elif output:
            files.check_destination(output, [*self._paths, *others])
            self._choose_file(output)
        self._lines: TextIO | None = None
        self._failures: list[common.Exit] = []

    def run(self) -> int:
        start, resume = time.perf_counter(), self._args.skip_existing
        with contextlib.ExitStack() as stack:
            done = {os.path.abspath(p) for p, t in self._targets.items() if resume and t.is_file()}
            if self._journal:
                self._lines, done = stack.enter_context(journal.writing(self._journal, resume))
            paths = [path for path in self._paths if os.path.abspath(path) not in done]
            bar = stack.enter_context(common.progress("file", len(paths)))
            for are_videos, some in itertools.groupby(paths, files.is_video):
                for task in map(self._do_video, some) if are_videos else self._do_files(some):
                    if task.error:
                        self._fail(task.origin, task.error)
                    bar.update()
        failed, skipped = len(self._failures), len(self._paths) - len(paths)
        common.say(
            f"{len(paths) - failed} done, {skipped} skipped, {failed} failed, "
            f"in {time.perf_counter() - start:.1f} s"
        )
        return max(self._failures, default=common.Exit.SUCCESS)

    # Where results go

    def _suffix_of(self, path: Path) -> str:
        shape, chosen = self._network.outputs[0].shape, self._args.suffix
        is_picture = len(shape) == 4 and any(axis in images.MODES for axis in (shape[1], shape[3]))
        if files.is_video(path):
            if chosen in files.WRITTEN_VIDEOS:
                return str(chosen)
            if not (images.is_image_suffix(chosen) if chosen else is_picture):
                return ".jsonl"
            return path.suffix if path.suffix.lower() in files.WRITTEN_VIDEOS else ".mp4"
        if chosen and chosen not in files.WRITTEN_VIDEOS:
            return str(chosen)
        return ".png" if chosen or is_picture else ".npz"

    def _check_folder(self, folder: Path, sources: list[Path], inputs: list[Path]) -> None:
        if folder.exists() and not folder.is_dir():
            raise InvalidArgumentError(f"{str(folder)!r} is a file, not a folder")
        files.check_not_inputs(self._targets.values(), inputs)
        if self._args.skip_existing:
            return
        # Inside an input folder, nothing tells an earlier result from an original.
        if any(source.resolve() in folder.resolve().parents for source in sources):
            for target in filter(Path.exists, self._targets.values()):
                raise InvalidArgumentError(
                    f"{str(target)!r} lies among the inputs, and will not be overwritten: "
                    "remove it, or add --skip-existing"
                )

    def _choose_file(self, output: Path) -> None:
        suffix = output.suffix.lower()
        is_one_video = len(self._paths) == 1 and files.is_video(self._paths[0])
        if suffix == ".jsonl":
            self._journal = output
        elif is_one_video and suffix in files.WRITTEN_VIDEOS:
            self._targets = {self._paths[0]: output}
        else:
            videos = f", or end in one of {', '.join(files.WRITTEN_VIDEOS)}" * is_one_video
            raise InvalidArgumentError(f"{str(output)!r} must be a folder or a .jsonl file{videos}")

    # The work

    def _do_files(self, paths: Iterable[Path]) -> Iterator[Task]:
        paths = list(paths)
        as_pictures = all(self._is_picture(self._targets.get(path)) for path in paths)
        with Workers(_THREADS_WITH_TILES if self._args.tile else _THREADS) as workers:
            tasks = self._network.run(workers.apply(self._network.load, paths), as_pictures)
            for task, record in workers.apply(self._finish, tasks):
                if not task.error:
                    self._report(record)
                yield task

    def _is_picture(self, target: Path | None) -> bool:
        """Whether nothing but the first output's levels is needed."""
        return bool(target and images.is_image_suffix(target.suffix) and not self._labels)

    def _finish(self, task: Task) -> tuple[Task, Record]:
        record: Record = {"file": str(task.origin)}
        if task.results is None:
            return task, record
        target = self._targets.get(task.origin)
        if not self._is_picture(target):
            record |= self._describe(task)
        if target:
            try:
                outputs.save(target, self._network.names, task.results, task.picture, self._args)
            except common.FAILURES as error:
                task.error = error
            record["saved"] = str(target)
        return task, record

    def _describe(self, task: Task) -> Record:
        arrays = outputs.arrays_of(self._network.names, task.outcome())
        if self._args.json or self._args.output:
            return outputs.describe(arrays, task.picture, self._labels, _MOST_VALUES_IN_A_LINE)
        return outputs.describe(arrays, task.picture, self._labels)

    def _do_video(self, path: Path) -> Task:
        try:
            from webgl_engine.cli import video_job
        except ImportError as error:
            reason = f"videos need `pip install 'webgl-engine[video]'`: {error}"
            return Task(path, error=InvalidArgumentError(reason))
        network, target = self._network, self._targets.get(path)
        try:
            if target is None:
                video_job.to_records(path, network, self._describe, self._report)
            elif files.is_video(target):
                video_job.to_video(path, network, target, self._args)
            else:
                with files.replacing(target) as partial, partial.open("w") as file:
                    video_job.to_records(
                        path, network, self._describe, lambda r: file.write(journal.line_of(r))
                    )
        except common.FAILURES as error:
            if common.is_fatal(error):
                raise
            return Task(path, error=error)
        if target:
            self._report({"file": str(path), "saved": str(target)})
        return Task(path)

    # Reporting

    def _fail(self, path: Path, error: Exception) -> None:
        self._failures.append(common.exit_code(error))
        message = str(error) if repr(str(path)) in str(error) else f"{str(path)!r}: {error}"
        if isinstance(error, LimitError | OutOfMemoryError) and not self._args.tile:
            message += "; if the model makes pictures, try --tile"
        common.say(f"error: {message}")
        self._report({"file": str(path), "error": str(error)})

    def _report(self, record: Record) -> None:
        if self._lines:
            self._lines.write(journal.line_of(record))
        if self._args.json:
            text = journal.line_of(record)
        elif "outputs" in record and (not self._args.output or (self._labels and self._targets)):
            place = record["file"] + (f" at {record['time']:.3f} s" if "time" in record else "")
            details = (f"{s['name']} {outputs.spell_details(s)}" for s in record["outputs"])
            text = common.printable(f"{place}: {'; '.join(details)}") + "\n"
        else:
            return
        tqdm.write(text, sys.stdout, end="")
        sys.stdout.flush()


def names_folder(text: str) -> bool:
    return text.endswith(("/", os.sep)) or os.path.isdir(text)


def _is_folder(text: str) -> bool:
    """In a job, a name is a folder's unless it ends as a file of results would."""
    path = Path(text)
    suffix = path.suffix.lower()
    return names_folder(text) or not (
        outputs.can_save(suffix) or files.is_video(path) or suffix in _TEXT_SUFFIXES
    )
