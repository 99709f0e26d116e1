"""Tells whether an image file is whole, at less than the cost of decoding it."""

import io
import math
import re

from PIL import Image, UnidentifiedImageError

from shardwright import kernel
from shardwright.errors import SourceError
from shardwright.reader.images import IMAGE_FORMATS
from transforms.sources.api import decoding

IMAGE_PIXELS = 178_956_970  # Pillow's own limit, so readers can decode whatever is stored.

_PIXELS_PER_BYTE = 1000  # About the most that deflate packs.
_UNREAD = re.compile(rb"(?s)....ftyp(?:avi[fs]|hei[cxms]|hev[cx]|m[is]f1)|\xff\x0a|....JXL ")
# libjpeg's warnings that mean lost pixels. It paints those grey and goes on, and Pillow does not tell.
_LOST_DATA = re.compile("premature end of data segment|instead of RST")
_MARKER, _RESTARTS, _END_OF_IMAGE = re.compile(rb"\xff[\xc0-\xfe]"), range(0xD0, 0xD8), 0xD9


def check_image(data: bytes) -> tuple[int, int]:
    """Return an image's height and width as stored. Raises SourceError if it is damaged or too large."""
    height, width, has_metadata = (kernel.native and kernel.native.sound_jpeg(data)) or (0, 0, True)
    if not has_metadata and height * width <= IMAGE_PIXELS:
        return height, width
    with decoding("image"):
        image = open_image(data)
        size = image.height, image.width
        if image.format == "PNG" and math.prod(size) <= _PIXELS_PER_BYTE * len(data):
            image.verify()  # Checksums cover every byte, so there is no need to inflate them.
        elif not height and not (image.format in ("JPEG", "MPO") and _decodes_strictly(data)):
            image.draft("L", (1, 1))  # A JPEG is then read to its end, but decoded at an eighth of its size.
            image.load()
    return size


def open_image(data: bytes) -> Image.Image:
    """Read an image's header with Pillow. The caller reports other errors, as `decoding` does."""
    too_large = f"it claims more pixels than the limit of {IMAGE_PIXELS:,}. If it has, save it as a TIFF."
    try:
        image = Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
    except Image.DecompressionBombError as error:
        raise SourceError(too_large) from error
    except UnidentifiedImageError as error:
        if _UNREAD.match(data):
            raise SourceError(
                "it is a HEIC, AVIF or JPEG XL image, which cannot be read here. Save it as PNG or JPEG."
            ) from error
        raise ValueError("its start is damaged, or is not that of an image") from error
    if math.prod(image.size) > IMAGE_PIXELS:  # The user's code may have lifted Pillow's limit.
        raise SourceError(too_large)
    return image


def _decodes_strictly(data: bytes) -> bool:
    """Tell whether libjpeg decodes a JPEG without a warning. Raises ValueError if it warns of lost data."""
    import simplejpeg

    try:
        simplejpeg.decode_jpeg(data, "GRAY", min_height=1, min_width=1, min_factor=8, strict=True)
    except ValueError as error:
        if _LOST_DATA.search(str(error)):
            raise
        # Only the first warning is told, and stray bytes before a restart marker may or may not be damage.
        if "before marker 0xd" in str(error):
            _check_restart_markers(data)
        return False
    return True


def _check_restart_markers(data: bytes) -> None:
    """Raise ValueError unless the restart markers of each scan count 0 to 7, over and over."""
    position, expected = 2, 0
    while (found := _MARKER.search(data, position)) and (marker := found[0][1]) != _END_OF_IMAGE:
        position = found.end()
        if marker not in _RESTARTS:
            position, expected = position + int.from_bytes(data[position : position + 2]), 0
        elif marker == _RESTARTS[expected % 8]:
            expected += 1
        else:
            raise ValueError(f"data is missing before byte {position}")
