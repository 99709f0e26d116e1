"""Declares the formats that do not yet do so in their own modules."""

from collections.abc import Mapping
from typing import Any

from transforms.sources.api import Format
from transforms.sources.registry import detect_format, format_by_name, formats, open_source, stem_of

__all__ = ["detect_format", "format_by_name", "open_source", "stem_of"]


def __getattr__(name: str) -> Mapping[str, Any]:
    if name == "FORMATS":
        return formats()
    raise AttributeError(name)


PICKLE = Format(
    open="transforms.sources.pickle.contents:open_source",
    suffixes=(".pkl", ".pickle", ".pck", ".p", ".pklz"),
    signatures=(b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
    appendable=True,
    holds_gil=True,
)

CSV = Format(
    open="transforms.sources.csv.source:open_source",
    suffixes=(".csv", ".tsv", ".tab"),
    is_table=True,
    appendable=True,
)

IMAGE = Format(
    open="transforms.sources.image:open_source",
    suffixes=(
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".ppm", ".pgm", ".pbm", ".pnm"),
        *(".jp2", ".j2k", ".avif", ".heic", ".heif", ".jxl"),
    ),
    signatures=(b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", b"GIF87a", b"GIF89a"),
    one_sample=True,
    secondary=True,
)
