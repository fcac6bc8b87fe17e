"""A recorded model as plan.json holds it, and the bytes of its weights. See docs/web.md."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from webgl_engine.codegen.formats import TextureSpec
from webgl_engine.codegen.render import Shader, fixed_shader, vertex_source
from webgl_engine.export.planning import Recorded
from webgl_engine.plans.memory import plan_equal_targets
from webgl_engine.plans.plan import make_plan
from webgl_engine.plans.slots import Slot
from webgl_engine.tensors.checks import RangeCheck
from webgl_engine.tensors.dtypes import FLOAT16, FLOAT32, UINT8
from webgl_engine.tensors.sizes import ceil_div
from webgl_engine.textures.tensor import View

FORMAT = 1
PRODUCER = "webgl-engine"


class Manifest:
    def __init__(self, recorded: Recorded) -> None:
        tape, inputs, outputs = self._recorded = recorded
        ends = [*inputs.values(), *outputs.values(), *([tape.verdict] if tape.verdict else [])]
        homes = dict.fromkeys(x.storage.home for x in ends if x.storage.home and x.size)
        fed = {x.storage.home for x in inputs.values()}
        results: list[Slot] = [home for home in homes if home not in fed]
        self._plan, sources = make_plan(tape.final_steps(results), results, plan_equal_targets)
        unread = [home for home in homes if home in fed and home not in sources]
        # The plan's numbers, and after them those of inputs that it never reads.
        self._specs = [slot.spec for slot in (*sources, *results)] + [*self._plan.scratch]
        self._numbers = {slot: number for number, slot in enumerate([*sources, *results])}
        self._numbers |= {slot: number for number, slot in enumerate(unread, len(self._specs))}
        self._specs += [slot.spec for slot in unread]
        uploads = {slot: tape.uploads[slot] for slot in sources if slot in tape.uploads}
        self._weights = {slot: x for slot, x in uploads.items() if x.storage not in tape.keys}
        self._random = [self._numbers[slot] for slot in uploads if slot not in self._weights]

    def weights(self) -> Iterator[bytes]:
        """One after the other, each as it lies in its texture, up to the end of a texel."""
        for slot, tensor in self._weights.items():
            texels, size = slot.spec.texels, slot.spec.format.texel_bytes
            data = slot.layout.arrange(tensor.on_host()).tobytes().ljust(texels * size, b"\0")
            # The player's textures all have four channels.
            if missing := size * 4 // slot.spec.format.channels - size:
                narrow = np.frombuffer(data, np.uint8).reshape(texels, size)
                data = np.pad(narrow, [(0, 0), (0, missing)]).tobytes()
            yield data

    def data(self, weights_file: str) -> dict[str, Any]:
        (tape, inputs, outputs), commands = self._recorded, self._plan.commands
        shaders = list(dict.fromkeys(command.shader for command in commands))
        verdict = tape.verdict and self._texture_of(tape.verdict)
        return {
            "producer": PRODUCER,
            "format": FORMAT,
            "inputs": [self._end(*item, "web/from_picture") for item in inputs.items()],
            "outputs": [self._end(*item, "web/to_picture") for item in outputs.items()],
            "textures": list(map(_texture, self._specs)),
            "weights": {
                "file": weights_file,
                "textures": [self._numbers[slot] for slot in self._weights],
            },
            "random": self._random,
            "verdict": verdict,
            "checks": list(map(_check, tape.shader_checks.values())),
            "vertex": vertex_source(fixed_shader("stage/encode_floats", True, ())),
            "shaders": list(map(_shader, shaders)),
            "draws": [
                {
                    "shader": shaders.index(command.shader),
                    "words": command.words,
                    "viewport": command.extent,
                    "reads": command.reads,
                    "writes": command.writes,
                    "flush": command.flush,
                }
                for command in commands
            ],
        }

    def _texture_of(self, tensor: View) -> int | None:
        home = tensor.storage.home
        return self._numbers[home] if home and tensor.size else None

    def _end(self, name: str, tensor: View, picture_shader: str) -> dict[str, Any]:
        return {
            "name": name,
            "dtype": tensor.dtype.name,
            "shape": tensor.shape,
            "texture": self._texture_of(tensor),
            "picture": _picture(tensor, picture_shader),
        }


def _texture(spec: TextureSpec) -> dict[str, int]:
    assert spec.format.code[0] == "u"
    width, texels = min(spec.width, spec.texels), spec.texels
    height = ceil_div(texels, width)
    return {
        "bits": 8 * int(spec.format.code[1]),
        "width": width,
        "height": height,
        "texels": texels,
    }


def _shader(shader: Shader) -> dict[str, Any]:
    return {"source": shader.source, "samplers": shader.samplers}


def _check(check: RangeCheck) -> dict[str, Any]:
    # As text, since JSON's numbers do not hold 64 bits.
    ranges = [f"[{low}, {high}]" for low, high in zip(check.low, check.high, strict=True)]
    return {"node": check.node, "what": check.what, "source": check.source, "ranges": ranges}


def _picture(tensor: View, shader: str) -> dict[str, Any] | None:
    """For one image of 1, 3 or 4 channels: its size, and the shader that converts it."""
    shape, home = tensor.shape, tensor.storage.home
    is_one = 2 <= len(shape) <= 4 and shape[:-3] in ((), (1,)) and tensor.size
    if not (home and is_one and tensor.dtype in (FLOAT32, FLOAT16, UINT8)):
        return None
    first, middle, last = (1, *shape)[-3:]
    if first in (1, 3, 4):
        channels, height, width = first, middle, last
        strides = height * width, width, 1
    elif last in (1, 3, 4):
        height, width, channels = first, middle, last
        strides = 1, width * channels, channels
    else:
        return None
    sizes = {"channels": channels, "height": height, "width": width}
    constants = {"dtype": tensor.dtype.name, "row": home.spec.width, "strides": strides, **sizes}
    return {**sizes, "shader": _shader(fixed_shader(shader, True, ("source",), None, **constants))}
