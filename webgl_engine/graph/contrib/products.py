"""Convolutions and matrix products with something fused in."""

from typing import Any

from webgl_engine.errors import ModelError
from webgl_engine.graph.contrib.activations import activate, parameters_of
from webgl_engine.graph.contrib.builder import Builder, Value, one_of, plus
from webgl_engine.graph.contrib.registry import WINDOW, Floats, Ints, rewrite

_ACTIVATION = dict.fromkeys(("activation_alpha", "activation_beta", "activation_gamma"), float)
_BATCHED_RANKS = range(3, 7)


@rewrite("FusedConv", attributes={**WINDOW, "group": int})
def fused_conv(
    g: Builder,
    x: Value,
    w: Value,
    b: Value | None,
    z: Value | None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    **window: Any,
) -> Value:
    names = parameters_of(activation)
    if len(activation_params) < len(names):
        raise ModelError(f"activation_params must hold {' and '.join(names)}")
    y = plus(g.Conv(x, w, b, **window), z)
    return activate(g, y, activation, **dict(zip(names, activation_params, strict=False)))


@rewrite("FusedGemm", attributes=_ACTIVATION)
def fused_gemm(
    g: Builder,
    a: Value,
    b: Value,
    c: Value | None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    activation: str = "",
    **parameters: float,
) -> Value:
    y = g.Gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    named = {name.removeprefix("activation_"): value for name, value in parameters.items()}
    return activate(g, y, activation, **named)


@rewrite("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    g: Builder,
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    return g.MatMul(_turned(a, transA, transBatchA), _turned(b, transB, transBatchB)) * alpha


@rewrite(
    "ConvTransposeWithDynamicPads", attributes={**WINDOW, "group": int, "output_padding": Ints}
)
def conv_transpose_with_dynamic_pads(
    g: Builder, x: Value, w: Value, pads: Value, b: Value | None, **window: Any
) -> Value:
    one_of("auto_pad", window.get("auto_pad", "NOTSET"), "NOTSET")
    one_of("pads", window.get("pads"), None)
    # A transposed convolution's pads crop its result.
    spatial = g.count(pads.size(0) / 2) + 2
    return g.Pad(g.ConvTranspose(x, w, b, **window), -pads, None, spatial)


@rewrite("CDist")
def cdist(g: Builder, a: Value, b: Value, *, metric: str = "sqeuclidean") -> Value:
    one_of("metric", metric, "sqeuclidean", "euclidean")
    lengths = g.ReduceSumSquare(a, [1]) + g.ReduceSumSquare(b, [1], keepdims=0)
    # Rounding can take the distance between equal rows below zero.
    squares = g.Abs(g.Gemm(a, b, lengths, alpha=-2.0, transB=1))
    return g.Sqrt(squares) if metric == "euclidean" else squares


def _turned(x: Value, transposed: int, rows_first: int) -> Value:
    """With `rows_first`, the batch lies between the matrix's two axes. A vector has no sides."""
    if not transposed and not rows_first:
        return x
    rank = x.rank(*(() if rows_first else (1, 2)), *_BATCHED_RANKS)
    if rank == 1:
        return x
    *batch, rows, columns = (*range(1, rank - 1), 0, rank - 1) if rows_first else range(rank)
    return x.transpose(*batch, *((columns, rows) if transposed else (rows, columns)))
