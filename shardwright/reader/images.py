"""Decodes image files to RGB pixels at their own depth. All readers share it."""

import contextlib
import io
from collections.abc import Iterator

import numpy as np
from PIL import Image, ImageOps, features

from shardwright.errors import DamageError, ShardwrightError

_AVIF = ("AVIF",) if "avif" in features.modules and features.check_module("avif") else ()
# Some of Pillow's other plugins start programs, such as Ghostscript.
IMAGE_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "JPEG2000", "TIFF", *_AVIF)
_FAILURES = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_TIFF_BITS, _TIFF_KIND = 258, 339
_DEEP_GREYS = ("uint16", "int16", "int32", "float32")  # What Pillow reads unchanged, with one channel.
_AS_PIXELS = "Convert it with `load: array`, or read it without decode_images."


def is_image(data: bytes) -> bool:
    """Return True if the bytes start as an image file does, even a TIFF that Pillow cannot read."""
    with contextlib.suppress(*_FAILURES):
        return bool(Image.open(io.BytesIO(data), formats=IMAGE_FORMATS))
    return data.startswith(_TIFF_STARTS)


def is_drawn(data: bytes) -> bool:
    """Return True for a lossless file with one channel or a palette, which is how masks are saved."""
    with contextlib.suppress(*_FAILURES):
        image = Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
        return image.format != "JPEG" and len(image.getbands()) == 1
    return False


def decode_image(
    data: bytes, name: str, size: tuple[int, int] | None = None, *, nearest: bool = False
) -> np.ndarray:
    """Return upright RGB pixels: uint8, or the file's own dtype if that is deeper. Perhaps resize them."""
    with _opened(data, name) as image:
        dtype = _stored_dtype(image, data)
        if dtype != "uint8" and not (dtype in _DEEP_GREYS and image.mode[0] in "IF"):
            raise ShardwrightError(
                f"an image of '{name}' holds {dtype} values, which Pillow would change. {_AS_PIXELS}"
            )
        ImageOps.exif_transpose(image, in_place=True)
        if dtype == "uint8":
            image = _as_rgb(image)
        elif size and not nearest:
            image = Image.fromarray(np.asarray(image).astype(np.float32))
        if size and not nearest:
            image = image.resize(size[::-1], Image.Resampling.BILINEAR)
        pixels = np.asarray(image)
    pixels = resize_nearest(pixels, size) if size and nearest else pixels
    if dtype == "uint8":
        return pixels
    if pixels.dtype.kind == "f" and dtype != "float32":
        pixels = np.rint(pixels.astype(np.float64)).clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.repeat(pixels.astype(dtype)[..., None], 3, axis=-1)


def resize_nearest(array: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize the first two axes, giving each new pixel the value under its centre."""
    if 0 in array.shape[:2]:
        return np.zeros((*size, *array.shape[2:]), array.dtype)
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(size, array.shape, strict=False)
    )
    return array.take(rows, axis=0).take(columns, axis=1)


def open_rgb(data: bytes, name: str, *, at_least: int | None = None) -> Image.Image:
    """Decode an image for display, with a deep one stretched. A JPEG may shrink to `at_least` pixels."""
    with _opened(data, name) as image:
        if at_least:
            image.draft(None, (at_least, at_least))
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode[0] in "IF":
            values = np.nan_to_num(np.asarray(image, np.float64), posinf=0, neginf=0)
            image = Image.fromarray(((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8))
        return _as_rgb(image)


def _as_rgb(image: Image.Image) -> Image.Image:
    image.load()
    image.info.pop("transparency", None)
    return image if image.mode == "RGB" else image.convert("RGB")


@contextlib.contextmanager
def _opened(data: bytes, name: str) -> Iterator[Image.Image]:
    try:
        yield Image.open(io.BytesIO(data), formats=IMAGE_FORMATS)
    except Image.UnidentifiedImageError:
        fix = f" {_AS_PIXELS}" if data.startswith(_TIFF_STARTS) else ""
        raise DamageError(f"a value of '{name}' is no image that Pillow can decode.{fix}") from None
    except _FAILURES as error:
        raise DamageError(f"a value of '{name}' cannot be decoded as an image ({error})") from None


def _stored_dtype(image: Image.Image, data: bytes) -> str:
    """Name the type of the values in the file, such as "uint12". Pillow's mode does not always show it."""
    kind, bits = "uint", 8
    if image.format == "PNG":
        bits = data[24]
    elif image.format == "TIFF":
        bits, code = (int(np.max(image.tag_v2.get(tag, 1))) for tag in (_TIFF_BITS, _TIFF_KIND))  # type: ignore[attr-defined]
        kind = {2: "int", 3: "float"}.get(code, kind)
    elif image.format == "JPEG2000":
        depth = data[data.index(b"\xff\x4f\xff\x51") + 42]  # Of the first component, in the SIZ segment.
        kind, bits = "signed " if depth & 128 else kind, (depth & 127) + 1
    elif image.format == "PPM" and image.mode != "1":
        decoder, _, _, settings = image.tile[0]  # type: ignore[attr-defined]
        if image.mode == "F":
            return "float32"
        most = settings[-1] if decoder.startswith("ppm") else 65535 if image.mode[0] == "I" else 255
        return "uint8" if most <= 255 else "uint16" if most == 65535 else f"0 to {most}"
    return f"{kind}{max(bits, 8)}"
