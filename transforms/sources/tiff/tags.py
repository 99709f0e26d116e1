"""Finds what the pixels of a TIFF series mean: their axes, colours, missing value and place on Earth."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.format.meaning import Axis, Labels, Meaning, Missing, Placement

CHANNEL = Axis("channel", is_channels=True)

_AXES = {"Y": Axis("y"), "X": Axis("x"), "Z": Axis("z"), "T": Axis("time"), "S": CHANNEL, "C": CHANNEL}
_MIN_IS_WHITE, _RGB, _PALETTE, _YCBCR = 0, 2, 3, 6  # Values of PhotometricInterpretation.
_COLOURS = {_RGB: "RGB", 5: "CMYK", _YCBCR: "YCbCr", 8: "Lab"}
_JPEG = (6, 7)
_PIXEL_SCALE, _TIE_POINTS, _TRANSFORMATION, _GEO_KEYS = 33550, 33922, 34264, 34735
_GDAL_METADATA, _GDAL_NODATA = 42112, 42113
_RASTER_TYPE, _GEOGRAPHIC_CRS, _PROJECTED_CRS = 1025, 2048, 3072  # GeoTIFF keys.
_PIXEL_IS_POINT, _USER_DEFINED = 2, 32767


def meaning_of(series: Any) -> Meaning:
    page = series.keyframe
    axes = [_AXES.get(letter, Axis()) for letter in series.axes]
    if "S" in series.axes and "C" in series.axes:
        axes[series.axes.index("C")] = Axis()
    for axis, letter in enumerate(series.axes):
        names = _channel_names(series, letter) if axes[axis] == CHANNEL else []
        if len(names) == series.shape[axis] and all(names):
            axes[axis] = replace(CHANNEL, labels=Labels.of(names))
    colours = colours_of(page)
    if series.kind == "shaped" and "SYX" in series.axes and page.photometric == _RGB:
        # tifffile marks any stack of three or four planes as RGB, unless it is told otherwise.
        axes[series.axes.index("S")], colours = Axis(), None
    return Meaning(tuple(axes), _packing(page), _nodata(page), _placement(page), colours)


def palette_of(series: Any) -> np.ndarray | None:
    """Return the RGB colour of each index. In ImageJ's files a palette only tints measured values."""
    page = series.keyframe
    if page.photometric != _PALETTE or page.colormap is None or page.parent.is_imagej:
        return None
    colours: np.ndarray = page.colormap.T
    if colours.max() < 256:
        return colours.astype(np.uint8)
    is_8_bit = ((colours % 256 == 0) | (colours % 257 == 0)).all()
    return (colours >> 8).astype(np.uint8) if is_8_bit else colours


def colours_of(page: Any) -> str | None:
    if page.photometric == _MIN_IS_WHITE and page.bitspersample > 1:
        return "inverted grey"
    is_rgb = page.photometric == _RGB or (page.photometric == _YCBCR and page.compression in _JPEG)
    if is_rgb:
        return "RGBA" if page.samplesperpixel == 4 else "RGB"
    return _COLOURS.get(page.photometric, "L" if page.samplesperpixel == 1 else None)


def scales_and_offsets(page: Any) -> tuple[list[float], list[float]]:
    """Return the scale and the offset that GDAL's metadata gives each band, by default 1 and 0."""
    scales, offsets = _by_band(page, "scale"), _by_band(page, "offset")
    return [float(text or 1) for text in scales], [float(text or 0) for text in offsets]


def _by_band(page: Any, role: str) -> list[str]:
    """Return one item of GDAL's metadata for each band, or "" where a band has none."""
    found = [""] * page.samplesperpixel
    for attributes, value in re.findall(r"<Item([^>]*)>([^<]+)<", str(page.tags.valueof(_GDAL_METADATA, ""))):
        named = dict(re.findall(r'(\w+)="([^"]*)"', attributes))
        if named.get("role") == role and (band := int(named.get("sample", 0))) < len(found):
            found[band] = value
    return found


def _channel_names(series: Any, letter: str) -> list[str]:
    """Return the descriptions of GDAL's bands, or the names of the channels in an OME file of one image."""
    if letter == "S":
        return _by_band(series.keyframe, "description")
    return re.findall(r'<(?:\w+:)?Channel\b[^>]*?\sName="([^"]*)"', series.parent.ome_metadata or "")


def _packing(page: Any) -> str | None:
    """Describe a scale and an offset as the units of the stored values, so that files must agree on them."""
    scales, offsets = scales_and_offsets(page)
    found = [f"scale {n:g}" for n in scales if n != 1] + [f"offset {n:g}" for n in offsets if n]
    return ", ".join(dict.fromkeys(found)) or None


def _nodata(page: Any) -> Missing | None:
    text = str(page.tags.valueof(_GDAL_NODATA, "")).strip().replace(",", ".")
    if not text or page.dtype.kind not in "iuf":
        return None
    value = int(text) if text.lstrip("-").isdecimal() else float(text)
    if page.dtype.kind == "f":
        largest = float(np.finfo(page.dtype).max)
        if 0.99999 < abs(value) / largest < 1.00001:  # Programs print the lowest float with too few digits.
            value = largest if value > 0 else -largest
        return Missing((float(page.dtype.type(value)),)) if abs(value) <= largest else None
    bounds = np.iinfo(page.dtype)
    return Missing((int(value),)) if bounds.min <= value <= bounds.max and value == int(value) else None


def _placement(page: Any) -> Placement | None:
    """Return the affine from a pixel corner's row and column to x and y."""
    matrix, ties = page.tags.valueof(_TRANSFORMATION), page.tags.valueof(_TIE_POINTS)
    if matrix is not None:
        affine = np.reshape(matrix, (4, 4))[:2, [1, 0, 3]].astype(float)
    elif ties is None:
        return None
    elif len(points := np.reshape(ties, (-1, 6))) >= 3:
        pixels = np.column_stack([points[:, 1], points[:, 0], np.ones(len(points))])
        affine = np.linalg.lstsq(pixels, points[:, 3:5], rcond=None)[0].T
    else:
        column, row, _, x, y, _ = points[0]
        width, height = page.tags.valueof(_PIXEL_SCALE, (1.0, 1.0))[:2]
        affine = np.array([[0, width, x - column * width], [-height, 0, y + row * height]])
    entries = page.tags.valueof(_GEO_KEYS, ())
    keys = dict(zip(entries[4::4], entries[7::4], strict=False))
    if keys.get(_RASTER_TYPE) == _PIXEL_IS_POINT:
        affine[:, 2] -= affine[:, :2].sum(axis=1) / 2
    code = keys.get(_PROJECTED_CRS) or keys.get(_GEOGRAPHIC_CRS)
    system = f"EPSG:{code}" if code and code != _USER_DEFINED else None
    return Placement((*map(tuple, affine.tolist()), (0.0, 0.0, 1.0)), system)
