"""Attention within the windows of an image, where each window has a mask of its own.

Such a model splits its scores' first axis into images and windows, adds the mask, and merges the
two again. With the operands split instead, the scores need not be stored.
"""

from dataclasses import replace

from webgl_engine.graph.ir import Node
from webgl_engine.graph.passes.attention_scores import Scores
from webgl_engine.graph.passes.editor import Editor


def in_windows(editor: Editor, attention: Node, scores: Scores, merge: Node) -> list[Node]:
    """The nodes that run the fused `attention` that way; none unless the shapes are seen to fit."""
    split, shapes = scores.split, editor.graph.shapes
    assert split is not None
    operands, result = attention.inputs[:3], attention.outputs[0]
    flat = shapes.get(split.inputs[0], ())
    if not (
        len(flat) > 2
        and all(flat[1:])
        and all(shapes.get(x, ())[2:] == flat[1:] for x in (split.outputs[0], merge.inputs[0]))
        and shapes.get(merge.outputs[0], ())[1:] == flat[1:]
        and all(shapes.get(x, ())[:-2] == flat[:-2] and all(shapes[x][1:]) for x in operands)
        and all(_is_alike_for_all(shapes.get(x), len(flat)) for x in scores.early_masks)
    ):
        return []

    dtype, target = editor.graph.dtypes[operands[0]], split.inputs[1]
    integer, counts = editor.graph.dtypes[target], shapes[split.outputs[0]][:2]
    leading = editor.new_value(target, integer, (2,))
    bounds = [editor.new_integers(target, [place]) for place in (0, 2)]
    nodes, inputs = [Node("Slice", [target, *bounds], [leading], opset=editor.OPSET)], []
    for name in operands:
        inner = shapes[name][1:]
        shape = editor.new_value(target, integer, (2 + len(inner),))
        parts = [leading, editor.new_integers(target, inner)]
        inputs.append(editor.new_value(name, dtype, (*counts, *inner)))
        nodes.append(Node("Concat", parts, [shape], {"axis": 0}, opset=editor.OPSET))
        nodes.append(replace(split, inputs=[name, shape], outputs=inputs[-1:]))
    inner = *flat[1:-1], shapes[operands[2]][-1]
    apart = editor.new_value(result, dtype, (*shapes[merge.inputs[0]][:2], *inner))
    merged = [apart, editor.new_integers(target, [-1, *inner])]
    return [
        *nodes,
        replace(attention, inputs=[*inputs, *attention.inputs[3:]], outputs=[apart]),
        replace(merge, inputs=merged, outputs=[result], attributes={}),
    ]


def _is_alike_for_all(shape: tuple[int | None, ...] | None, rank: int) -> bool:
    """Whether a value of this shape is broadcast along the first of so many axes."""
    return shape is not None and (len(shape) < rank or (len(shape) == rank and shape[0] == 1))
