"""Reads JPEG, PNG and similar files."""

from transforms.sources.api import Format

INDICES = "indices"  # A hidden field: the numbers that a palette image stores in place of its colours.
PALETTE_COLOURS, STORED_DEPTH = "palette colours", "stored depth"  # Values of `Meaning.decoding`.

FORMAT = Format(
    open="transforms.sources.image.source:open_source",
    suffixes=(
        *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".ppm", ".pgm", ".pbm", ".pnm"),
        *(".jp2", ".j2k", ".avif", ".heic", ".heif", ".jxl"),
    ),
    signatures=(b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n", b"GIF87a", b"GIF89a"),
    one_sample=True,
    secondary=True,
)
