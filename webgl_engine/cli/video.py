"""Reading and writing videos through PyAV, which is an optional dependency."""

import argparse
import contextlib
import warnings
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple, Self

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation
from PIL import Image

from webgl_engine.cli import images
from webgl_engine.cli.inputs import decoding
from webgl_engine.errors import InvalidArgumentError
from webgl_engine.tensors.dtypes import Array

_CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
_PIXEL_FORMATS = {1: "gray", 3: "rgb24", 4: "rgba"}
# FFmpeg's numbers for the matrices between RGB and YUV.
_BT709, _UNSPECIFIED = 1, 2
# FFmpeg's usual way from YUV to 8-bit RGB is darker by more than a level.
_EXACT = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_TALLEST_STANDARD_DEFINITION = 576
_USUAL_RATE = Fraction(25)
# Before version 19, PyAV refuses a file whose tags are not UTF-8.
_LENIENT: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__[:3] == "18." else {}
_SLACK_SECONDS = 0.5
_ENCODED_SAMPLE_RATE = 48_000


class Timing(NamedTuple):
    """`start` and `duration` count in the video stream's time base."""

    number: int
    start: int
    duration: int
    seconds: float


class Frame(NamedTuple):
    picture: av.VideoFrame
    timing: Timing


class Reader(contextlib.ExitStack):
    """The frames of a file's main video stream."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        with decoding(str(path)):
            self.container = self.open_again()
            stream: Any = self.container.streams.best("video")
            if stream is None or stream.codec_context is None:
                self.close()
                raise ValueError("it holds no video that can be decoded")
        self.stream = stream
        stream.codec_context.thread_type = "AUTO"
        self.rate: Fraction = self.stream.guessed_rate or _USUAL_RATE
        self.frame_count: int | None = self.stream.frames or None
        if not self.frame_count and self.container.duration:
            self.frame_count = round(self.container.duration * self.rate / av.time_base)
        # How the first frame says that all are to be shown: transposed, then flipped on these axes.
        self.is_transposed, self._flips = False, tuple[int, ...]()

    def open_again(self) -> av.container.InputContainer:
        # FFmpeg would take what comes before a colon in a relative path for a protocol.
        container: av.container.InputContainer = av.open(str(self.path.absolute()), **_LENIENT)
        return self.enter_context(container)

    def frames(self) -> Iterator[Frame]:
        base, earliest, end = self.stream.time_base, None, 0
        with decoding(str(self.path)):
            for number, picture in enumerate(self._decode()):
                if not number:
                    self._read_orientation(picture)
                # A raw stream has no times, and a spliced one may repeat them.
                is_timed = picture.pts is not None and (earliest is None or picture.pts >= earliest)
                start = picture.pts if is_timed else end
                duration = picture.duration or max(round(1 / (self.rate * base)), 1)
                earliest, end = start + 1, start + duration
                yield Frame(picture, Timing(number, start, duration, float(start * base)))
            if earliest is None:
                raise ValueError("it holds no frames")

    def levels(self, frame: Frame, channels: int) -> Array:
        """As `images.read_levels` gives them. Any thread may call this."""
        picture, parts = frame.picture, frame.picture.format.components
        has_alpha = any(part.is_alpha for part in parts)
        is_deep = parts[0].bits > 8 and not has_alpha
        if is_deep:
            name = {1: "gray16le", 3: "rgb48le", 4: "rgba64le"}[channels]
        else:
            name = _PIXEL_FORMATS[4 if has_alpha else channels]
        # Players take untagged video of high definition for BT.709, and FFmpeg for BT.601.
        is_hd = min(picture.width, picture.height) > _TALLEST_STANDARD_DEFINITION
        matrix = Colorspace.ITU709 if is_hd and picture.colorspace == _UNSPECIFIED else None
        with decoding(str(self.path)):
            if is_deep and "420" in picture.format.name:
                # Straight from 4:2:0 to 16-bit RGB, FFmpeg 8 gives wrong colours.
                picture = picture.reformat(format="yuv444p16le", threads=1)
            levels: Array = picture.to_ndarray(
                format=name, src_colorspace=matrix, interpolation=_EXACT, threads=1
            )
        levels = np.atleast_3d(levels)
        if has_alpha:
            levels = images.levels_of(Image.fromarray(levels), channels)
        levels = levels.swapaxes(0, 1) if self.is_transposed else levels
        return np.ascontiguousarray(np.flip(levels, self._flips))

    def _decode(self) -> Iterator[Any]:
        kind, end = self.container.format.name, Fraction(0)
        for packet in self.container.demux():
            if packet.pts is not None:
                end = max(end, (packet.pts + (packet.duration or 0)) * packet.time_base)
            is_damaged = packet.is_corrupt
            try:
                yield from packet.decode() if packet.stream is self.stream else ()
            except av.InvalidDataError:
                is_damaged = True
            # A broadcast's recording starts anywhere and has gaps, and its format is made for that.
            if is_damaged and kind != "mpegts":
                raise ValueError("it is damaged or cut short")
            if is_damaged:
                warnings.warn(f"{self.path}: some frames are damaged or missing", stacklevel=1)
        # Matroska drops a torn packet without a word, but it declares its length.
        length = (self.container.duration or 0) / av.time_base
        if "matroska" in kind and end + 1 / self.rate < length - _SLACK_SECONDS:
            raise ValueError(f"it is cut short, at {float(end):.1f} of {length:.1f} seconds")

    def _read_orientation(self, picture: Any) -> None:
        if (matrix := picture.side_data.get("DISPLAYMATRIX")) is not None:
            # A pixel at (x, y) is shown at (a x + c y, b x + d y).
            a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
            self.is_transposed = abs(b) > abs(a)
            signs = (b, c) if self.is_transposed else (d, a)
            self._flips = tuple(axis for axis, sign in enumerate(signs) if sign < 0)


def _is_video_encoder(name: str) -> bool:
    try:
        return av.Codec(name, "w").type == "video"
    except ValueError:
        return False


@contextlib.contextmanager
def _encoding() -> Iterator[None]:
    try:
        yield
    except (av.FFmpegError, ValueError) as error:
        raise InvalidArgumentError(f"cannot write the video: {error}") from error


class Writer:
    """A video of new frames, with the times, sound and subtitles of the one that `reader` reads."""

    def __init__(self, path: Path, suffix: str, reader: Reader, args: argparse.Namespace) -> None:
        self._reader, kind = reader, _CONTAINERS[suffix.lower()]
        name = args.codec or ("libvpx-vp9" if kind == "webm" else "libx264")
        if not _is_video_encoder(name):
            raise InvalidArgumentError(f"PyAV has no video codec {name!r}: choose with --codec")
        self._durations: dict[int, int] = {}
        self._container = av.open(str(path), "w", kind)
        self._container.metadata.update(reader.container.metadata)
        self._container.set_chapters(reader.container.chapters())
        with _encoding():
            self._stream: Any = self._container.add_stream(name, reader.rate)
            encoder = self._stream.codec_context
            encoder.options = dict(args.codec_option)
            self._formats = [format.name for format in encoder.codec.video_formats or ()]
            self._tracks = _Tracks(reader.open_again(), self._container)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure:
            with contextlib.suppress(av.FFmpegError):
                self._container.close()
            return
        with _encoding(), self._container:
            self._mux(self._stream.encode(None))
            self._tracks.copy_until(None)

    def convert(self, levels: Array, timing: Timing) -> Frame:
        """Levels in the encoder's own format. Any thread may call this."""
        height, width, channels = levels.shape
        pixels = np.ascontiguousarray(levels[..., 0] if channels == 1 else levels)
        # With colours at half the resolution, the sides must be even.
        wanted = "yuv444p" if width % 2 or height % 2 else "yuv420p"
        name = wanted if wanted in self._formats or not self._formats else self._formats[0]
        if channels == 4:
            pixels = images.levels_of(Image.fromarray(pixels), 3)
        picture = av.VideoFrame.from_numpy_buffer(pixels, "gray" if channels == 1 else "rgb24")
        is_yuv = not av.VideoFormat(name).is_rgb
        is_limited = is_yuv and not name.startswith("yuvj")
        with _encoding():
            picture = picture.reformat(
                format=name,
                dst_colorspace=Colorspace.ITU709 if is_yuv else None,
                interpolation=Interpolation.AREA,
                src_color_range=ColorRange.JPEG,
                dst_color_range=ColorRange.MPEG if is_limited else ColorRange.JPEG,
                threads=1,
            )
        return Frame(picture, timing)

    def write(self, frame: Frame) -> None:
        picture, timing = frame
        picture.pts, picture.time_base = timing.start, self._reader.stream.time_base
        self._durations[timing.start] = timing.duration
        with _encoding():
            if not self._stream.codec_context.is_open:
                self._start(picture)
            self._mux(self._stream.encode(picture))

    def _start(self, first: av.VideoFrame) -> None:
        source, encoder = self._reader.stream, self._stream.codec_context
        encoder.width, encoder.height = first.width, first.height
        encoder.time_base = self._stream.time_base = source.time_base
        encoder.pix_fmt = first.format.name
        encoder.colorspace, encoder.color_range = first.colorspace, first.color_range
        encoder.color_primaries = source.codec_context.color_primaries
        encoder.color_trc = source.codec_context.color_trc
        if ratio := source.sample_aspect_ratio:
            encoder.sample_aspect_ratio = 1 / ratio if self._reader.is_transposed else ratio
        # MP4 counts a video's length in the order of decoding, which uneven frames must then keep.
        if source.average_rate and abs(source.average_rate / self._reader.rate - 1) > 0.01:
            encoder.max_b_frames = 0
        encoder.thread_type = "AUTO"
        encoder.open()
        if unused := sorted(encoder.options):
            raise ValueError(f"{encoder.name} has no options {unused}")

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            # Encoders drop it, and without it the last frame would not last as long as it did.
            packet.duration = self._durations.pop(packet.pts, packet.duration)
            self._tracks.copy_until(packet.pts * packet.time_base)
            self._container.mux(packet)


class _Tracks:
    """A video's sound and subtitles, read apart from its frames and copied in step with them."""

    def __init__(self, source: Any, target: Any) -> None:
        self._target = target
        self._copies: dict[int, Any] = {}
        self._encoded: set[int] = set()
        for stream in (*source.streams.audio, *source.streams.subtitles):
            codec = stream.codec_context and stream.codec_context.codec
            if codec and codec.name in target.supported_codecs:
                copy = target.add_stream_from_template(stream)
            elif codec and stream.type == "audio":
                name = "libopus" if target.format.name == "webm" else "aac"
                layout = av.AudioLayout(f"{stream.codec_context.channels}c")
                copy = target.add_stream(name, _ENCODED_SAMPLE_RATE, layout=layout)
                self._encoded.add(stream.index)
            else:
                warnings.warn(
                    f"{source.name}: {stream.type} track {stream.index} is left out, "
                    f"as {target.format.name} cannot hold it",
                    stacklevel=1,
                )
                continue
            copy.metadata.update(stream.metadata)
            copy.disposition = stream.disposition
            self._copies[stream.index] = copy
        # With the video's packets among them, a pause in these tracks does not read far ahead.
        self._packets = source.demux() if self._copies else iter(())

    def copy_until(self, seconds: Fraction | None) -> None:
        for packet in self._packets:
            time = None if packet.pts is None else packet.pts * packet.time_base
            self._copy(packet)
            if seconds is not None and time is not None and time > seconds:
                return
        if seconds is None:
            for index in self._encoded:
                self._target.mux(self._copies[index].encode(None))

    def _copy(self, packet: Any) -> None:
        copy = self._copies.get(packet.stream.index)
        if packet.stream.index in self._encoded:
            for sound in packet.decode():
                self._target.mux(self._copies[packet.stream.index].encode(sound))
        elif copy and packet.size:
            packet.stream = copy
            self._target.mux(packet)
