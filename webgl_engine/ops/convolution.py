"""Conv."""

from collections.abc import Sequence

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.kernels.conv import convolve
from webgl_engine.kernels.elementwise import NO_EPILOGUE, Epilogue
from webgl_engine.kernels.formulas import REALS
from webgl_engine.kernels.op_context import OpContext
from webgl_engine.kernels.window import Window
from webgl_engine.ops.registry import operator
from webgl_engine.textures.tensor import View


@operator("Conv", types=REALS)
def conv(
    ctx: OpContext,
    x: View,
    w: View,
    b: View | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
) -> View:
    if kernel_shape and tuple(kernel_shape) != w.shape[2:]:
        raise InvalidArgumentError(f"kernel_shape {kernel_shape} is not that of W, {w.shape}")
    window = Window.over(x.shape[2:], w.shape[2:], strides, dilations, pads, auto_pad)
    if b is not None:
        if b.shape != w.shape[:1]:
            raise InvalidArgumentError(f"the bias has shape {b.shape}, not {w.shape[:1]}")
        epilogue = epilogue.after("Add", b.view(b.desc.place_axes([1], x.rank)))
    return convolve(ctx, x, w, window, group, epilogue)
