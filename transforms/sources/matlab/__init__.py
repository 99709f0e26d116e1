"""Reads MATLAB files up to version 7.2. Version 7.3 is HDF5."""

import struct

from transforms.sources.api import Format


def is_version_4(head: bytes) -> bool:
    """Recognise version 4, which has no signature, by the header of its first variable."""
    starts = (struct.unpack_from(f"{order}5I", head.ljust(20, b"\0")) for order in "<>")
    return any(kind < 2000 and imaginary < 2 and 0 < name < 256 for kind, _, _, imaginary, name in starts)


FORMAT = Format(
    open="transforms.sources.matlab.source:open_source",
    suffixes=(".mat",),  # Shared with HDF5, which version 7.3 is.
    signatures=(b"MATLAB 5.0 MAT-file",),
    recognises=lambda path, head: path.lower().endswith(".mat") and is_version_4(head),
    secondary=True,
)
