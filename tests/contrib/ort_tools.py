"""onnxruntime's optimisers and quantisers, each as a function from a model to a model."""

import tempfile

import onnx
import onnxruntime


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


def transformer_optimised(model, model_type, heads, width, opt_level=None, **settings):
    """After `onnxruntime.transformers.optimizer`. The settings are its `FusionOptions`."""
    from onnxruntime.transformers.optimizer import FusionOptions, optimize_model

    options = FusionOptions(model_type)
    assert settings.keys() <= vars(options).keys()
    vars(options).update(settings)

    def save(before, after):
        fused = optimize_model(before, model_type, heads, width, options, opt_level)
        fused.save_model_to_file(after)

    return _through_files(model, save)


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
