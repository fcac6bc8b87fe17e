"""Putting nodes in an order in which they can run."""

from webgl_engine.errors import ModelError
from webgl_engine.graph.ir import Graph, Node


def sort_nodes(graph: Graph) -> None:
    """Move each node's producers before it. A sorted graph keeps its order."""
    producers = {name: node for node in graph.nodes for name in node.outputs}
    placed: dict[Node, None] = {}
    entered: set[Node] = set()
    for root in graph.nodes:
        path = [(root, iter(root.reads()))]
        entered.add(root)
        while path:
            node, reads = path[-1]
            for name in reads:
                producer = producers.get(name)
                if producer is None or producer in placed:
                    continue
                if producer in entered:
                    raise ModelError(f"the graph has a cycle through {producer.label}")
                entered.add(producer)
                path.append((producer, iter(producer.reads())))
                break
            else:
                placed[node] = None
                path.pop()
    graph.nodes = list(placed)
