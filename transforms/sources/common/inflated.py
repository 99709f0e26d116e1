"""Opens a file for scattered reads, also if it is compressed as a whole."""

from shardwright.io import storage
from shardwright.io.ranged_file import MemoryFile, RangedFile
from transforms.sources.api import check_claimed_size
from transforms.sources.common.streams import is_compressed, open_decompressed

_PIECE_BYTES = 16 << 20


class InflatedFile(MemoryFile):
    """The content of a compressed file. It is costly to open again."""


def open_inflated(path: str) -> RangedFile:
    """Open a file in place or, if it is gzip, bzip2 or xz, inflate it into memory."""
    file = storage.open_ranged(path)
    if not is_compressed(bytes(file.read_at(0, 16))):
        return file
    data = bytearray()
    with file, open_decompressed(path) as stream:
        while piece := stream.read(_PIECE_BYTES):
            data += piece
            check_claimed_size(len(data), file.size)
    return InflatedFile(path, data)  # type: ignore[arg-type]
