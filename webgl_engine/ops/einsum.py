"""Einsum, as views, sums and matrix products."""

from collections.abc import Collection, Sequence
from math import prod
from typing import NamedTuple

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.equations import Label, parse_equation
from webgl_engine.kernels.elementwise import apply
from webgl_engine.kernels.matmul import matmul
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.reduction import reduce
from webgl_engine.ops.registry import operator
from webgl_engine.tensors.desc import TensorDesc
from webgl_engine.tensors.dtypes import NUMBERS
from webgl_engine.textures.tensor import View


class _Term(NamedTuple):
    """A tensor with a label of its own for each axis."""

    tensor: View
    labels: list[Label]

    def ordered(self, labels: Sequence[Label]) -> View:
        return self.tensor.transpose([self.labels.index(label) for label in labels])


@operator("Einsum", types=NUMBERS)
def einsum(ctx: OpContext, *operands: View, equation: str) -> View:
    subscripts, result = parse_equation(equation, [operand.rank for operand in operands])
    sizes: dict[Label, int] = {}
    for operand, labels in zip(operands, subscripts, strict=True):
        for label, size in zip(labels, operand.shape, strict=True):
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise InvalidArgumentError(f"axis {label} has sizes {sizes[label]} and {size}")
    terms = [_term(x, labels, sizes) for x, labels in zip(operands, subscripts, strict=True)]

    def needed(others: Sequence[_Term]) -> set[Label]:
        return {*result, *(label for other in others for label in other.labels)}

    def product_size(index: int) -> int:
        kept = needed(terms[:index] + terms[index + 1 :]) & {*total.labels, *terms[index].labels}
        return prod(sizes[label] for label in kept)

    total = terms.pop(0)
    while terms:
        partner = terms.pop(min(range(len(terms)), key=product_size))
        total = _contract(ctx, total, partner, needed(terms), sizes)
    return _summed(ctx, total, result).ordered(result)


def _term(x: View, labels: Sequence[Label], sizes: dict[Label, int]) -> _Term:
    """A repeated label is a diagonal, whose stride is the sum. A broadcast axis is left out."""
    strides: dict[Label, int] = {}
    for label, size, stride in zip(labels, x.shape, x.desc.strides, strict=True):
        if size == sizes[label]:
            strides[label] = strides.get(label, 0) + stride
        elif labels.count(label) > 1 and size != max(
            n for other, n in zip(labels, x.shape, strict=True) if other == label
        ):
            raise InvalidArgumentError(f"{list(x.shape)} has no diagonal along {label}")
    shape = [sizes[label] for label in strides]
    return _Term(x.view(TensorDesc(x.dtype, shape, [*strides.values()], x.desc.offset)), [*strides])


def _summed(ctx: OpContext, term: _Term, kept: Collection[Label]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in kept]
    if not axes:
        return term
    labels = [label for label in term.labels if label in kept]
    return _Term(reduce(ctx, term.tensor, "sum", axes, False), labels)


def _contract(
    ctx: OpContext, a: _Term, b: _Term, kept: set[Label], sizes: dict[Label, int]
) -> _Term:
    a, b = _summed(ctx, a, kept.union(b.labels)), _summed(ctx, b, kept.union(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    inner = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]

    def matrices(term: _Term, first: list[Label], second: list[Label]) -> View:
        groups = [*([label] for label in batch), first, second]
        shape = [prod(sizes[label] for label in group) for group in groups]
        return ctx.reshape(term.ordered(batch + first + second), shape)

    left, right = matrices(a, rows, inner), matrices(b, inner, columns)
    product = matmul(ctx, left, right) if inner else apply(ctx, "Mul", left, right)
    labels = batch + rows + columns
    return _Term(ctx.reshape(product, [sizes[label] for label in labels]), labels)
