"""Checks that a mask lies on its image: the same size, the same way up, and the same place in space."""

import re
from typing import NamedTuple

from shardwright.format.meaning import NO_MEANING, Meaning, conflict
from transforms.sources.base import Source

_TRANSPOSING = (5, 6, 7, 8)  # The EXIF orientations that swap height and width.
_VOLUME_AXES = ("i", "j", "k")
_MASK_NAME = re.compile(r"(?<![a-z])(mask|seg|segmentation|annotation|gt|label)s?(?![a-z])", re.IGNORECASE)


class Extent(NamedTuple):
    """The pixels or voxels that an array covers."""

    size: tuple[int, ...]  # As stored, before any EXIF rotation.
    orientation: int = 1
    meaning: Meaning = NO_MEANING

    @property
    def upright_size(self) -> tuple[int, ...]:
        return self.size[::-1] if self.orientation in _TRANSPOSING else self.size


def is_mask_name(name: str) -> bool:
    return _MASK_NAME.search(name) is not None


def extent_of(source: Source, name: str) -> Extent | None:
    """Return the extent of a field, or None if its format does not say which axes are space."""
    field = source.fields[name]
    axes = zip(field.meaning.axes, field.shape, strict=False)
    size = source.image_size or tuple(length or 0 for axis, length in axes if axis.name in _VOLUME_AXES)
    return Extent(size, source.orientation, field.meaning) if size else None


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
    placed = [Meaning(placement=each.meaning.placement) for each in (mask, image)]
    if cause := conflict(placed[0], placed[1], "its image", partners=True):
        return f"the mask {cause}. Resample it to the image's grid, or correct its header if that is wrong."
    return None
