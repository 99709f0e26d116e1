"""Serves records by number from shards that can only be read from start to end."""

import bisect
import collections
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from shardwright.format.snapshot import StoredShard
from shardwright.reader.shards import ShardReader
from shardwright.tfrecord.reader import RecordBuffer


@dataclass
class _Cursor:
    """How far one shard has been read, and the blocks of it that are still in memory."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    unread: Iterator[RecordBuffer] | None = None
    firsts: list[int] = field(default_factory=lambda: [0])  # Of each block so far, and of the next.
    held: dict[int, RecordBuffer] = field(default_factory=dict)


class Streams:
    """Reads each shard forward, and keeps the latest `budget` bytes. Going back further starts it again."""

    def __init__(self, reader: ShardReader, budget: int) -> None:
        self._reader, self._room = reader, budget
        self._cursors: dict[str, _Cursor] = {}
        self._oldest_first: collections.deque[tuple[str, _Cursor, int, int]] = collections.deque()
        self._lock = threading.Lock()

    def blocks(self, stored: StoredShard, records: np.ndarray) -> Iterator[tuple[RecordBuffer, slice]]:
        """Yield the blocks that hold some ascending records, each with its part of `records`."""
        cursor, done = self._cursors.setdefault(stored.shard.name, _Cursor()), 0
        while done < len(records):
            with cursor.lock:
                block = self._block_of(stored, cursor, int(records[done]))
            end = int(records.searchsorted(block.first + block.records))
            yield block, slice(done, end)
            done = end

    def _block_of(self, stored: StoredShard, cursor: _Cursor, record: int) -> RecordBuffer:
        if record < cursor.firsts[-1]:
            place = bisect.bisect_right(cursor.firsts, record)
            block = cursor.held.get(cursor.firsts[place - 1])
            if block is not None and record < block.first + block.records:
                return block
            cursor.unread, cursor.firsts = None, cursor.firsts[:place]
        # Taken while it is read, so that after an error the next reader starts anew.
        unread, cursor.unread = cursor.unread or self._reader.buffers(stored, cursor.firsts[-1]), None
        for block in unread:
            block = block._replace(data=block.data.copy())
            if block.first + block.records >= stored.shard.records:
                collections.deque(unread, 0)  # At its end, the shard is compared with the manifest.
            self._hold(stored.shard.name, cursor, block)
            if record < cursor.firsts[-1]:
                cursor.unread = unread
                return block
        raise AssertionError("a shard that is shorter than its manifest says raises an error")

    def _hold(self, name: str, cursor: _Cursor, block: RecordBuffer) -> None:
        cursor.firsts.append(block.first + block.records)
        with self._lock:
            cursor.held[block.first] = block
            size = block.data.nbytes + block.bounds.nbytes
            self._oldest_first.append((name, cursor, block.first, size))
            self._room -= size
            while self._room < 0 and len(self._oldest_first) > 1:
                name, cursor, first, size = self._oldest_first.popleft()
                self._room += size
                cursor.held.pop(first, None)
                if not cursor.held:
                    self._cursors.pop(name, None)  # Which closes its file.
