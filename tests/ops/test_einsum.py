import numpy as np
import pytest
from support import check, make_model, node, normal

import webgl_engine as we

CASES = {
    "ij,jk": [(3, 5), (5, 7)],
    "Ba, aA": [(3, 5), (5, 2)],
    "bhqd,bhkd->bqhk": [(2, 3, 5, 4), (2, 3, 7, 4)],
    "...ij,...jk->...ki": [(2, 1, 3, 5), (3, 5, 2)],
    "i...i->...": [(3, 5, 3)],
    "iij,jkk->ik": [(3, 3, 5), (5, 2, 2)],
    "i,j->ji": [(3,), (5,)],
    "ij,ij->i": [(3, 1), (3, 5)],
    "ab,cd,bc,->da": [(2, 3), (5, 7), (3, 5), ()],
    "ij,jk->ki": [(3, 0), (0, 2)],
}


def run(device, equation, operands, **limits):
    feed = {f"x{index}": operand for index, operand in enumerate(operands)}
    expected = np.asarray(np.einsum(equation, *operands))
    einsum = node("Einsum", " ".join(feed), equation=equation)
    return check(device, einsum, feed, reference=lambda *_: [expected], **limits)


@pytest.mark.parametrize("equation", CASES)
def test_matches_numpy(equation, device):
    run(device, equation, [normal(*shape, seed=i) for i, shape in enumerate(CASES[equation])])


@pytest.mark.doubles
def test_wide_types_keep_their_precision(device):
    run(device, "ij,kj->k", [normal(3, 5, dtype=np.float64)] * 2, rtol=1e-12, atol=1e-12)
    run(device, "ij,kj->k", [np.arange(15).reshape(3, 5) * (2**25 + 1)] * 2)


@pytest.mark.parametrize("equation", ["ii->i", "ijk->i", "ij->k", "ij->ii", "i;j", "ij,jk"])
def test_an_equation_that_does_not_fit_is_an_error(equation, compute_device):
    feed = {"x": normal(3, 1)}
    model = make_model(node("Einsum", "x", equation=equation), feed)
    with pytest.raises(we.EngineError, match="Einsum"):
        we.InferenceSession(model, device=compute_device).run(None, feed)
