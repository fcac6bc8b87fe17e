import numpy as np
import onnx
import pytest
from graph_interpreter import Shaders, census, check_claims, optimized
from huggingface_hub import hf_hub_download
from onnx.backend.test.loader import load_model_tests

from webgl_engine.graph.load.model import load_model
from webgl_engine.graph.passes.optimize import optimize

pytestmark = pytest.mark.slow


def test_minilm_comes_to_seven_kernels_a_layer():
    ids = np.array([[101, 2023, 2003, 102, 0], [101, 1037, 2936, 2028, 102]])
    feed = {"input_ids": ids, "attention_mask": np.sign(ids), "token_type_ids": 0 * ids}
    found = census(optimized(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), feed))
    assert (found["MatMul"], found["Attention"], found["LayerNormalization"]) == (24, 6, 13)
    views = sum(found[op_type] for op_type in ("Split", "Reshape", "Transpose"))
    assert found.total() - views <= 6 * 7 + 12


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("hide_sizes", [False, True])
def test_inferred_shapes_hold_for_every_onnx_node_test(hide_sizes):
    for case in load_model_tests(kind="node"):
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        inputs, outputs = case.data_sets[0]
        for value, array in zip(model.graph.input, map(as_array, inputs), strict=False):
            if isinstance(array, np.ndarray) and array.dtype == np.int64 and array.ndim < 2:
                model.graph.initializer.append(onnx.numpy_helper.from_array(array, value.name))
            elif hide_sizes:
                for dim in value.type.tensor_type.shape.dim:
                    dim.dim_param = "n"
        graph = load_model(model).graph
        optimize(graph, Shaders())
        for name, expected in zip(graph.outputs, outputs, strict=True):
            try:
                check_claims(graph, name, as_array(expected))
            except AssertionError as error:
                raise AssertionError(case.name) from error
