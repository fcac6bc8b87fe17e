import pytest
from application import egl_application

import webgl_engine as we


@pytest.fixture(scope="module")
def ctx():
    with egl_application() as context:
        yield context


@pytest.fixture(scope="module", params=["compute", "fragment"])
def attached(ctx, request):
    with we.Device.attach(ctx, stage=request.param) as device:
        yield device
