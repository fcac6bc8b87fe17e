"""Removing what computes nothing: Identity nodes, and values that nobody reads."""

from webgl_engine.graph.ir import Graph
from webgl_engine.graph.names import rename_reads


def remove_identities(graph: Graph) -> None:
    """One stays only where a graph output repeats an input, a constant or another output."""
    outputs = set(graph.outputs)
    renamable: set[str] = set()
    sources: dict[str, str] = {}
    promoted: dict[str, str] = {}
    kept = []
    for node in graph.nodes:
        if node.op_type == "Identity" and not node.domain:
            source, result = sources.get(node.inputs[0], node.inputs[0]), node.outputs[0]
            if result not in outputs:
                sources[result] = source
                continue
            if source in renamable and source not in outputs and source not in promoted:
                promoted[source] = result
                continue
        renamable.update(node.outputs)
        kept.append(node)
    if len(kept) == len(graph.nodes):
        return
    renamed = {name: promoted.get(source, source) for name, source in sources.items() if name}
    renamed |= promoted
    for node in kept:
        rename_reads(node, renamed)
        node.outputs = [promoted.get(name, name) for name in node.outputs]
    graph.nodes = kept


def remove_unused(graph: Graph) -> None:
    needed = set(graph.outputs)
    kept = []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update(node.reads())
            kept.append(node)
    graph.nodes = kept[::-1]
    for name in graph.constants.keys() - needed:
        del graph.constants[name]
