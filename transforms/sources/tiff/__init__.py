"""Reads TIFF files. `source` makes the fields, `pixels` reads parts of them, `tags` gives their meaning."""

from transforms.sources.api import Format

FORMAT = Format(
    open="transforms.sources.tiff.source:open_source",
    suffixes=(".tif", ".tiff", ".btf"),
    signatures=(b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    options={"channels_last": bool},
    one_sample=True,
    secondary=True,
)
