"""A model's outputs as files, and as summaries for people and programs."""

import argparse
import json
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from webgl_engine.cli import files, images
from webgl_engine.cli.labels import Labels
from webgl_engine.cli.pictures import Picture, to_levels
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import STRING, Array, element_type, kind_of

_SHOWN_VALUES = 8
_SHOWN_LARGEST = 5


def can_save(suffix: str) -> bool:
    return suffix in (".npz", ".npy") or images.is_image_suffix(suffix)


def arrays_of(names: list[str], results: list[Any]) -> dict[str, Array]:
    return dict(pair for item in zip(names, results, strict=True) for pair in _flatten(*item))


def first_array(names: list[str], results: list[Any]) -> Array:
    for _, array in _flatten("", results[:1]):
        return array
    raise InvalidArgumentError(
        f"the first of the outputs {names} holds no array: pick one with --only, or save .npz"
    )


def save(
    path: Path,
    names: list[str],
    results: list[Any],
    source: Picture | None,
    args: argparse.Namespace,
) -> None:
    """All outputs as .npz, or else the first. `source` is the picture that they were made from."""
    suffix = path.suffix.lower()
    with files.replacing(path) as partial, partial.open("wb") as file:
        if suffix == ".npz":
            # np.savez would take an output called "file" for its own argument.
            with zipfile.ZipFile(file, "w") as archive:
                for name, array in arrays_of(names, results).items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)
        elif suffix == ".npy":
            np.save(file, first_array(names, results))
        else:
            levels = to_levels(first_array(names, results), source, suffix, args)
            file.write(images.encode_levels(levels, suffix))


def describe(
    arrays: dict[str, Array],
    source: Picture | None,
    labels: Labels | None,
    most_values: int = _SHOWN_VALUES,
) -> dict[str, Any]:
    """The outputs' summaries, and where a letterbox has put the picture."""
    if labels:
        labels.check(arrays)
    summaries = [_summarise(name, array, labels, most_values) for name, array in arrays.items()]
    if source and source.box:
        return {"letterbox": {"size": source.size, "box": source.box}, "outputs": summaries}
    return {"outputs": summaries}


def spell_details(summary: dict[str, Any]) -> str:
    if "labels" in summary:
        return ", ".join(map(_spell_label, summary["labels"]))
    keys = [key for key in summary if key not in ("name", "dtype", "shape")]
    return ", ".join(f"{key.replace('_', ' ')} {_spell(summary[key])}" for key in keys)


def _spell_label(item: dict[str, Any]) -> str:
    row = f"[{item['row']}] " if "row" in item else ""
    return f"{row}{item['label']!r} {_spell(item['score'])}"


def _spell(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_spell, value))}]"
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def _flatten(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """Arrays that numpy can load without pickle or ml_dtypes. A map becomes JSON text."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _flatten(f"{name}.{index}", item)
    elif isinstance(value, dict):
        plain = {str(key): np.asarray(item).tolist() for key, item in value.items()}
        yield name, np.array(json.dumps(plain))
    elif value is not None:
        if value.dtype == STRING:
            value = value.astype(str)
        elif value.dtype.isbuiltin == 2:
            value = value.astype(np.float32 if kind_of(value.dtype) == "float" else np.int8)
        yield name, value


def _summarise(name: str, array: Array, labels: Labels | None, most_values: int) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "name": name,
        "dtype": element_type(array.dtype).name,
        "shape": list(array.shape),
    }
    if array.size > _SHOWN_VALUES and array.dtype.kind in "fiub":
        with np.errstate(all="ignore"):
            mean = float(array.mean(dtype=np.float64))
        summary |= {"min": array.min().item(), "max": array.max().item(), "mean": mean}
        if array.dtype.kind == "f" and array.size == array.shape[-1]:
            # A single row is likely to be a classifier's scores.
            order = np.argsort(-array.ravel(), kind="stable")
            summary["largest_at"] = order[:_SHOWN_LARGEST].tolist()
    if labels and labels.fit(array):
        summary["labels"] = labels.best(array, _SHOWN_LARGEST)
    if array.size <= most_values and array.dtype.kind != "c":
        summary["values"] = array.ravel().tolist()
    return summary
