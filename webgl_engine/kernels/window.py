"""The geometry of a window that slides over spatial axes, for convolution and pooling."""

from collections.abc import Sequence
from typing import NamedTuple

from webgl_engine.codegen.program import Uniform
from webgl_engine.errors import InvalidArgumentError, LimitError
from webgl_engine.limits import MAX_ELEMENTS
from webgl_engine.tensors.dtypes import Shape
from webgl_engine.tensors.sizes import ceil_div, maximum, minimum


class Window(NamedTuple):
    """Output `o` reads inputs `o * stride - pad_before + tap * dilation`, on each spatial axis."""

    kernel: Shape
    strides: Shape
    dilations: Shape
    pads_before: Shape
    pads_after: Shape
    output: Shape

    @property
    def uniforms(self) -> dict[str, Uniform]:
        """As the shaders of convolutions name them."""
        steps = {"strides": self.strides, "dilations": self.dilations}
        return {**steps, "pads": self.pads_before, "output_sizes": self.output}

    @classmethod
    def over(
        cls,
        sizes: Sequence[int],
        kernel: Sequence[int],
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
        auto_pad: str = "NOTSET",
        ceil_mode: bool = False,
    ) -> "Window":
        """From the spatial sizes of the input, and ONNX's attributes."""
        rank = len(sizes)
        strides, dilations = tuple(strides or (1,) * rank), tuple(dilations or (1,) * rank)
        pads = tuple(pads or (0,) * (2 * rank))
        if not len(kernel) == len(strides) == len(dilations) == rank or len(pads) != 2 * rank:
            raise InvalidArgumentError(f"the window's attributes do not fit {rank} spatial axes")
        if not rank or min(*kernel, *strides, *dilations) < 1:
            raise InvalidArgumentError("kernel sizes, strides and dilations must be positive")
        if auto_pad not in ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
            raise InvalidArgumentError(f"auto_pad cannot be {auto_pad!r}")
        axes = []
        for axis, (size, stride) in enumerate(zip(sizes, strides, strict=True)):
            reach = (kernel[axis] - 1) * dilations[axis] + 1
            before, after = (0, 0) if auto_pad == "VALID" else (pads[axis], pads[rank + axis])
            if auto_pad.startswith("SAME"):
                total = maximum((ceil_div(size, stride) - 1) * stride + reach - size, 0)
                before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
                after = total - before
            check_span(size + before + after)
            room = size + before + after - reach
            count = (room + (stride - 1) * ceil_mode) // stride + 1
            # No window may start beyond the input and its leading padding.
            if ceil_mode:
                count = maximum(count - 1, minimum(count, ceil_div(size + before, stride)))
            if count < 0:
                raise InvalidArgumentError(f"a window of {reach} does not fit an axis of {size}")
            axes.append((before, after, count))
        before_all, after_all, output = zip(*axes, strict=True)
        return cls(tuple(kernel), strides, dilations, before_all, after_all, output)


def check_span(span: int) -> None:
    """Shaders count the places along a padded axis in 32 bits, which would wrap around."""
    if span > MAX_ELEMENTS:
        raise LimitError(f"a padded axis of {span} is past the limit of {MAX_ELEMENTS}")
