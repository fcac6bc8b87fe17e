"""Rewrite the tables at the end of docs/operators.md from the code."""

from collections import defaultdict
from pathlib import Path

import onnx

from webgl_engine.graph.contrib.refusals import NCHWC, REFUSED, TIED_TO_A_CPU
from webgl_engine.graph.contrib.registry import MICROSOFT, REWRITES
from webgl_engine.ops.registry import OPERATORS, Operator
from webgl_engine.tensors.dtypes import BOOL, FLOAT64, FLOATS, INTEGERS, TEXTURE_TYPES, element_type

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
MARKER = "<!-- scripts/operator_table.py writes everything below. -->\n"
FAMILIES = {"floats": FLOATS, "float64": {FLOAT64}, "integers": INTEGERS, "bool": {BOOL}}


def describe_types(operator: Operator) -> str:
    if operator.any_type:
        return "all, strings too"
    if operator.types is None or operator.types == TEXTURE_TYPES:
        return "all"
    whole = {name: types for name, types in FAMILIES.items() if types <= operator.types}
    others = operator.types.difference(*whole.values())
    return ", ".join([*whole, *sorted(element_type(dtype).name for dtype in others)])


def route(schema: onnx.defs.OpSchema) -> tuple[str, str]:
    """How the operator's newest version runs, and for which types."""
    has_body = schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]
    if versions := OPERATORS.get((schema.domain, schema.name)):
        return "Directly", describe_types(versions[0])
    if schema.name == "Constant":
        return "Directly", "all, strings too"
    return ("Through ONNX's function body", "as its parts") if has_body else ("On the CPU", "")


def table() -> str:
    rows = defaultdict(list)
    for schema in onnx.defs.get_all_schemas():
        rows[route(schema)].append(schema.name)
    lines = ["| Runs | Types | Operators |", "| --- | --- | --- |"]
    for (how, types), names in sorted(
        rows.items(), key=lambda row: (row[0][0] == "On the CPU", row)
    ):
        lines.append(f"| {how} | {types} | {', '.join(sorted(names))} |")
    return "\n".join(lines) + "\n"


def outside_the_standard() -> str:
    lines = ["### Rewritten at load", "", "| Domain | Operators |", "| --- | --- |"]
    for domain, label in ((MICROSOFT, f"`{MICROSOFT}`"), ("", "The default one")):
        names = sorted(name for own, name in REWRITES if own == domain)
        lines.append(f"| {label} | {', '.join(names)} |")
    lines += [
        "",
        "### Refused",
        "",
        f"| Operators of `{MICROSOFT}` | Why, and what to do instead |",
    ]
    lines.append("| --- | --- |")
    lines += [f"| {', '.join(names)} | {reason} |" for reason, names in REFUSED.items()]
    lines.append(f"| All of `{NCHWC}` | {TIED_TO_A_CPU} |")
    return "\n".join(lines) + "\n"


def current_page() -> str:
    return "\n".join(
        [PAGE.read_text().partition(MARKER)[0] + MARKER, table(), outside_the_standard()]
    )


if __name__ == "__main__":
    PAGE.write_text(current_page())
