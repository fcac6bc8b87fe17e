"""Gives a shader the parts of shaders/library that it uses, so that it needs no includes."""

import functools
import re
import string
from dataclasses import dataclass
from importlib import resources
from typing import NamedTuple

# A definition uses only those before it, so any selection compiles in this order.
_FILES = (
    "words",
    "float_bits",
    "conversions",
    "integer_arithmetic",
    "float_arithmetic",
    "exponentials",
    "exponentials_double",
    "power",
    "trigonometry",
    "trigonometry_double",
    "codecs",
    "random",
    "layouts",
    "scales",
)

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_PUNCTUATION_TO_SPACE = str.maketrans(dict.fromkeys(string.punctuation.replace("_", ""), " "))
# In the library, only the first line of a definition starts with a word in the first column.
_DEFINITION_START = re.compile(r"^(?=\w|#define)", re.MULTILINE)
_DEFINED_NAME = re.compile(r"(?:#define|(?:const )?\w+) (\w+)")
_AFTER_TYPE = re.compile(r"\b(?:void|bool|u?int|float|double|[biud]?vec\d|d?mat\d)\s+$")
_AFTER_DEFINE = re.compile(r"#\s*define\s+$")


class Bulk(NamedTuple):
    """How much code a compiler has to get through."""

    words: int = 0
    loops: int = 0

    def plus(self, other: "Bulk") -> "Bulk":
        return Bulk(self.words + other.words, self.loops + other.loops)


@dataclass(frozen=True)
class _Definition:
    """One constant, or one overload of a function."""

    name: str
    text: str
    words: frozenset[str]


@functools.cache
def read_shader(name: str) -> str:
    """The text of shaders/`name`.glsl."""
    return resources.files("webgl_engine.shaders").joinpath(f"{name}.glsl").read_text("utf-8")


def link(source: str) -> str:
    """Return the library text to put before `source`: what it names, and what that needs.

    Overloads for `double` are left out unless the source mentions that type. A name that the
    source defines is the source's own.
    """
    code = _COMMENT.sub(" ", source)
    named = _names() & _words(code)
    own = frozenset(name for name in named if _defines(code, name))
    return _select(named - own, own, "double" in code)


def inlined(code: str, scalar: str) -> Bulk:
    """Roughly what `code` comes to with the library's functions for `scalar` written out."""
    return _bulk(code, _function_bulks(scalar))


@functools.cache
def _function_bulks(scalar: str) -> dict[str, Bulk]:
    bulks: dict[str, Bulk] = {}
    for each in _library():
        if each.name not in bulks or each.text.partition("(")[2].startswith(f"{scalar} "):
            bulks[each.name] = _bulk(each.text.partition("{")[2], bulks)
    return bulks


def _bulk(code: str, functions: dict[str, Bulk]) -> Bulk:
    words = code.translate(_PUNCTUATION_TO_SPACE).split()
    called = (functions[word] for word in words if word in functions)
    return functools.reduce(Bulk.plus, called, Bulk(len(words), words.count("for")))


def _words(code: str) -> frozenset[str]:
    return frozenset(code.translate(_PUNCTUATION_TO_SPACE).split())


def _defines(code: str, name: str) -> bool:
    """Whether `name` is a macro or function of `code`, or a variable that it never calls."""
    declared = called = False
    for use in re.finditer(rf"{name}\b(?<!\w{name})(\s*\()?", code):
        before = code[code.rfind("\n", 0, use.start()) + 1 : use.start()]
        typed, parenthesis = bool(_AFTER_TYPE.search(before)), bool(use[1])
        if (typed and parenthesis) or _AFTER_DEFINE.search(before):
            return True
        declared |= typed
        called |= parenthesis
    return declared and not called


@functools.lru_cache(maxsize=1024)
def _select(wanted: frozenset[str], own: frozenset[str], doubles: bool) -> str:
    candidates = [each for each in _library() if doubles or "double" not in each.text.lower()]
    needed = set(wanted)
    chosen = []
    for definition in reversed(candidates):
        if definition.name in needed:
            chosen.append(definition.text)
            needed |= definition.words
    text = "".join(reversed(chosen))
    # The library keeps calling its own version of a name that the source has taken.
    for name in own & needed:
        text = re.sub(rf"\b{name}\b", f"library_{name}", text)
    return text


@functools.cache
def _names() -> frozenset[str]:
    return frozenset(definition.name for definition in _library())


@functools.cache
def _library() -> tuple[_Definition, ...]:
    code = "".join(read_shader(f"library/{name}") for name in _FILES)
    return tuple(
        _Definition(name[1], text.rstrip() + "\n", _words(text))
        for text in _DEFINITION_START.split(_COMMENT.sub("", code))
        if (name := _DEFINED_NAME.match(text))
    )
