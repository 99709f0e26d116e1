"""Checks that a mask lies on its image: the same size, the same way up, and the same place in space."""

from typing import NamedTuple

import numpy as np

from shardwright.format.meaning import Placement
from transforms.sources.base import Source

_TRANSPOSING = (5, 6, 7, 8)  # The EXIF orientations that swap height and width.
_VOLUME_AXES = ("i", "j", "k")
_TOLERANCE = 0.01  # In pixels. Headers hold 32-bit floats, which programs round differently.


class Extent(NamedTuple):
    """The pixels or voxels that an array covers."""

    size: tuple[int, ...]  # As stored, before any EXIF rotation.
    orientation: int = 1
    placement: Placement | None = None

    @property
    def upright_size(self) -> tuple[int, ...]:
        return self.size[::-1] if self.orientation in _TRANSPOSING else self.size


def extent_of(source: Source, name: str) -> Extent | None:
    """Return the extent of a field, or None if its format does not say which axes are space."""
    field = source.fields[name]
    axes = zip(field.meaning.axes, field.shape, strict=False)
    size = source.image_size or tuple(length or 0 for axis, length in axes if axis.name in _VOLUME_AXES)
    return Extent(size, source.orientation, field.meaning.placement) if size else None


def misfit(image: Extent | None, mask: Extent | None) -> str | None:
    """Say why a mask does not lie on its image, and what to do. None if it does, or if that is unknown."""
    if image is None or mask is None or len(image.size) != len(mask.size):
        return None
    fits = image.upright_size == mask.upright_size
    # Only the sizes can show that a mask was drawn on the upright picture, and not on the stored one.
    if image.orientation != mask.orientation and (image.size == mask.size or not fits):
        return (
            f"the image has the EXIF orientation {image.orientation} and the mask {mask.orientation}, so "
            "they may not overlap once they are turned upright. If the mask was drawn on the upright "
            "picture, save the image with PIL.ImageOps.exif_transpose; if not, remove its EXIF orientation."
        )
    if not fits:
        sizes = [" x ".join(map(str, each.upright_size)) for each in (image, mask)]
        return f"the image is {sizes[0]} and its mask {sizes[1]}, so they do not overlap. Give both one size."
    if image.placement and mask.placement and not _same_place(image.placement, mask.placement, image.size):
        return (
            f"the image lies at {_shown(image.placement)} and its mask at {_shown(mask.placement)}, so they "
            "do not overlap. Resample the mask to the image's grid, or correct its header if that is wrong."
        )
    return None


def _same_place(first: Placement, second: Placement, size: tuple[int, ...]) -> bool:
    if first.system and second.system and first.system != second.system:
        return False
    one, other = np.array(first.affine)[:-1], np.array(second.affine)[:-1]
    if one.shape != other.shape:
        return True
    farthest = np.ones(one.shape[1])
    farthest[: len(size)] = size
    pixel = np.linalg.norm(one[:, :-1], axis=0).min()
    return bool((np.abs(one - other) @ farthest).max() <= _TOLERANCE * pixel)


def _shown(placement: Placement) -> str:
    rows = (np.round(placement.affine[:-1], 6) + 0.0).tolist()
    return f"the affine {rows}" + (f" in {placement.system}" if placement.system else "")
