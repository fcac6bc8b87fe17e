"""Running a node on the CPU: in onnx's reference evaluator, unless `ml` has the operator."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import onnx

from webgl_engine.errors import InvalidArgumentError, LimitError, UnsupportedError
from webgl_engine.graph.evaluate import ml
from webgl_engine.graph.evaluate.reference_guards import GUARDS
from webgl_engine.graph.exporting import node_proto
from webgl_engine.graph.ir import Node

# The evaluator lacks the earlier versions of these, which compute the same.
_FIRST_EVALUATED = {"DequantizeLinear": 19}


def reference_function(node: Node) -> Callable[..., list[Any]]:
    """A function from the node's inputs to its outputs, with None for each omitted one.

    A node with subgraphs takes their captures after its inputs, in the order of `Node.reads`.
    """
    captures = [name for graph in node.subgraphs() for name in graph.captures()]
    names = [*node.inputs, *captures]
    results = [name for name in node.outputs if name]
    # The evaluator is built late, and the passes may have changed the node by then.
    opset = max(node.opset, _FIRST_EVALUATED.get(node.op_type, 0))
    node = replace(node, inputs=list(node.inputs), outputs=list(node.outputs), opset=opset)

    own = ml.find_operator(node)

    @cache
    def evaluator() -> Any:
        if own is not None:
            return own(**node.attributes)
        # The import alone takes a good part of a second.
        from onnx.reference import ReferenceEvaluator

        nested = [n for g in node.subgraphs() for part in g.walk() for n in part.nodes]
        opsets = {item.domain: item.opset for item in (*nested, node)}
        function = onnx.helper.make_function(
            "",
            "node",
            [name for name in dict.fromkeys(names) if name],
            results,
            [node_proto(node)],
            [onnx.helper.make_opsetid(*item) for item in opsets.items()],
        )
        return ReferenceEvaluator(function)

    def run(*values: Any) -> list[Any]:
        try:
            with np.errstate(all="ignore"):
                if own is not None:
                    return list(evaluator()(*values))
                if not node.domain and node.op_type in GUARDS:
                    values = GUARDS[node.op_type](node, *values) or values
                feeds = dict.fromkeys(names) | dict(zip(names, values, strict=False))
                computed = dict(zip(results, evaluator().run(None, feeds, {}), strict=True))
        except (NotImplementedError, ImportError) as error:
            raise UnsupportedError(f"{node.label} cannot run on the CPU either: {error}") from error
        except MemoryError as error:
            raise LimitError(f"{node.label} needs more memory than there is: {error}") from error
        except Exception as error:  # The evaluator raises whatever numpy does, and asserts.
            raise InvalidArgumentError(f"{node.label} failed: {error}") from error
        return [computed.get(name) for name in node.outputs]

    return run
