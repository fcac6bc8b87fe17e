"""Turning a program's compiled-in half into GLSL, through the templates in shaders/."""

import functools
import re
from typing import Any, NamedTuple, TypeAlias

import jinja2

from webgl_engine.codegen.accessors import Encoding, Reader
from webgl_engine.codegen.linker import link, read_shader
from webgl_engine.codegen.program import Entry, Glsl
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import FLOAT64, DType, element_type

INVOCATIONS_PER_GROUP = 128

_SCALARS = {"float": "float", "int": "int", "uint": "uint", "bool": "bool"}
_WIDE_SCALARS = {"float": "double", "int": "ivec2", "uint": "uvec2"}
_VECTORS = {"float": "vec4", "int": "ivec4", "uint": "uvec4", "bool": "bvec4", "double": "dvec4"}
_IDENTIFIER = re.compile(r"[A-Za-z]\w*", re.ASCII)


class UniformType(NamedTuple):
    name: str
    is_float: bool
    length: int | None = None


# The same as a plain tuple, which is quicker to make.
UniformFields: TypeAlias = tuple[str, bool, int | None]


class Shader(NamedTuple):
    """GLSL as a driver takes it. The `samplers` are in the order of their texture units."""

    source: str
    samplers: tuple[str, ...]
    is_compute: bool


class Blueprint(NamedTuple):
    """All that a shader's source depends on. Rendering sees nothing else, so it is a safe key."""

    shader: str
    entry: Entry
    compute: bool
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
    element = element_type(encoding.dtype)
    # Without double support a float64 can still be moved, as two words.
    scalar = "uvec2" if encoding.dtype == FLOAT64 and not doubles else glsl_type(encoding.dtype)
    return encoding._asdict() | {
        "name": name,
        "dtype": element.name,
        "kind": element.kind,
        "bits": element.bits,
        "type": scalar,
        "type4": _VECTORS.get(scalar),
        "native": bool(encoding.format and encoding.format.code[0] == "f"),
    }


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


_environment = jinja2.Environment(
    loader=jinja2.FunctionLoader(read_shader),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
    # Folding a template's constants takes longer than all its renderings.
    optimized=False,
)


@functools.lru_cache(maxsize=4096)
def render(blueprint: Blueprint) -> Shader:
    uniforms = [UniformType(*fields) for fields in blueprint.uniforms]
    for name in (*dict(blueprint.readers), *(uniform.name for uniform in uniforms)):
        if not _IDENTIFIER.fullmatch(name):
            raise InvalidArgumentError(f"{name!r} cannot name a shader's input or uniform")
    inputs = {
        name: reader._asdict()
        | _describe(name, reader.encoding, blueprint.doubles)
        | {"rank": len(reader.runs)}
        for name, reader in blueprint.readers
    }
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
    }
    try:
        is_text = "(" in blueprint.shader
        load = _environment.from_string if is_text else _environment.get_template
        body = load(blueprint.shader).render(
            scope | {k: _sealed(v) for k, v in blueprint.constants}
        )
    except (jinja2.TemplateError, OSError) as error:
        raise InvalidArgumentError(f"cannot render shader {blueprint.shader!r}: {error}") from error
    source = _environment.get_template("stage/program").render(
        scope,
        body=body,
        uniforms=uniforms,
        entry=blueprint.entry,
        writes_part=blueprint.writes_part,
        other_outputs=[_describe(*each, blueprint.doubles) for each in blueprint.other_outputs],
        invocations=INVOCATIONS_PER_GROUP,
    )
    source = link(source) + "\n" + source
    header = f"#version {430 if blueprint.compute else 330} core\n"
    if blueprint.doubles and not blueprint.compute and "double" in source:
        header += "#extension GL_ARB_gpu_shader_fp64 : enable\n"
    samplers = tuple(f"{name}_texture" for name, x in inputs.items() if x["format"])
    return Shader(header + source, samplers, blueprint.compute)
