"""What a tensor needs of a texture, which is used as a flat array of texels.

In a two-dimensional one, texel `t` is at (t % width, t // width). A buffer texture is flat in
memory too, so neighbouring texels share cache lines, but nothing can draw to it.
"""

from typing import NamedTuple

from webgl_engine.errors import LimitError

# One width for nearly all textures lets any of them hold any smaller tensor, and lets shaders
# address them with a constant mask and shift.
_USUAL_WIDTH = 512
# The width that asks for a buffer texture.
FLAT = 0


class TexelFormat(NamedTuple):
    """`code` is moderngl's: a kind and the bytes of a channel, as in "f4" or "u1"."""

    code: str
    channels: int = 4

    @property
    def texel_bytes(self) -> int:
        return int(self.code[-1]) * self.channels

    @property
    def channel_type(self) -> str:
        """As numpy spells it."""
        return "u1" if self.code == "f1" else self.code

    @property
    def image_qualifier(self) -> str:
        """The format's name in a GLSL layout qualifier."""
        suffix = {"f": "f", "u": "ui", "i": "i"}[self.code[0]]
        return f"{'rgba'[: self.channels]}{8 * int(self.code[-1])}{suffix}"


class TextureSpec(NamedTuple):
    format: TexelFormat
    width: int
    texels: int

    @classmethod
    def fitting(cls, format: TexelFormat, texels: int, max_side: int) -> "TextureSpec":
        width = min(_USUAL_WIDTH, 1 << (max_side.bit_length() - 1))
        while texels > width * max_side and width < max_side:
            width = min(2 * width, max_side)
        if texels > width * max_side:
            raise LimitError(
                f"a tensor of {texels} texels does not fit the device's largest texture, "
                f"{max_side} x {max_side}"
            )
        return cls(format, width, texels)
