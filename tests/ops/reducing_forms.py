"""The device modes, and beside them the work-group forms that only real GPUs choose."""

import numpy as np
import pytest
from support import node

import webgl_engine as we
from webgl_engine.kernels.op_context import OpContext

FORMS = {
    "passes": {"stage": "compute"},
    "work_groups": {"stage": "compute"},
    "fragment": {"stage": "fragment"},
    "limited": {"stage": "fragment", "float_readback": False, "max_texture_size": 1024},
}


def _open(form):
    initialize = OpContext.__init__

    def with_form(self, *arguments, **keywords):
        initialize(self, *arguments, **keywords)
        self.uses_work_groups = form == "work_groups"

    with pytest.MonkeyPatch.context() as patch, we.Device(**FORMS[form]) as opened:
        patch.setattr(OpContext, "__init__", with_form)
        yield opened


@pytest.fixture(scope="class", params=FORMS)
def device(request):
    yield from _open(request.param)


@pytest.fixture(scope="class")
def work_group_device():
    yield from _open("work_groups")


def packed_image(source="x", result="image"):
    """A node that leaves an image's values as they are, packed along its channels."""
    return node("MaxPool", source, result, kernel_shape=[1, 1], strides=[1, 1])


def exactly(*functions):
    """A reference that gives each output from the feeds in float64, rounded once."""

    def reference(model, feeds):
        x = feeds["x"]
        with np.errstate(all="ignore"):
            return [np.asarray(f(x.astype(np.float64))).astype(x.dtype) for f in functions]

    return reference
