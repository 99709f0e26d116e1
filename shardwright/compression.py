"""Writing gzip and zlib streams with ISA-L."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from isal import isal_zlib

from shardwright.schema import Compression

_WINDOW_BITS = {"gzip": 31, "zlib": 15}
_LEVEL = 2
# ISA-L's output depends on how its input is cut, so it always gets pieces of this size.
_PIECE = 1 << 20

Write = Callable[[Any], object]


@contextlib.contextmanager
def compressing(write: Write, compression: Compression) -> Iterator[Write]:
    """A function that takes bytes and passes them to `write` compressed. Equal data gives equal bytes."""
    if compression == "none":
        yield write
        return
    compressor = isal_zlib.compressobj(_LEVEL, wbits=_WINDOW_BITS[compression])
    held = bytearray()

    def write_compressed(data: Any) -> None:
        view = memoryview(data)
        while len(held) + len(view) >= _PIECE:
            piece, view = view[: _PIECE - len(held)], view[_PIECE - len(held) :]
            write(compressor.compress(held + piece if held else piece))
            held.clear()
        held.extend(view)

    yield write_compressed
    write(compressor.compress(held) + compressor.flush())
