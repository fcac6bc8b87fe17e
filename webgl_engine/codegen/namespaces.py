"""Giving all that a piece of GLSL declares a prefix, so that it can sit inside another shader."""

import functools
import re

_COMMENT = re.compile(r"//[^\n]*")
_MACRO = re.compile(r"^#define (\w+).*", re.MULTILINE)
_BRACKETS = re.compile(r"([(){}\[\]])")
_INITIALISER = re.compile(r"=[^,;]*")
_WORD = re.compile(r"\b[A-Za-z_]\w*")
_KEYWORD = re.compile(
    r"const|uniform|struct|precise|void|bool|u?int|float|double|[biud]?vec\d|d?mat\d\w*|u?sampler\w+"
)


@functools.lru_cache(maxsize=256)
def prefixed(source: str, prefix: str) -> str:
    code = _COMMENT.sub("", source)
    declarations = _INITIALISER.sub("", _outside_brackets(_MACRO.sub(r"\1;", code)))
    names = {word for word in _WORD.findall(declarations) if not _KEYWORD.fullmatch(word)}
    return _WORD.sub(lambda word: prefix * (word[0] in names) + word[0], code)


def _outside_brackets(code: str) -> str:
    depth, kept = 0, []
    for piece in _BRACKETS.split(code):
        depth += (piece in ("(", "{", "[")) - (piece in (")", "}", "]"))
        if not depth:
            kept.append(piece)
    return " ".join(kept)
