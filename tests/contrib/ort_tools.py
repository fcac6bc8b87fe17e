"""onnxruntime's optimisers and quantisers, each as a function from a model to a model."""

import subprocess
import tempfile

import onnx
import onnxruntime
import platformdirs
from compat.environments import interpreters
from filelock import FileLock

CACHE = platformdirs.user_cache_path("webgl-engine-tests")


def _through_files(model, tool):
    with tempfile.TemporaryDirectory() as folder:
        before, after = f"{folder}/before.onnx", f"{folder}/after.onnx"
        onnx.save(model, before)
        tool(before, after)
        return onnx.load(after)


def optimised(model, level="EXTENDED"):
    """As `SessionOptions.optimized_model_filepath` saves it."""

    def save(before, after):
        options = onnxruntime.SessionOptions()
        levels = onnxruntime.GraphOptimizationLevel
        options.graph_optimization_level = getattr(levels, f"ORT_ENABLE_{level}")
        options.optimized_model_filepath = after
        options.log_severity_level = 3
        onnxruntime.InferenceSession(before, options, providers=["CPUExecutionProvider"])

    return _through_files(model, save)


def transformer_optimised(model, *arguments):
    """After `python -m onnxruntime.transformers.optimizer` with these arguments."""

    def save(before, after):
        tool = [interpreters()[0], "-m", "onnxruntime.transformers.optimizer"]
        subprocess.run([*tool, "--input", before, "--output", after, *arguments], check=True)

    return _through_files(model, save)


def exported(repository, task):
    """The folder into which `optimum-cli export onnx` has written a model of the hub."""
    folder = CACHE / f"{repository.replace('/', '--')}--{task}"
    tool = [interpreters()[0], "-m", "optimum.commands.optimum_cli", "export", "onnx"]
    _once(folder, [*tool, "--model", repository, "--task", task, folder])
    return folder


def _once(folder, command):
    """Fill a folder of the cache, unless an earlier run or another worker has."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if not (folder / "complete").exists():
            subprocess.run(command, check=True)
            (folder / "complete").touch()


def quantized(model, form, feeds=(), **options):
    """`form` is "dynamic", or "QDQ" or "QOperator", which calibrate on the feeds."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(feeds)

        def get_next(self):
            return next(self.remaining, None)

    for key in options.keys() & {"weight_type", "activation_type"}:
        options[key] = quantization.QuantType[options[key]]

    def save(before, after):
        if form == "dynamic":
            return quantization.quantize_dynamic(before, after, **options)
        layout = quantization.QuantFormat[form]
        return quantization.quantize_static(before, after, Reader(), layout, **options)

    return _through_files(model, save)


def operators_of(model):
    """Those of the main graph that its opsets do not define."""
    opset = max(entry.version for entry in model.opset_import if not entry.domain)
    return {n.op_type for n in model.graph.node if n.domain or not onnx.defs.has(n.op_type, opset)}
