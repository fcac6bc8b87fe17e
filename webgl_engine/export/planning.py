"""Recording a whole model as one plan for WebGL 2, with no device."""

import contextlib
from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn, cast

import onnx

from webgl_engine.codegen.layouts import UNPACKED
from webgl_engine.errors import EngineError, UnsupportedError
from webgl_engine.export.trimming import fix_shapes, keep_outputs
from webgl_engine.graph.ir import Graph, Node
from webgl_engine.graph.load.model import load_model
from webgl_engine.graph.load.source import ModelSource
from webgl_engine.graph.passes.optimize import optimize
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.ops.registry import Value
from webgl_engine.plans.capabilities import Capabilities
from webgl_engine.runtime.placement import ShaderSupport
from webgl_engine.runtime.runner import GraphRunner
from webgl_engine.tensors.dtypes import TEXTURE_TYPES, DType, Shape
from webgl_engine.textures.handler import InferenceHandler
from webgl_engine.textures.tape import NeedsResults, Tape
from webgl_engine.textures.tensor import Storage, View

# What nearly every device with WebGL 2 has. It needs no extension.
WEBGL = Capabilities(
    stage="fragment",
    # A page may get llvmpipe, with its slow compiler and its cap on loops.
    is_software=True,
    loop_limit=65_535,
    float_readback=False,
    float_targets=False,
    doubles=False,
    es=True,
    max_texture_size=4096,
    max_buffer_texels=0,
    shared_memory_bytes=0,
    max_invocations=0,
    processors=1,
)

_ON_THE_CPU = "no shader runs {}"
_DEPENDS_ON_DATA = "a size or a branch depends on computed or fed values in {}"
# These would be named, had the nodes before them given values of the right shapes.
_SELECTING = ("Compress", "NonMaxSuppression", "NonZero", "Unique")


class Recorded(NamedTuple):
    """Inputs and outputs lie unpacked, from the start of their textures."""

    tape: Tape
    inputs: dict[str, View]
    outputs: dict[str, View]


def record(
    source: ModelSource,
    shapes: Mapping[str, Sequence[int]],
    axes: Mapping[str, int],
    only: Sequence[str] = (),
    *,
    half: bool = False,
) -> Recorded:
    def trim(graph: onnx.GraphProto) -> None:
        if only:
            keep_outputs(graph, only)
        fix_shapes(graph, shapes, axes)

    model = load_model(source, edit=trim)
    graph, tape = model.graph, Tape(WEBGL)
    ctx = OpContext(InferenceHandler(WEBGL), half=half, half_tables=half)
    optimize(graph, ShaderSupport(WEBGL.doubles), half=half)
    with ctx.handler.recording(tape):
        inputs = {
            x.name: _placeholder(ctx, x.name, x.dtype, cast(Shape, x.shape)) for x in model.inputs
        }
        outputs = zip(model.outputs, _run(ctx, graph, dict(inputs)), strict=True)
        ctx.handler.label = "outputs"
        return Recorded(tape, inputs, {x.name: _unpacked(ctx, x.name, y) for x, y in outputs})


def _placeholder(ctx: OpContext, name: str, dtype: DType | None, shape: Shape) -> View:
    """A tensor that is on the GPU when the plan runs, so that shaders check its indices."""
    if dtype is None or dtype not in TEXTURE_TYPES:
        raise UnsupportedError(f"{name!r} holds {dtype} values, which a texture cannot")
    home = ctx.handler.new_data(dtype, tuple(shape), UNPACKED)
    return Storage(dtype, home.shape, home=home, name=name).view()


def _unpacked(ctx: OpContext, name: str, value: Value) -> View:
    if not isinstance(value, View) or value.dtype not in TEXTURE_TYPES:
        raise UnsupportedError(
            f"the output {name!r} is no tensor of numbers: pick others with --only NAME"
        )
    home = value.storage.home
    is_ready = home and home.spec.format.channels == 4 and home.starts_with(value.desc)
    return value if is_ready else ctx.copy(value)


def _refuse(node: Node, reason: UnsupportedError) -> NoReturn:
    raise reason


def _run(ctx: OpContext, graph: Graph, values: dict[str, Value]) -> list[Value]:
    """After a node that cannot be exported, go on with stand-ins, to find the others."""
    # As a subgraph, since nothing may be worked out on the host before a run.
    runner = GraphRunner(graph, ctx, _refuse, ChainMap())
    obstacles: dict[Node, str] = {}
    for instruction in runner.instructions:
        node = instruction.node
        try:
            if values.keys() >= set(instruction.reads):
                instruction.run(values)
                continue
        except NeedsResults:
            obstacles[node] = _DEPENDS_ON_DATA
        except UnsupportedError:
            obstacles[node] = _ON_THE_CPU
        except EngineError:
            if not obstacles:
                raise
        if not ShaderSupport(WEBGL.doubles).has_shader(node, graph):
            obstacles[node] = _ON_THE_CPU
        elif node.op_type in _SELECTING:
            obstacles[node] = _DEPENDS_ON_DATA
        for name in node.outputs:
            shape = tuple(size or 1 for size in graph.shapes.get(name, (1,)))
            with contextlib.suppress(EngineError):
                values[name] = _placeholder(ctx, name, graph.dtypes.get(name), shape)
    if obstacles:
        raise UnsupportedError(_complaint(graph, obstacles))
    return runner.outputs_among(values)


def _complaint(graph: Graph, obstacles: dict[Node, str]) -> str:
    reasons = [
        reason.format(", ".join(node.label for node in obstacles if obstacles[node] == reason))
        for reason in dict.fromkeys(obstacles.values())
    ]
    first = next(iter(obstacles))
    computed = {name for node in graph.nodes for name in node.outputs}
    cut = " ".join(f"--only {name!r}" for name in dict.fromkeys(first.reads()) if name in computed)
    advice = f"cut the model before {first.label} with {cut}, and do the rest in JavaScript"
    if not cut:
        advice = f"leave {first.label} to JavaScript, or make what it reads constant"
    return f"the model cannot be exported: {'; '.join(reasons)}. Advice: {advice}"
