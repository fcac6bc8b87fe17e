"""Elementwise chains, written as arithmetic: `(Term(x) * Term(scale)).cast(INT8).evaluate(ctx)`."""

from typing import Any

from webgl_engine.graph.ir import Chain, Link
from webgl_engine.kernels.elementwise import Epilogue, evaluate
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.tensors.dtypes import DType, element_type
from webgl_engine.textures.tensor import View


class Term:
    """A tensor, or an operator on other terms. Nothing runs until the whole is evaluated."""

    def __init__(
        self, source: View | str, operands: tuple["Term", ...] = (), **attributes: Any
    ) -> None:
        self._source, self._operands, self._attributes = source, operands, attributes

    @classmethod
    def result(cls) -> "Term":
        """Stands for a kernel's result, in the making of its epilogue."""
        return cls("")

    def apply(self, op_type: str, *others: "Term", **attributes: Any) -> "Term":
        return Term(op_type, (self, *others), **attributes)

    def cast(self, dtype: DType, **rounding: Any) -> "Term":
        """A narrow float is rounded here, though arithmetic in a chain keeps float32's digits."""
        if isinstance(self._source, View) and self._source.dtype == dtype:
            return self
        return self.apply("Cast", to=element_type(dtype).number, **rounding)

    def __add__(self, other: "Term") -> "Term":
        return self.apply("Add", other)

    def __sub__(self, other: "Term") -> "Term":
        return self.apply("Sub", other)

    def __mul__(self, other: "Term") -> "Term":
        return self.apply("Mul", other)

    def __truediv__(self, other: "Term") -> "Term":
        return self.apply("Div", other)

    def evaluate(self, ctx: OpContext) -> View:
        """In one dispatch, or none if there is nothing to do."""
        chain, tensors = self._chain()
        return evaluate(ctx, chain, tensors) if chain.links else tensors[0]

    def epilogue(self) -> Epilogue:
        """For a term of `Term.result()`."""
        return Epilogue(*self._chain())

    def _chain(self) -> tuple[Chain, tuple[View, ...]]:
        terms = self._in_order()
        leaves = [term for term in terms if not term._operands]
        leaves.sort(key=lambda leaf: isinstance(leaf._source, View))
        steps = [term for term in terms if term._operands]
        number = (leaves + steps).index
        links = tuple(
            Link(str(s._source), tuple(map(number, s._operands)), tuple(s._attributes.items()))
            for s in steps
        )
        tensors = tuple(leaf._source for leaf in leaves if isinstance(leaf._source, View))
        return Chain(len(leaves), links), tensors

    def _in_order(self) -> list["Term"]:
        """Each term once, after its operands."""
        earlier = [term for operand in self._operands for term in operand._in_order()]
        return [*dict.fromkeys(earlier), self]
