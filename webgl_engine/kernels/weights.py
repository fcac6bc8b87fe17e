"""Matrices of weights, as the shaders of shaders/weights/ read them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from webgl_engine.codegen.copies import COPY_WEIGHT
from webgl_engine.codegen.layouts import Layout
from webgl_engine.codegen.program import Access, Glsl
from webgl_engine.graph.evaluate.reference import reference_function
from webgl_engine.graph.ir import Node
from webgl_engine.graph.packed import Format, levels_of
from webgl_engine.kernels.op_context import Input, OpContext
from webgl_engine.tensors.dtypes import FLOAT16, UINT8, Array, DType
from webgl_engine.tensors.gguf import FORMATS, Codebook
from webgl_engine.textures.tensor import View

_GGUF_OPSET = 29


class Weights(NamedTuple):
    """`width` columns of `depth` weights. `reader` names the shader that expands them."""

    reader: Glsl
    format: Format | None
    depth: int
    width: int
    inputs: dict[str, Input]

    @classmethod
    def dense(cls, ctx: OpContext, matrix: View) -> "Weights":
        inputs = {"b": ctx.quad_input(matrix, (1, 1), masked=False)}
        return cls(Glsl("dense"), None, matrix.shape[0], matrix.shape[1], inputs)

    @classmethod
    def stored(
        cls,
        ctx: OpContext,
        format: Format | None,
        depth: int,
        codes: View,
        scales: View | None = None,
        zeros: View | None = None,
        groups: View | None = None,
    ) -> "Weights":
        """From the parts of a `graph.packed.Matrix`, whose rows are the columns here; or floats."""
        if format is None:
            return cls.dense(ctx, codes)
        inputs: dict[str, Input] = {}
        if format.gguf:
            inputs["codes"] = codes
            if codebook := FORMATS[format.gguf].codebook:
                inputs["codebook"] = ctx.constant(_codebook(codebook))
            return cls(Glsl("gguf"), format, depth, codes.shape[0], inputs)
        for name, part in (("codes", codes), ("scales", scales), ("zeros", zeros)):
            if part is not None:
                # A texel holds four columns, as it does for floats. Scales are never rounded.
                layout = Layout.packed(1, half=part.storage.dtype == FLOAT16)
                inputs[name] = part.transpose(), Access(layout, (1, 1), quads=True, masked=False)
        if groups is not None:
            inputs["groups"] = groups
        if format.levels:
            inputs["levels"] = ctx.constant(levels_of(format.levels)), Access(Layout.unpacked(1))
        return cls(Glsl("codes"), format, depth, codes.shape[0], inputs)

    def constants(self, run: int) -> dict[str, Any]:
        """For a shader that reads `run` weights of a column at a time."""
        gguf = self.format and FORMATS.get(self.format.gguf)
        whole = self.depth % run == 0
        return {
            "reader": self.reader,
            "format": self.format,
            "block": gguf,
            "run": run,
            "whole_runs": whole,
        }

    @property
    def uniforms(self) -> dict[str, int]:
        return {"matrix_depth": self.depth, "matrix_width": self.width}


def expand_rows(ctx: OpContext, weights: Weights, dtype: DType, indices: View | None) -> View:
    """A row for each index, which holds that column of the weights; without indices, all."""
    rows = weights.width if indices is None else indices.size
    return ctx.compute(
        "weights/rows",
        weights.inputs | ({} if indices is None else {"indices": indices}),
        dtype,
        (rows, weights.depth),
        layout=Layout.packed(1),
        entry="quad",
        constants=weights.constants(4),
        uniforms=weights.uniforms,
        weight=COPY_WEIGHT * (1 + len(weights.inputs)),
    )


@functools.cache
def _codebook(book: Codebook) -> Array:
    """onnx has the tables but does not export them, so it is given a block for each entry."""
    block = FORMATS[book.format]
    blocks = np.zeros((book.entries, block.bytes), UINT8)
    blocks[:, :2] = np.ones(1, "<f2").view(UINT8)
    blocks[:, book.high_byte], blocks[:, 2] = divmod(np.arange(book.entries), 256)
    attributes = {"format": f"gguf:{book.format}", "shape": (book.entries, block.values)}
    node = Node("DequantizePacked", ["blocks"], ["codebook"], attributes, opset=_GGUF_OPSET)
    values: Array = reference_function(node)(blocks.ravel())[0]
    return np.ravel((values[:, : book.run] - book.shift) / book.unit)
