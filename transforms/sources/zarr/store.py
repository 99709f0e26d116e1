"""Lets the zarr library read an array's chunks from any storage: a disk, a URL or an archive."""

import asyncio
from typing import Any

import zarr
from zarr.abc.store import OffsetByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.storage import MemoryStore, StorePath

from shardwright.io import storage


def open_array(folder: str, metadata: dict[str, Any]) -> Any:
    """Open the array in a folder, with metadata that has been read and checked."""
    last = metadata.get("compressor") or (metadata.get("codecs") or [{}])[-1]
    is_blosc = isinstance(last, dict) and "blosc" in str(last.get("id") or last.get("name"))
    return zarr.Array.from_dict(StorePath(_Chunks(folder, is_blosc)), metadata)


class _Chunks(MemoryStore):
    """A read-only store. An absent chunk is None, which zarr reads as the fill value."""

    def __init__(self, folder: str, is_blosc: bool) -> None:
        super().__init__(read_only=True)
        self._folder, self._is_blosc = folder, is_blosc

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        try:
            data = await asyncio.to_thread(self._read, key, byte_range)
        except FileNotFoundError:
            return None
        return prototype.buffer.from_bytes(data)

    def _read(self, key: str, wanted: Any) -> bytes | bytearray:
        path = storage.join(self._folder, key)
        if wanted is None:
            data = storage.read_bytes(path)
            # Blosc believes the size in its header, and would decode whatever follows in memory.
            if not data or (self._is_blosc and len(data) < max(16, int.from_bytes(data[12:16], "little"))):
                raise ValueError(f"its chunk {key} is cut short")
            return data
        with storage.open_ranged(path) as file:
            match wanted:
                case RangeByteRequest(start=start, end=end):
                    pass
                case OffsetByteRequest(offset=start):
                    end = file.size
                case SuffixByteRequest(suffix=length):
                    start, end = file.size - length, file.size
            if start < 0 or end > file.size:
                raise ValueError(f"its shard {key} is cut short")
            return file.read_at(start, end - start)
