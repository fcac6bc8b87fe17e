"""Lookup tables and maps. A map is a dict."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from webgl_engine.graph.evaluate.ml.scores import Evaluate, class_labels, rows
from webgl_engine.tensors.dtypes import FLOAT32, INT64, STRING, Array, DType

# The endings of a LabelEncoder's attributes for its keys or values, and those for its default.
_KINDS = {
    "floats": (FLOAT32, "float"),
    "int64s": (INT64, "int64"),
    "strings": (STRING, "string"),
}
_DEFAULTS = {"f": -0.0, "i": -1, "O": "_Unused"}


def category_mapper(
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int = -1,
    default_string: str = "_Unused",
) -> Evaluate:
    to_integers = _lookup(cats_strings, cats_int64s, default_int64, INT64)
    to_strings = _lookup(cats_int64s, cats_strings, default_string, STRING)
    return lambda x: (to_integers(x) if x.dtype == STRING else to_strings(x),)


def label_encoder(
    *, finds_nan: bool, classes_strings: Sequence[str] = (), **attributes: Any
) -> Evaluate:
    if classes_strings:
        numbers = range(len(classes_strings))
        return category_mapper(cats_int64s=numbers, cats_strings=classes_strings, **attributes)

    def column(role: str) -> Array:
        for ending, (dtype, _) in _KINDS.items():
            if f"{role}_{ending}" in attributes:
                return np.array(attributes[f"{role}_{ending}"], dtype)
        return np.ravel(attributes[f"{role}_tensor"])

    keys, values = column("keys"), column("values")
    names = [f"default_{name}" for dtype, name in _KINDS.values() if dtype == values.dtype]
    given = [attributes[name] for name in ("default_tensor", *names) if name in attributes]
    default = np.array(given[0] if given else _DEFAULTS[values.dtype.kind], values.dtype).item()
    if not finds_nan:
        keys, values = keys[keys == keys], values[keys == keys]
    # Of equal keys, the first counts.
    lookup = _lookup(keys.tolist()[::-1], values.tolist()[::-1], default, values.dtype)
    return lambda x: (lookup(x),)


def one_hot_encoder(
    *, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = (), zeros: int = 1
) -> Evaluate:
    categories: Sequence[object] = cats_strings or cats_int64s
    position = _lookup(categories, range(len(categories)), -1, INT64)

    def evaluate(x: Array) -> tuple[Array]:
        found = position(x if x.dtype == STRING else x.astype(INT64))
        if not zeros and (found < 0).any():
            raise ValueError(f"{x[found < 0].tolist()[0]!r} is none of its categories")
        return ((found[..., None] == np.arange(len(categories))).astype(FLOAT32),)

    return evaluate


def zip_map(
    *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> Evaluate:
    labels = class_labels(classlabels_strings, classlabels_int64s)
    # onnxruntime's maps are sorted by key.
    order = np.argsort(labels, kind="stable")
    keys = labels[order].tolist()

    def evaluate(x: Array) -> tuple[list[dict[Any, float]]]:
        if rows(x).shape[1] != len(keys):
            raise ValueError(f"it has {len(keys)} labels for {x.shape[-1]} scores")
        return ([dict(zip(keys, row, strict=True)) for row in rows(x)[:, order].tolist()],)

    return evaluate


def dict_vectorizer(
    *, int64_vocabulary: Sequence[int] = (), string_vocabulary: Sequence[str] = ()
) -> Evaluate:
    vocabulary: Sequence[object] = string_vocabulary or int64_vocabulary

    def evaluate(record: Mapping[Any, Any]) -> tuple[Array]:
        sample = next(iter(record.values()), FLOAT32.type())
        dtype, absent = (STRING, "") if isinstance(sample, str) else (np.result_type(sample), 0)
        return (np.array([[record.get(key, absent) for key in vocabulary]], dtype),)

    return evaluate


def cast_map(*, cast_to: str = "TO_FLOAT", map_form: str = "DENSE", max_map: int = 1) -> Evaluate:
    casts: dict[str, tuple[DType, Callable[[Any], object], object]] = {
        "TO_FLOAT": (FLOAT32, float, 0),
        "TO_INT64": (INT64, _leading_integer, 0),
        "TO_STRING": (STRING, lambda x: x if isinstance(x, str) else f"{np.float32(x):f}", "0.f"),
    }
    dtype, cast, absent = casts[cast_to]

    def evaluate(record: Mapping[int, Any]) -> tuple[Array]:
        if map_form != "DENSE" and min(record, default=0) < 0:
            raise ValueError(f"the key {min(record)} is negative")
        keys = sorted(record) if map_form == "DENSE" else range(max_map)
        return (np.array([[cast(record[k]) if k in record else absent for k in keys]], dtype),)

    return evaluate


def _leading_integer(value: str | float) -> int:
    return int(value.partition(".")[0] if isinstance(value, str) else value)


def _lookup(
    keys: Iterable[Any], values: Iterable[Any], default: object, dtype: DType
) -> Callable[[Array], Array]:
    """Of equal keys, the last counts. NaN is a key like any other."""
    table = {key if key == key else None: value for key, value in zip(keys, values, strict=True)}

    def lookup(x: Array) -> Array:
        found = [table.get(key if key == key else None, default) for key in x.ravel().tolist()]
        return np.array(found, dtype).reshape(x.shape)

    return lookup
