"""Feeds that resemble one that has passed are still checked."""

import numpy as np
import pytest
from support import assert_same, make_model, node, normal

import webgl_engine as we
from webgl_engine.errors import InvalidArgumentError, LimitError
from webgl_engine.tensors import desc


def model_of_widths(**widths):
    model = make_model(
        node("Concat", " ".join(widths), axis=1), dict.fromkeys(widths, normal(1, 1))
    )
    for info, width in zip(model.graph.input, widths.values(), strict=True):
        info.type.tensor_type.shape.dim[1].dim_value = width
    return model


def test_one_tensor_must_fit_each_input_that_it_is_fed_to(device):
    x = we.Tensor(normal(2, 3)).to(device)
    with we.InferenceSession(model_of_widths(a=3, b=3, c=4), device=device) as session:
        with pytest.raises(InvalidArgumentError, match=r"'c' expects shape .*got shape \[2, 3\]"):
            session.run(None, {"a": x, "b": x, "c": x})
        with pytest.raises(InvalidArgumentError, match=r"'b' expects shape .*got shape \[3, 2\]"):
            session.run(None, {"a": x, "b": x.transpose(), "c": normal(2, 4)})


def test_an_array_of_a_new_shape_is_checked_like_the_first(device, monkeypatch):
    with we.InferenceSession(model_of_widths(a=3), device=device) as session:
        for x in (normal(2, 3), normal(5, 3), normal(0, 3)):
            assert_same(session.run(None, {"a": x}), [x], 0, 0)
            for wrong in (normal(2, 4), normal(3), normal(2, 3, 1)):
                with pytest.raises(InvalidArgumentError, match="'a' expects shape"):
                    session.run(None, {"a": wrong})
        monkeypatch.setattr(desc, "MAX_ELEMENTS", 20)
        with pytest.raises(LimitError, match=r"'a' expects tensor\(float\).*past the limit"):
            session.run(None, {"a": np.zeros((7, 3), np.float32)})
