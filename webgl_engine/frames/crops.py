"""Which part of which frame each image of a batch shows, and the way back from one to the other."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from webgl_engine.errors import InvalidArgumentError
from webgl_engine.frames.pictures import Framing, Rectangle, Resolution, checked_region
from webgl_engine.gl.attach.foreign import Source
from webgl_engine.tensors.conversion import to_array
from webgl_engine.tensors.dtypes import Array, Shape


class Crop(NamedTuple):
    """One image of a batch: a `region` of a layer of a frame, scaled to a `box` of the image."""

    source: Source
    layer: int
    region: Rectangle
    box: Rectangle


class Batch(NamedTuple):
    """Images of one `size`. With `flip_y`, their rows run the other way than the frames'."""

    crops: tuple[Crop, ...]
    size: Resolution
    flip_y: bool

    @classmethod
    def of(cls, sources: Sequence[Source], framing: Framing) -> "Batch":
        frames = [(source, layer) for source in sources for layer in _layers(source, framing)]
        regions = framing.regions
        if regions is None:
            regions = tuple((0, 0, *source.picture.size) for source, _ in frames)
        elif len(frames) == 1:
            frames *= len(regions)
        elif len(regions) == 1:
            regions *= len(frames)
        if len(regions) != len(frames):
            raise InvalidArgumentError(
                f"{len(regions)} regions came for {len(frames)} frames: give one, or one for each"
            )
        crops = tuple(
            Crop(source, layer, checked_region(region, source.picture.size), framing.box(region))
            for (source, layer), region in zip(frames, regions, strict=True)
        )
        sizes = {framing.size} if framing.size else {region[2:] for region in regions}
        if len(sizes) != 1:
            raise InvalidArgumentError(f"the images have sizes {sorted(sizes)}: give a size")
        return cls(crops, sizes.pop(), framing.flip_y)

    def chosen(self, image: int | None, shape: Shape) -> tuple[Crop, ...]:
        """The crops to which results belong: one for all, or one for each along the first axis."""
        count = len(self.crops)
        if image is not None:
            if image not in range(count):
                raise InvalidArgumentError(f"the batch has {count} images, so no image {image!r}")
            return (self.crops[int(image)],)
        if count != 1 and shape[:1] != (count,):
            raise InvalidArgumentError(
                f"the first axis must count the batch's {count} images, unless `image` names one"
            )
        return self.crops

    def regions_of(self, boxes: npt.ArrayLike, image: int | None) -> Array:
        """Corners in the images, as regions of the frames that lie within what was read."""
        corners = to_array(boxes, np.float64)
        corners = corners.reshape(0, 4) if corners.shape == (0,) else corners
        if corners.shape[-1:] != (4,) or not np.isfinite(corners).all():
            raise InvalidArgumentError("a box is four finite numbers: left, top, right, bottom")
        crops = self.chosen(image, corners.shape[:-1])
        if not corners.size:
            return corners.astype(np.int64)
        rectangles = np.array([(*crop.region, *crop.box) for crop in crops])
        origin, size, box_origin, box_size = rectangles.reshape(-1, 4, 1, 1, 2).swapaxes(0, 1)
        points = (corners.reshape(len(crops), -1, 2, 2) - box_origin) * size / box_size
        if self.flip_y:
            points[..., 1] = size[..., 1] - points[..., 1]
        points = np.sort(np.rint(points), axis=2)
        low = np.clip(points[:, :, :1], 0, size - 1)
        high = np.clip(points[:, :, 1:], low + 1, size)
        regions: Array = np.concatenate([origin + low, high - low], axis=2)
        return regions.reshape(corners.shape).astype(np.int64)


def _layers(source: Source, framing: Framing) -> Sequence[int]:
    present = range(source.picture.layers or 1)
    if missing := [layer for layer in framing.layers or () if layer not in present]:
        raise InvalidArgumentError(f"the frame has {len(present)} layers, so no layer {missing[0]}")
    return framing.layers or present
