"""Preparing text."""

from collections.abc import Callable, Sequence
from itertools import pairwise, product

import numpy as np

from webgl_engine.graph.evaluate.ml.scores import Evaluate
from webgl_engine.tensors.dtypes import FLOAT32, Array

_CASES: dict[str, Callable[[str], str]] = {"NONE": str, "LOWER": str.lower, "UPPER": str.upper}


def string_normalizer(
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: Sequence[str] = (),
) -> Evaluate:
    """Case follows Unicode in every locale."""
    compared = "NONE" if is_case_sensitive else "LOWER"
    dropped = {_in_case(word, compared) for word in stopwords}

    def evaluate(x: Array) -> tuple[Array]:
        if x.shape[:-1] not in ((), (1,)) or not x.ndim:
            raise ValueError(f"the strings must be a vector or one row, not {list(x.shape)}")
        kept = [text for text in x.flat if _in_case(text, compared) not in dropped]
        changed = [_in_case(text, case_change_action) for text in kept]
        return (np.array(changed or [""], object).reshape(*x.shape[:-1], -1),)

    return evaluate


def tf_idf_vectorizer(
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Evaluate:
    """The pool holds the n-grams end to end, and `ngram_counts` says where each length starts."""
    pool = tuple(pool_strings or pool_int64s)
    spans = enumerate(pairwise([*ngram_counts, len(pool)]), 1)
    grams = [pool[i : i + length] for length, span in spans for i in range(*span, length)]
    entries = zip(ngram_indexes, weights or [1.0] * len(grams), strict=True)
    table = dict(zip(grams, entries, strict=True))
    forms = product(range(min_gram_length, max_gram_length + 1), range(1, max_skip_count + 2))
    windows = [(length, step) for length, step in forms if length > 1 or step == 1]
    if mode not in ("TF", "IDF", "TFIDF"):
        raise ValueError(f"the mode {mode!r} is unknown")

    def evaluate(x: Array) -> tuple[Array]:
        result = np.zeros((*x.shape[:-1], max(ngram_indexes) + 1), FLOAT32)
        for row, items in zip(np.atleast_2d(result), np.atleast_2d(x).tolist(), strict=True):
            for length, step in windows:
                for gram in zip(*(items[i * step :] for i in range(length)), strict=False):
                    if gram in table:
                        column, weight = table[gram]
                        before = 0 if mode == "IDF" else row[column]
                        row[column] = before + (1 if mode == "TF" else weight)
        return (result,)

    return evaluate


def _in_case(text: str, case: str) -> str:
    """As in C, a letter changes by itself, and never into two."""
    changed = map(_CASES[case], text)
    return "".join(new if len(new) == 1 else old for old, new in zip(text, changed, strict=True))
