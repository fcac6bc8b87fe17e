"""Show a model's inputs and outputs and where its nodes run; compare it with onnxruntime.

A node runs on the "gpu" (a shader or a view), on the "host" (shape arithmetic and control flow) or
on the "cpu" (the slow fallback). Nodes are those left after folding and fusing. For --compare,
inputs that are not given are made up.

examples:
  webgl-engine check model.onnx --nodes
  webgl-engine check model.onnx --compare photo.jpg"""

import argparse
from collections import Counter
from collections.abc import Iterator
from typing import Any

from webgl_engine.api.node_arg import NodeArg
from webgl_engine.cli import common, inputs
from webgl_engine.cli.comparison import compare

_TOLERANCES = {"float32": 1e-4, "float16": 1e-2}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model_arguments(parser)
    inputs.add_arguments(parser)
    parser.add_argument("--nodes", action="store_true", help="list every node, not just counts")
    parser.add_argument(
        "--compare",
        action="store_true",
        help="run onnxruntime too and name the first node that diverges; giving inputs implies it",
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        help="for the norm of the difference over that of the result "
        "(default: 1e-4, or 1e-2 in float16)",
    )


def main(args: argparse.Namespace) -> int:
    if args.tolerance is None:
        args.tolerance = _TOLERANCES[args.precision]
    with common.open_device(args) as device:
        session = common.open_session(args.model, device, args)
        data: dict[str, Any] = {
            "renderer": device.renderer,
            "inputs": list(map(_describe, session.get_inputs())),
            "outputs": list(map(_describe, session.get_outputs())),
            "nodes": [item._asdict() for item in session.placement()],
        }
        if args.compare or args.inputs:
            data["comparison"] = compare(session, inputs.Feeds(session, args).completed(), args)
    common.report(args, data, _lines(data, args.nodes))
    differs = "comparison" in data and not data["comparison"]["matches"]
    return common.Exit.RESULTS_DIFFER if differs else common.Exit.SUCCESS


def _describe(info: NodeArg) -> dict[str, Any]:
    return {"name": info.name, "type": info.type, "shape": info.shape}


def _lines(data: dict[str, Any], every_node: bool) -> Iterator[str]:
    for side in ("inputs", "outputs"):
        yield f"{side.capitalize()}:"
        yield from common.table(
            (item["name"], item["type"], common.spell_shape(item["shape"])) for item in data[side]
        )
    yield f"Nodes, on {data['renderer']}:"
    if every_node:
        yield from common.table((node["place"], node["node"]) for node in data["nodes"])
    else:
        yield from common.table(_counts(data["nodes"]))
    if "comparison" in data:
        yield from _comparison_lines(data["comparison"])


def _counts(nodes: list[dict[str, str]]) -> Iterator[tuple[str, int, str]]:
    for place in ("gpu", "host", "cpu"):
        here = [node for node in nodes if node["place"] == place]
        kinds = Counter(node["op_type"] for node in here).most_common()
        # Those that fall back are the ones to look into, so they are named.
        names = [node["node"] for node in here]
        details = names if place == "cpu" else [f"{kind} {count}" for kind, count in kinds]
        yield place, len(here), ", ".join(details)


def _comparison_lines(comparison: dict[str, Any]) -> Iterator[str]:
    shapes = ", ".join(f"{name} {shape}" for name, shape in comparison["inputs"].items())
    yield f"Error against onnxruntime, with {shapes or 'no inputs'}:"
    yield from common.table((name, f"{error:.2g}") for name, error in comparison["errors"].items())
    first = comparison["first_divergence"]
    if comparison["matches"]:
        yield f"The outputs match within {comparison['tolerance']:g}."
    elif first:
        yield f"The first node to diverge is {first['node']}, by {first['error']:.2g}."
    else:
        yield "The outputs differ, but not once every node's result is kept: suspect a fusion."
