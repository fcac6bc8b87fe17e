"""Feeds from the command line: files, literal values, or made-up data of the declared shapes."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from PIL import UnidentifiedImageError

from webgl_engine.api.node_arg import NodeArg
from webgl_engine.api.session import InferenceSession
from webgl_engine.cli import images
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.load.weights import decode
from webgl_engine.tensors.conversion import to_array
from webgl_engine.tensors.desc import check_size
from webgl_engine.tensors.dtypes import STRING, Array, kind_of

# Long enough to be a sentence, and large enough for an image to survive five halvings.
_DEFAULT_AXIS = 64


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        default=[],
        metavar="[NAME=]INPUT",
        help="an .npy, .npz, ONNX .pb or image file, or a JSON value such as scales=[0,1,0]; "
        "without a name it feeds the next input",
    )
    group = parser.add_argument_group("dynamic axes, of images and of made-up inputs")
    group.add_argument(
        "--axis",
        type=_sizes,
        action="append",
        default=[],
        metavar="NAME=N",
        help="the size of every axis of this name, such as batch=8",
    )
    group.add_argument(
        "--shape",
        type=_sizes,
        action="append",
        default=[],
        metavar="NAME=N,N,...",
        help="the whole shape of an input, such as x=1,3,224,224",
    )
    images.add_arguments(parser)


def _sizes(text: str) -> tuple[str, list[int]]:
    match = re.fullmatch(r"(.+)=(\d+(?:[,x]\d+)*)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not like batch=8 or x=1,3,224,224")
    return match[1], list(map(int, re.split("[,x]", match[2])))


class Feeds:
    """Gathers a model's feeds from parsed arguments."""

    def __init__(self, session: InferenceSession, args: argparse.Namespace) -> None:
        self._args = args
        self._required = session.get_inputs()
        known = self._required + session.get_overridable_initializers()
        self._inputs = {info.name: info for info in known}
        self._shapes = self._chosen_shapes()
        self._feeds: dict[str, Any] = {}
        self.files: list[Path] = []
        items = [self._split(text) for text in args.inputs]
        # Those with names go first, so that the others can take the inputs that are left.
        for name, text in sorted(items, key=lambda item: item[0] is None):
            self._add(name, text)

    def given(self) -> dict[str, Any]:
        return dict(self._feeds)

    def completed(self) -> dict[str, Any]:
        """With made-up data for the inputs that were not given."""
        missing = [info for info in self._unfed() if not info.type.startswith("optional")]
        return self._feeds | {info.name: self._make_up(info) for info in missing}

    def _unfed(self) -> list[NodeArg]:
        return [info for info in self._required if info.name not in self._feeds]

    def _chosen_shapes(self) -> dict[str, list[int | str | None]]:
        shapes = {name: info.shape for name, info in self._inputs.items()}
        axes = sorted({axis for shape in shapes.values() for axis in shape if type(axis) is str})
        for axis, sizes in self._args.axis:
            if axis not in axes or len(sizes) != 1:
                raise InvalidArgumentError(f"--axis {axis}: give one size to one of {axes}")
            shapes = {k: [sizes[0] if a == axis else a for a in v] for k, v in shapes.items()}
        for name, sizes in self._args.shape:
            if name not in shapes:
                raise InvalidArgumentError(f"--shape {name}: the inputs are {list(shapes)}")
            shapes[name] = sizes
        return shapes

    def _split(self, text: str) -> tuple[str | None, str]:
        """Both names and paths may hold "=", so the model's names decide."""
        for name in sorted(self._inputs, key=len, reverse=True):
            if text.startswith(f"{name}="):
                return name, text[len(name) + 1 :]
        if "=" in text and not Path(text).exists():
            raise InvalidArgumentError(
                f"{text!r} is no file, and names none of the inputs {list(self._inputs)}"
            )
        return None, text

    def _add(self, name: str | None, text: str) -> None:
        try:
            for target, data in self._read(name, text):
                info = self._target(target)
                self._feeds[info.name] = to_array(data, info.dtype)
        except UnidentifiedImageError:
            raise InvalidArgumentError(f"{text!r} is no .npy, .npz, .pb or image file") from None
        except MemoryError:
            raise
        except Exception as error:  # Each decoder has errors of its own for a damaged file.
            reason = getattr(error, "strerror", None) or error
            raise InvalidArgumentError(f"cannot feed {text!r}: {reason}") from error

    def _target(self, name: str | None) -> NodeArg:
        if name in self._feeds:
            raise InvalidArgumentError(f"the input {name!r} is given twice")
        if name is None and not self._unfed():
            raise InvalidArgumentError(f"the inputs {list(self._feeds)} are all given already")
        return self._unfed()[0] if name is None else self._inputs[name]

    def _read(self, name: str | None, text: str) -> list[tuple[str | None, Any]]:
        """Values, each with the input that it is for if that is known."""
        if name is not None:
            try:
                return [(name, json.loads(text))]
            except json.JSONDecodeError:
                pass
        path = Path(text).expanduser()
        self.files.append(path)
        if path.suffix.lower() == ".pb":
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            return [(name or self._known(tensor.name), decode(tensor))]
        if path.suffix.lower() not in (".npy", ".npz"):
            info = self._target(name)
            shape, dtype = self._shapes[info.name], info.dtype or STRING
            return [(name, images.read_image(path, shape, dtype, self._args))]
        content = np.load(path)
        if isinstance(content, np.ndarray):
            return [(name, content)]
        with content:
            return self._from_archive(name, dict(content))

    def _from_archive(
        self, name: str | None, arrays: dict[str, Array]
    ) -> list[tuple[str | None, Any]]:
        if len(arrays) == 1:
            return [(name or self._known(key), array) for key, array in arrays.items()]
        if name in arrays:
            return [(name, arrays[name])]
        if name is None and all(re.fullmatch(r"arr_\d+", key) for key in arrays):
            return [(None, array) for array in arrays.values()]
        # Other arrays, such as labels, may lie beside the inputs.
        wanted = [key for key in arrays if key in self._inputs and key not in self._feeds]
        if name is not None or not wanted:
            names = [name] if name else list(self._inputs)
            raise InvalidArgumentError(f"it holds {list(arrays)}, and none of {names}")
        return [(key, arrays[key]) for key in wanted]

    def _known(self, name: str) -> str | None:
        return name if name in self._inputs else None

    def _make_up(self, info: NodeArg) -> Array:
        """Floats are random from 0 to 1. Integers are 1, which is a token, a mask and a length."""
        if info.dtype is None or not info.type.startswith("tensor"):
            raise InvalidArgumentError(f"cannot make up {info.type} for the input {info.name!r}")
        batches = {shape[0] for shape in self._shapes.values() if shape} - {None, "?"}
        shape = tuple(
            axis if isinstance(axis, int) else 1 if not i or axis in batches else _DEFAULT_AXIS
            for i, axis in enumerate(self._shapes[info.name])
        )
        check_size(shape)
        if kind_of(info.dtype) == "float":
            generator = np.random.default_rng(list(self._inputs).index(info.name))
            return generator.random(shape, np.float32).astype(info.dtype)
        return np.full(shape, "1" if info.dtype == STRING else 1, info.dtype)
