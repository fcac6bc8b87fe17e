"""Feeds from the command line: files, literal values, or made-up data of the declared shapes."""

import argparse
import contextlib
import copy
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import onnx
from PIL import UnidentifiedImageError

from webgl_engine.api.node_arg import NodeArg
from webgl_engine.api.session import InferenceSession
from webgl_engine.cli import files, images, pictures
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.graph.load.weights import decode
from webgl_engine.tensors.conversion import to_array
from webgl_engine.tensors.desc import check_size
from webgl_engine.tensors.dtypes import STRING, Array, kind_of

# Long enough to be a sentence, and large enough for an image to survive five halvings.
_DEFAULT_AXIS = 64

# An input's name, if it was given, and the text after it.
Item = tuple[str | None, str]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="*",
        default=[],
        metavar="[NAME=]INPUT",
        help="an .npy, .npz, ONNX .pb or image file, or a JSON value such as scales=[0,1,0]; "
        "without a name it feeds the next input",
    )
    add_size_arguments(parser, "dynamic axes, of images and of made-up inputs")
    pictures.add_arguments(parser)


def add_size_arguments(parser: argparse.ArgumentParser, title: str) -> None:
    group = parser.add_argument_group(title)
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


def _sizes(text: str) -> tuple[str, list[int]]:
    match = re.fullmatch(r"(.+)=(\d+(?:[,x]\d+)*)", text)
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not like batch=8 or x=1,3,224,224")
    return match[1], list(map(int, re.split("[,x]", match[2])))


@contextlib.contextmanager
def decoding(text: str) -> Iterator[None]:
    """Name the file in whatever goes wrong: each decoder has errors of its own."""
    try:
        yield
    except UnidentifiedImageError:
        raise InvalidArgumentError(f"{text!r} is no .npy, .npz, .pb or image file") from None
    except MemoryError:
        raise
    except Exception as error:
        reason = getattr(error, "strerror", None) or error
        raise InvalidArgumentError(f"cannot feed {text!r}: {reason}") from error


def _literal(name: str | None, text: str) -> list[Any] | None:
    """A list of the one value that the text spells, unless it is a path."""
    try:
        return None if name is None else [json.loads(text)]
    except (ValueError, RecursionError):
        return None


class Feeds:
    """Gathers a model's feeds from parsed arguments.

    One input may be `varying`: it takes the files and folders of `sources` in turn. With
    `vary="always"`, a single file is such a source too.
    """

    def __init__(
        self,
        session: InferenceSession,
        args: argparse.Namespace,
        vary: Literal["never", "if many", "always"] = "never",
    ) -> None:
        self._args = args
        self._required = session.get_inputs()
        known = self._required + session.get_overridable_initializers()
        self._inputs = {info.name: info for info in known}
        self._shapes = self._chosen_shapes()
        self._feeds: dict[str, Any] = {}
        self.files: list[Path] = []
        # The first picture that was given, and how often it stands in its batch.
        self.picture: pictures.Picture | None = None
        self.copies = 1
        self.varying: str | None = None
        items = [self._split(text) for text in args.inputs]
        sources = [] if vary == "never" else self._sources(items, vary == "always")
        self.sources = [Path(text).expanduser() for _, text in sources]
        # Those with names go first, so that the others can take the inputs that are left.
        for name, text in sorted(items, key=lambda item: item[0] is None):
            if (name, text) not in sources:
                self._add(name, text)
            elif self.varying is None:
                self.varying = self._target(name).name

    def given(self) -> dict[str, Any]:
        return dict(self._feeds)

    def with_arrays(self, path: Path) -> dict[str, Any]:
        """What was given, and the arrays of one of the sources."""
        other = copy.copy(self)
        other.varying, other.files, other._feeds = None, [], self.given()
        other._add(None, str(path))
        return other._feeds

    def missing(self) -> list[NodeArg]:
        return [info for info in self._unfed() if not info.type.startswith("optional")]

    def picture_input(self, name: str) -> pictures.PictureInput:
        dtype = self._inputs[name].dtype or STRING
        return pictures.PictureInput(self._shapes[name], dtype, self._args)

    def completed(self) -> dict[str, Any]:
        """With made-up data for the inputs that were not given."""
        return self._feeds | {info.name: self._make_up(info) for info in self.missing()}

    def _unfed(self) -> list[NodeArg]:
        return [info for info in self._required if info.name not in (*self._feeds, self.varying)]

    def _sources(self, items: list[Item], always: bool) -> list[Item]:
        named = {name for name, _ in items}
        left = [info for info in self._required if info.name not in named]
        needed = [info for info in self.missing() if info.name not in named]
        unnamed = [item for item in items if item[0] is None]
        paths = [item for item in items if _literal(*item) is None]
        plural = [item for item in paths if files.is_folder_or_video(Path(item[1]).expanduser())]
        is_job = always or plural or len(unnamed) > len(left)
        if is_job and unnamed and len(needed) == 1 and all(name is None for name, _ in plural):
            return unnamed
        if len(plural) > 1:
            raise InvalidArgumentError("only one input can take a folder or a video")
        return plural or [item for item in paths if always and images.is_image(Path(item[1]))][:1]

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

    def _split(self, text: str) -> Item:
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
        with decoding(text):
            for target, data in self._read(name, text):
                info = self._target(target)
                self._feeds[info.name] = to_array(data, info.dtype)

    def _target(self, name: str | None) -> NodeArg:
        if name is not None and name in (*self._feeds, self.varying):
            raise InvalidArgumentError(f"the input {name!r} is given twice")
        if name is None and not self._unfed():
            raise InvalidArgumentError(f"the inputs {list(self._feeds)} are all given already")
        return self._unfed()[0] if name is None else self._inputs[name]

    def _read(self, name: str | None, text: str) -> list[tuple[str | None, Any]]:
        """Values, each with the input that it is for if that is known."""
        if literal := _literal(name, text):
            return [(name, literal[0])]
        path = Path(text).expanduser()
        self.files.append(path)
        if path.suffix.lower() == ".pb":
            tensor = onnx.TensorProto.FromString(path.read_bytes())
            return [(name or self._known(tensor.name), decode(tensor))]
        if not files.is_array(path):
            target = self.picture_input(self._target(name).name)
            picture = target.fit(images.read_levels(path, target.channels))
            if self.picture is None:
                self.picture, self.copies = picture, target.sizes.get("n", 1)
            return [(name, target.feed(target.batch([picture.levels])))]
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
