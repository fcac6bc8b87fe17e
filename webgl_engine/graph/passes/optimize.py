"""The passes, in the order in which they run."""

from functools import partial

from webgl_engine.graph.ir import Graph, Node
from webgl_engine.graph.passes.complete_phase import complete_phase
from webgl_engine.graph.passes.drop_no_ops import drop_no_op
from webgl_engine.graph.passes.editor import Editor, Rule, Support
from webgl_engine.graph.passes.expand_functions import expand_function
from webgl_engine.graph.passes.fold_constants import fold_constants
from webgl_engine.graph.passes.fold_into_conv import fold_channel_arithmetic, fold_padding
from webgl_engine.graph.passes.fuse_attention import fuse_attention
from webgl_engine.graph.passes.fuse_dynamic_products import FuseDynamicProducts
from webgl_engine.graph.passes.fuse_elementwise import fuse_elementwise
from webgl_engine.graph.passes.fuse_expanded_conv import fuse_expanded_conv
from webgl_engine.graph.passes.fuse_linear import fuse_linear, split_gemm
from webgl_engine.graph.passes.fuse_normalization import FuseNormalization, fuse_unit_length
from webgl_engine.graph.passes.keep_packed import keep_packed
from webgl_engine.graph.passes.lower_batch_norm import lower_batch_norm
from webgl_engine.graph.passes.lower_einsum import lower_einsum
from webgl_engine.graph.passes.mark_caches import mark_caches
from webgl_engine.graph.passes.mark_half_results import mark_half_results
from webgl_engine.graph.passes.merge_duplicates import MergeDuplicates
from webgl_engine.graph.passes.merge_projections import merge_projections
from webgl_engine.graph.passes.merge_views import (
    delay_expand,
    merge_transposes,
    merge_unsqueezes,
    requantize_first,
)
from webgl_engine.graph.passes.simplify_shapes import ShapeRules
from webgl_engine.graph.passes.sink_transposes import SinkTransposes
from webgl_engine.graph.passes.spell_out_quantization import (
    SpellOutQuantization,
    centre_conv_operands,
)
from webgl_engine.graph.passes.symbolic_shapes import SymbolicShapes
from webgl_engine.graph.passes.widen_halves import folds_once_widened, widen_halves
from webgl_engine.graph.pruning import remove_unused

__all__ = ["Support", "optimize"]


def optimize(graph: Graph, support: Support, *, fuse: bool = True, half: bool = False) -> None:
    """Rewrite the graph and its subgraphs in place. Without `fuse`, no nodes are merged.

    With `half`, the results that can bear it are marked to be stored in half floats.
    """
    _optimize(Editor(graph, support), fuse)
    mark_caches(graph)
    if half:
        for part in graph.walk():
            mark_half_results(part, support)
    if fuse:
        fuse_expanded_conv(graph, support)


def _optimize(editor: Editor, fuse: bool) -> None:
    _simplify(editor, fuse)
    for node in editor.graph.nodes:
        # The CPU fallback runs a node whole, and knows no fused operators.
        if node.subgraphs() and editor.has_shader(node):
            for subgraph in node.subgraphs():
                _optimize(Editor(subgraph, editor.support, editor), fuse)
    if fuse:
        editor.sweep(fold_padding, lower_batch_norm, fold_channel_arithmetic, FuseNormalization())
        editor.sweep(fuse_unit_length, fuse_attention, requantize_first)
        merge_projections(editor)
        editor.sweep(SpellOutQuantization(), centre_conv_operands, _fold_unless_widened)
    if widen_halves(editor):
        editor.sweep(fold_constants)
    if fuse:
        editor.sweep(SinkTransposes())
        fuse_elementwise(editor)
    fuse_linear(editor, neighbours=fuse)
    remove_unused(editor.graph)


def _simplify(editor: Editor, fuse: bool) -> None:
    """These rules feed one another, so they share a sweep."""
    shapes = SymbolicShapes(editor)
    sizes = ShapeRules(shapes)
    rules: list[Rule] = [shapes.observe, sizes.fold_known_sizes]
    if fuse:
        # Before folding, or each layer that shares a weight would get a transposed copy of its own.
        rules += [MergeDuplicates(), FuseDynamicProducts()]
    rules += [
        keep_packed,
        split_gemm,
        _fold_unless_widened,
        complete_phase,
        partial(expand_function, shapes=shapes, simplify=partial(_simplify_nested, fuse=fuse)),
    ]
    if fuse:
        rules += [
            drop_no_op,
            partial(lower_einsum, shapes=shapes),
            merge_transposes,
            merge_unsqueezes,
            delay_expand,
            sizes.drop_same_shape,
            sizes.skip_expand,
            sizes.unwrap_transpose,
            sizes.unwrap_softmax,
            sizes.fix_reshape_target,
            sizes.reuse_sizes,
        ]
    editor.sweep(*rules)


def _fold_unless_widened(editor: Editor, node: Node) -> list[Node] | None:
    return None if folds_once_widened(editor, node) else fold_constants(editor, node)


def _simplify_nested(editor: Editor, fuse: bool) -> None:
    _simplify(editor, fuse)
    for node in editor.graph.nodes:
        for subgraph in node.subgraphs():
            _simplify_nested(Editor(subgraph, editor.support, editor), fuse)
