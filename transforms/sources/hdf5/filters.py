"""Undoes the usual HDF5 filters, with native code that lets other threads run."""

import numpy as np
from isal import igzip_lib

from transforms.sources.common.streams import InflateError

DEFLATE, SHUFFLE, FLETCHER32 = 1, 2, 3
PIPELINES = {
    (),
    *((*before, DEFLATE, *after) for before in ((), (SHUFFLE,)) for after in ((), (FLETCHER32,))),
    *((FLETCHER32, *before, DEFLATE) for before in ((), (SHUFFLE,))),  # The order of netCDF and PyTables.
}


def unfilter(data: memoryview, filters: tuple[int, ...], itemsize: int, size: int) -> memoryview | None:
    """Decode a chunk to `size` bytes; None if it fails a checksum or is not what the filters make."""
    for step in reversed(filters):
        if step == DEFLATE:
            inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
            try:
                data = memoryview(inflater.decompress(data, size + 8))
            except InflateError:
                return None
            if not inflater.eof:  # Only at the end has the stream's own checksum been compared.
                return None
        elif step == SHUFFLE:
            data = _unshuffle(data, itemsize)
        elif _passes_fletcher32(data):
            data = data[:-4]
        else:
            return None
    return data if len(data) == size else None


def _unshuffle(data: memoryview, width: int) -> memoryview:
    if width == 1:
        return data
    shuffled = np.frombuffer(data, np.uint8)
    plain = np.empty_like(shuffled)
    size = len(shuffled) - len(shuffled) % width
    plain[size:] = shuffled[size:]
    planes, items = shuffled[:size].reshape(width, -1), plain[:size].reshape(-1, width)
    if width > 8:
        items[...] = planes.T
    else:
        for position, plane in enumerate(planes):
            items[:, position] = plane
    return plain.data


def _passes_fletcher32(data: memoryview) -> bool:
    body = bytes(data[:-4])
    words = np.frombuffer(body + b"\0" * (len(body) % 2), ">u2").astype(np.uint64)
    low = int(words.sum())
    high = int((words.cumsum() % 0xFFFF).sum())
    # The sums are in ones' complement: only all-zero data gives 0.
    expected = ((high - 1) % 0xFFFF + 1 << 16 | (low - 1) % 0xFFFF + 1) if low else 0
    return expected == int.from_bytes(data[-4:], "little")
