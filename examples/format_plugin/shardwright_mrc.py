"""Adds MRC image stacks, as cryo-electron microscopes write them, to Shardwright: one sample a section."""

import math
import struct

import numpy as np

from shardwright.io import storage
from transforms.sources.api import ArraySource, Column, Field, Format, SourceError

HEADER_BYTES = 1024
DTYPES = {0: "i1", 1: "<i2", 2: "<f4", 6: "<u2", 12: "<f2"}  # By the header's `mode`.


class MrcStack(ArraySource):
    def __init__(self, path, options):
        self.path = path
        with storage.open_ranged(path) as file:  # It may be a URL, or lie in an archive.
            header, size = file.read_at(0, HEADER_BYTES).ljust(HEADER_BYTES), file.size
        width, height, count, mode, extended = struct.unpack_from("<4I76xI", header)
        if mode not in DTYPES:
            raise SourceError(f"its mode is {mode}. Save it little-endian, in mode 0, 1, 2, 6 or 12.")
        self.dtype = np.dtype("u1" if mode == 0 and options.settings.get("unsigned") else DTYPES[mode])
        self.start, self.section = HEADER_BYTES + extended, (height, width)
        self.section_bytes = math.prod(self.section) * self.dtype.itemsize
        if size != self.start + count * self.section_bytes:
            raise SourceError(f"its size does not fit the {count} sections of its header. Fetch it again.")
        self.fields = {"sections": Field(self.dtype.name, (count, height, width), size - self.start)}

    def read(self, dtypes, slices):
        first, count = slices[0].start, slices[0].stop - slices[0].start
        with storage.open_ranged(self.path) as file:
            data = file.read_at(self.start + first * self.section_bytes, count * self.section_bytes)
        sections = np.frombuffer(data, self.dtype).reshape(count, *self.section)
        return {"sections": Column.of(sections[:, *slices[1:]])}


FORMAT = Format(
    open=MrcStack,
    suffixes=(".mrc", ".mrcs"),
    signatures=(b"MAP ",),
    offsets=(208,),
    options={"unsigned": bool},  # Some programs write unsigned bytes in mode 0.
)
