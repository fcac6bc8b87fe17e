"""Turning a program's compiled-in half into GLSL, through the templates in shaders/."""

import functools
import re
from typing import Any, NamedTuple, TypeAlias

import jinja2

from webgl_engine.codegen.accessors import Encoding, Reader
from webgl_engine.codegen.formats import FLAT, TexelFormat
from webgl_engine.codegen.layouts import quads
from webgl_engine.codegen.linker import link, read_shader
from webgl_engine.codegen.namespaces import prefixed
from webgl_engine.codegen.program import Entry, Glsl
from webgl_engine.codegen.templates import environment
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import FLOAT32, FLOAT64, DType, element_type

INVOCATIONS_PER_GROUP = 128

_SCALARS = {"float": "float", "int": "int", "uint": "uint", "bool": "bool"}
_WIDE_SCALARS = {"float": "double", "int": "ivec2", "uint": "uvec2"}
_VECTORS = {"float": "vec4", "int": "ivec4", "uint": "uvec4", "bool": "bvec4", "double": "dvec4"}
_IDENTIFIER = re.compile(r"[A-Za-z]\w*", re.ASCII)
_OPAQUE_TYPE = re.compile(r"\b[iu]?(?:sampler|image)(?:[23]D|Buffer|Cube)\w*")


class UniformType(NamedTuple):
    name: str
    is_float: bool
    length: int | None = None


# The same as a plain tuple, which is quicker to make.
UniformFields: TypeAlias = tuple[str, bool, int | None]


class Shader(NamedTuple):
    """GLSL as a driver takes it. The `samplers` and `images` are in the order of their units."""

    source: str
    samplers: tuple[str, ...]
    # The formats that a compute shader writes.
    images: tuple[TexelFormat, ...] = ()
    # Those of the samplers that read buffer textures.
    buffers: tuple[str, ...] = ()

    @property
    def is_compute(self) -> bool:
        return bool(self.images)


class Blueprint(NamedTuple):
    """All that a shader's source depends on. Rendering sees nothing else, so it is a safe key."""

    shader: str
    entry: Entry
    compute: bool
    es: bool
    doubles: bool
    output: Encoding
    packing: str
    rank: int
    readers: tuple[tuple[str, Reader], ...]
    constants: tuple[tuple[str, Any], ...]
    # 1, 1.0 and True are equal but print differently, as are a `Glsl` and a plain string.
    constant_types: tuple[type, ...]
    uniforms: tuple[UniformFields, ...]
    writes_part: bool
    other_outputs: tuple[tuple[str, Encoding], ...]
    # The colour attachment that a draw writes.
    location: int
    # The inputs that are computed in place. Their words and samplers follow its own, in this order.
    inlined: tuple[tuple[str, "Blueprint"], ...] = ()


class _Code(NamedTuple):
    """A program's text, its samplers with their textures' widths, and where its words end."""

    text: str
    samplers: dict[str, int]
    end: int


def glsl_type(dtype: DType) -> Glsl:
    """The type in which shaders hold a value. A 64-bit integer is a pair of words, low first."""
    kind = element_type(dtype).kind
    return Glsl((_WIDE_SCALARS if dtype.itemsize == 8 else _SCALARS)[kind])


class _Choice:
    """A string from a model: templates may compare it, but never print it."""

    def __init__(self, text: str | bytes) -> None:
        self._text = text

    def __eq__(self, other: object) -> bool:
        return self._text == other

    def __hash__(self) -> int:
        return hash(self._text)

    def __repr__(self) -> str:
        raise InvalidArgumentError(f"the text {self._text!r} cannot be part of a shader")


def _sealed(value: Any) -> Any:
    if isinstance(value, str | bytes) and not isinstance(value, Glsl):
        return _Choice(value)
    if isinstance(value, frozenset):
        return frozenset(map(_sealed, value))
    if isinstance(value, tuple):
        items = map(_sealed, value)
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return value


def _describe(name: str, encoding: Encoding, doubles: bool) -> dict[str, Any]:
    element, format = element_type(encoding.dtype), encoding.format
    # Without double support a float64 can still be moved, as two words.
    scalar = "uvec2" if encoding.dtype == FLOAT64 and not doubles else glsl_type(encoding.dtype)
    return encoding._asdict() | {
        "name": name,
        "dtype": element.name,
        "kind": element.kind,
        "bits": element.bits,
        "type": scalar,
        "type4": _VECTORS.get(scalar),
        "native": bool(format and format.code[0] == "f"),
        "is_half": encoding.dtype == FLOAT32 and bool(format and format.code == "u2"),
    }


def _describe_input(name: str, reader: Reader, inlined: bool, doubles: bool) -> dict[str, Any]:
    described = _describe(name, reader.encoding, doubles)
    return reader._asdict() | described | {"rank": len(reader.runs), "inlined": inlined}


@functools.lru_cache(maxsize=1024)
def _accessors(name: str, reader: Reader, inlined: bool, doubles: bool) -> str:
    """Most shaders of a model read their inputs alike."""
    macros: Any = environment.get_template("stage/accessors").module
    return str(macros.reader(_describe_input(name, reader, inlined, doubles)))


def _reader_uniforms(name: str, reader: Reader) -> list[UniformType]:
    groups, runs = len(reader.runs), sum(reader.runs)
    lengths = {
        "shape": groups,
        "offset": None,
        "strides": runs,
        "sizes": runs - groups,
        "packing": 0 if reader.packing == "none" else 2,
        "bits": 0 if reader.encoding.format else 2,
    }
    return [UniformType(f"{name}_{part}", False, n) for part, n in lengths.items() if n != 0]


@functools.lru_cache(maxsize=4096)
def render(blueprint: Blueprint) -> Shader:
    source, samplers, _ = _code(blueprint, 0)
    written = [blueprint.output, *dict(blueprint.other_outputs).values()] * blueprint.compute
    return Shader(
        _with_header(f"{link(source)}\n{source}", blueprint.compute, blueprint.es),
        tuple(samplers),
        tuple(each.format for each in written if each.format),
        tuple(name for name, width in samplers.items() if width == FLAT),
    )


def _code(blueprint: Blueprint, first_word: int) -> _Code:
    """Only the outermost program starts at word 0, and has a `main`."""
    uniforms = [UniformType(*fields) for fields in blueprint.uniforms]
    for name in (*dict(blueprint.readers), *(uniform.name for uniform in uniforms)):
        if not _IDENTIFIER.fullmatch(name):
            raise InvalidArgumentError(f"{name!r} cannot name a shader's input or uniform")
    inlined = dict(blueprint.inlined)
    reads = [(name, x, name in inlined, blueprint.doubles) for name, x in blueprint.readers]
    inputs = {read[0]: _describe_input(*read) for read in reads}
    output = _describe("output", blueprint.output, blueprint.doubles)
    for name, reader in blueprint.readers:
        uniforms += _reader_uniforms(name, reader)
    scope = {
        **inputs,
        "inputs": inputs,
        "output": output | {"packing": blueprint.packing, "rank": blueprint.rank},
        "T": output["type"],
        "T4": output["type4"],
        "compute_stage": blueprint.compute,
        "writes_part": blueprint.writes_part,
    }
    try:
        is_text = "(" in blueprint.shader
        load = environment.from_string if is_text else environment.get_template
        body = load(blueprint.shader).render(
            scope | {k: _sealed(v) for k, v in blueprint.constants}
        )
    except (jinja2.TemplateError, OSError) as error:
        raise InvalidArgumentError(f"cannot render shader {blueprint.shader!r}: {error}") from error

    sampled = (x for x in inputs.values() if x["format"] and not x["inlined"])
    samplers, producers = {f"{x['name']}_texture": x["width"] for x in sampled}, []
    words = sum(1 if uniform.length is None else uniform.length for uniform in uniforms)
    end = first_word + 4 * quads(words)
    for name, producer in blueprint.inlined:
        prefix, code = f"{name}_from_", _code(producer, end)
        producers.append(prefixed(code.text, prefix))
        samplers |= {prefix + sampler: width for sampler, width in code.samplers.items()}
        end = code.end
    text = environment.get_template("stage/program").render(
        scope,
        producers=producers,
        accessors=[_accessors(*read) for read in reads],
        first_word=first_word,
        word_quads=end // 4,
        body=body,
        uniforms=uniforms,
        entry=blueprint.entry,
        other_outputs=[_describe(*each, blueprint.doubles) for each in blueprint.other_outputs],
        location=blueprint.location,
        invocations=INVOCATIONS_PER_GROUP,
    )
    return _Code(text, samplers, end)


@functools.cache
def fixed_shader(
    name: str,
    es: bool,
    samplers: tuple[str, ...],
    image: TexelFormat | None = None,
    **constants: object,
) -> Shader:
    """A shader with a `main` of its own. With an `image` to write, it is a compute shader."""
    source = environment.get_template(name).render(constants, image=image)
    return Shader(_with_header(source, bool(image), es), samplers, (image,) if image else ())


def vertex_source(fragment: Shader) -> str:
    """ES links only shaders of one version."""
    version, _, _ = fragment.source.partition("\n")
    return f"{version}\n{read_shader('stage/vertex')}"


def _with_header(source: str, compute: bool, es: bool) -> str:
    types = sorted(set(_OPAQUE_TYPE.findall(source))) if es else []
    header = environment.get_template("stage/header")
    return header.render(source=source, compute=compute, es=es, opaque_types=types) + source
