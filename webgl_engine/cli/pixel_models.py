"""Small models that convert between bytes and floats on the GPU.

On the host, that takes many times as long as a light network does, and floats are four times as
much to move. They compute what `PictureInput.feed` and `to_levels` do.
"""

from typing import Any

import numpy as np
import onnx.numpy_helper
import onnx.parser

from webgl_engine.api.device import Device
from webgl_engine.api.session import InferenceSession
from webgl_engine.cli.pictures import PictureInput, swap_red_and_blue
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32, DType, element_type

FLOAT_TYPES = (FLOAT16, FLOAT32)


def from_bytes(target: PictureInput, device: Device) -> InferenceSession:
    """From `x`, a batch of levels, to the input's values."""
    args, element = target.args, element_type(target.dtype)
    channels = swap_red_and_blue(np.arange(target.channels), args)
    mean, std = (np.resize(v, target.channels)[channels] for v in (args.mean, args.std))
    dropped = [axis for axis in "nhwc" if axis not in target.order]
    order = ["nhwc".index(axis) for axis in (*dropped, *target.order)]
    return _session(
        f"""(uint8[n, h, w, {target.channels}] x) => ({element.onnx_name}[] y) {{
            ordered = {"Gather<axis = 3>(x, channels)" if args.bgr else "Identity(x)"}
            floats = Cast<to = 1>(ordered)
            scaled = Mul(floats, scale)
            shifted = Sub(scaled, shift)
            narrowed = Cast<to = {element.number}>(shifted)
            turned = Transpose<perm = {order}>(narrowed)
            y = {"Squeeze(turned, dropped)" if dropped else "Identity(turned)"}
        }}""",
        device,
        channels=channels,
        scale=(args.white / 255 / std).astype(FLOAT32),
        shift=(mean / std).astype(FLOAT32),
        dropped=np.arange(len(dropped)),
    )


def to_bytes(dtype: DType, white: float, device: Device) -> InferenceSession:
    """From `x`, an output of any shape, to levels of that shape. NaN becomes black."""
    return _session(
        f"""({element_type(dtype).onnx_name}[] x) => (uint8[] y) {{
            floats = Cast<to = 1>(x)
            scaled = Mul(floats, scale)
            nearest = Round(scaled)
            lit = Greater(nearest, black)
            clipped = Min(nearest, white)
            levels = Where(lit, clipped, black)
            y = Cast<to = 2>(levels)
        }}""",
        device,
        scale=np.float32(255 / white),
        black=np.float32(0),
        white=np.float32(255),
    )


def _session(graph: str, device: Device, **constants: Any) -> InferenceSession:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> pixels {graph}')
    for name, value in constants.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    return InferenceSession(model, device=device)
