import numpy as np
import onnx
import pytest
from support import check, make_model, node, normal

import webgl_engine as we


def test_editing_a_sequence_at_fed_positions(device):
    nodes = [
        node("SplitToSequence", "x", "rows", axis=1, keepdims=0),
        node("Neg", "row", "negated"),
        node("SequenceInsert", "rows negated position", "longer"),
        node("SequenceErase", "longer", "shorter"),
        node("SequenceAt", "longer position", "item"),
        node("SequenceLength", "longer", "length"),
        node("ConcatFromSequence", "longer", "joined", axis=-1, new_axis=1),
    ]
    feeds = [
        {"x": normal(3, 5, seed=seed), "row": normal(3), "position": np.array(position)}
        for seed, position in enumerate([0, -2, 5, 0])
    ]
    check(device, nodes, feeds, outputs="shorter item length joined")


@pytest.mark.parametrize("split", [2, 9, [1, 0, 4]])
def test_split_to_sequence(split, device):
    split_node = node("SplitToSequence", "x split", axis=-1)
    check(device, split_node, {"x": normal(3, 5)}, {"split": np.array(split)})


def test_a_position_outside_the_sequence_is_an_error(compute_device):
    nodes = [node("SequenceConstruct", "x x", "both"), node("SequenceAt", "both position")]
    feed = {"x": normal(3), "position": np.array(2)}
    session = we.InferenceSession(make_model(nodes, feed), device=compute_device)
    with session, pytest.raises(we.EngineError, match="position 2 is outside a sequence of 2"):
        session.run(None, feed)


def test_sequence_map_with_a_captured_value(device):
    item, scaled = (
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in ("item", "scaled")
    )
    body = onnx.helper.make_graph([node("Mul", "item gain", "scaled")], "body", [item], [scaled])
    nodes = [node("SplitToSequence", "x", "rows"), node("SequenceMap", "rows", body=body)]
    check(device, nodes, [{"x": normal(rows, 5), "gain": normal(5)} for rows in (3, 40)])


def test_an_empty_optional_stays_empty_through_identity(compute_device):
    kind = onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, None)
    nodes = [node("Optional", "", "empty", type=kind), node("Identity", "empty")]
    model = make_model(nodes, {}, outputs="empty y")
    with we.InferenceSession(model, device=compute_device) as session:
        assert [value is None for value in session.run(None, {})] == [True, True]
