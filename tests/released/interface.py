"""The public names with their parameters.

Run it at a release to write that release's list, and strike out what its manual does not describe.
"""

import dataclasses
import enum
import inspect
import json
import sys

import webgl_engine as we
from webgl_engine import backend, errors


def parameters(function):
    """Each as [name, kind, default]. Annotations are no part of the promise."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
    ]


def members(name, item):
    """A class's methods and fields. What Python's own classes bring along is left out."""
    is_enum = isinstance(item, enum.EnumMeta)
    yield name, parameters(item) if _has_own_parameters(item) and not is_enum else None
    if not inspect.isclass(item):
        return
    builtin = {key for base in (tuple, int, Exception, enum.IntEnum) for key in dir(base)}
    fields = [f.name for f in dataclasses.fields(item)] if dataclasses.is_dataclass(item) else []
    for key in sorted({*dir(item), *fields}):
        if key in ("__array__", "__contains__", "__enter__") or (
            key[0] != "_" and key not in builtin
        ):
            member = getattr(item, key, None)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            yield f"{name}.{key}", parameters(member) if is_method else None


def _has_own_parameters(item):
    return callable(item) and not (inspect.isclass(item) and issubclass(item, Exception))


def interface():
    roots = {f"webgl_engine.{name}": getattr(we, name) for name in we.__all__}
    roots |= {f"errors.{k}": v for k, v in vars(errors).items() if inspect.isclass(v)}
    names = "Backend PreparedModel is_compatible prepare run_model run_node supports_device"
    roots |= {f"backend.{name}": getattr(backend, name) for name in names.split()}
    roots["compat.install"] = we.compat.install
    we.compat.install()
    for name, item in vars(sys.modules["onnxruntime.capi._pybind_state"]).items():
        if name[0] != "_" and name not in we.__all__:
            roots[f"onnxruntime.{name}"] = item

    model = _model()
    with we.InferenceSession(model) as session:
        profile = session.profile({"x": [1.0]})
        results = {
            "stats()": session.device.stats(),
            "profile()": profile,
            "profile().kernels[0]": profile.kernels[0],
            "placement()[0]": session.placement()[0],
        }
    found = dict(pair for root in roots.items() for pair in members(*root))
    for name, result in results.items():
        found |= {k: v for k, v in members(name, type(result)) if k != name}
    return found


def _model():
    import onnx.parser

    header = '<ir_version: 10, opset_import: ["": 21]>'
    return onnx.parser.parse_model(header + "g (float[1] x) => (float[1] y) {y = Neg(x)}")


if __name__ == "__main__":
    lines = (f" {json.dumps(name)}: {json.dumps(value)}" for name, value in interface().items())
    print("{\n" + ",\n".join(lines) + "\n}")
