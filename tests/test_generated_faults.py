"""The smallest case of each kind of fault that generated graphs have found."""

import numpy as np
from support import check, node


def test_a_small_constant_node_that_the_reference_evaluator_lacks(device):
    weights = {"q": np.int8([1, -2]), "scale": np.float32(0.5), "zero": np.int8(3)}
    nodes = [node("DequantizeLinear", "q scale zero", "w"), node("Add", "x w")]
    check(device, nodes, {"x": np.float32([1, 2])}, weights, opset=13)
