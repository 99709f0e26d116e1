"""Opens a TIFF file, and reads parts of its images by decoding only the tiles or strips that they touch.

As in tifffile, a "segment" is a tile or a strip: the unit in which a page is compressed.
"""

import contextlib
import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from shardwright.errors import ShardwrightError, SourceError
from shardwright.io import storage
from transforms.sources.api import Slices, decoding, import_extra
from transforms.sources.common.slices import on_all_axes, sliced_shape

# Gives the tile or strip with this number in this page, with five axes as `SegmentIndex.page_shape` has.
Decode = Callable[[int, int], np.ndarray | None]

_CACHE_BYTES = 64 << 20


class SegmentCache:
    """Keeps the decoded segments that a read has used only in part, for the reads that follow.

    Reads go through an image row by row. So a segment is dropped for one of a later row, and never for one of
    its own: a row that is larger than the cache would else push out each segment before its next use.
    """

    def __init__(self) -> None:
        self._rows: dict[object, dict[tuple[int, int], np.ndarray]] = {}
        self._lock = threading.Lock()

    def get(self, row: object, key: tuple[int, int]) -> np.ndarray | None:
        return self._rows.get(row, {}).get(key)

    def add(self, row: object, key: tuple[int, int], segment: np.ndarray) -> None:
        with self._lock:
            own = self._rows.setdefault(row, {})
            while (sum(map(len, self._rows.values())) + 1) * segment.nbytes > _CACHE_BYTES or len(
                self._rows
            ) > 2:
                if (oldest := next((each for each in self._rows if each != row), None)) is None:
                    return
                del self._rows[oldest]
            own[key] = segment


@dataclass(frozen=True)
class SegmentIndex:
    """Says where each segment of an array lies in the file, so that workers need not parse its tags again."""

    shape: tuple[int, ...]
    dtype: np.dtype
    page_shape: tuple[int, ...]  # Separate samples, depth, height, width, interleaved samples.
    segment_shape: tuple[int, ...]
    spans: np.ndarray  # For each page and each of its segments, the offset and the size in the file.
    keyframes: Sequence[int]  # For each page, the one whose tags say how to decode it.
    jpeg_tables: Sequence[bytes | None]
    fill: int | float  # For the segments that a sparse file leaves out.

    @classmethod
    def of(cls, pages: Sequence[Any], shape: tuple[int, ...]) -> Self | None:
        """Describe tifffile's pages. None if they are not a plain stack that makes up this shape."""
        first = pages[0].keyframe
        segment: tuple[int, ...]
        if first.is_tiled:
            segment = (1, first.tiledepth, first.tilelength, first.tilewidth, first.shaped[4])
        else:
            segment = (1, 1, min(first.rowsperstrip, first.imagelength), *first.shaped[3:])
        inner, outer = ([length for length in each if length != 1] for each in (first.shaped, shape))
        keyframes = {page.keyframe.hash: page.keyframe for page in pages}
        count = math.prod(first.chunked)
        if (
            outer[len(outer) - len(inner) :] != inner
            or math.prod(shape) != len(pages) * math.prod(inner)
            or first.jpegheader is not None
            or any((each.chunks, each.shaped) != (first.chunks, first.shaped) for each in keyframes.values())
            or any(not isinstance(each.index, int) or each.is_subifd for each in keyframes.values())
        ):
            return None
        if any(min(len(page.dataoffsets), len(page.databytecounts)) < count for page in pages):
            raise ValueError("some of its tiles or strips are missing")
        spans = np.array(
            [(page.dataoffsets[:count], page.databytecounts[:count]) for page in pages], np.int64
        )
        numbers = [keyframes[page.keyframe.hash].index for page in pages]
        tables = [page.jpegtables for page in pages]
        return cls(
            shape, first.dtype, first.shaped, segment, spans.swapaxes(1, 2), numbers, tables, first.nodata
        )

    @property
    def segment_bytes(self) -> int:
        return math.prod(self.segment_shape) * self.dtype.itemsize

    @property
    def chunks(self) -> tuple[int, ...]:
        """Return the lengths to which reads are best aligned. The cache makes a segment's height free."""
        lengths = {axis: self.segment_shape[own] for own, axis in self._page_axes().items() if own != 2}
        return tuple(min(lengths.get(axis, 1), length) for axis, length in enumerate(self.shape))

    def read(self, slices: Slices, decode: Decode, cache: SegmentCache) -> np.ndarray:
        slices, axes = on_all_axes(slices, self.shape), self._page_axes()
        stacked = [axis for axis in range(len(self.shape)) if axis not in axes.values()]
        pages = np.arange(len(self.spans)).reshape([self.shape[axis] for axis in stacked])
        pages = pages[tuple(slices[axis] for axis in stacked)].reshape(-1)
        inner = tuple(slices[axes[own]] if own in axes else slice(0, 1) for own in range(5))
        result = np.empty((len(pages), *sliced_shape(inner)), self.dtype)
        counts = [
            -(-length // step) for length, step in zip(self.page_shape, self.segment_shape, strict=True)
        ]
        overlaps = list(map(_overlaps, inner, self.segment_shape))
        for target, page in zip(result, pages.tolist(), strict=True):
            for touched in itertools.product(*overlaps):
                place, into, out_of = zip(*touched, strict=True)
                row, key = (int(pages[0]), place[2]), (page, int(np.ravel_multi_index(place, counts)))
                if (segment := cache.get(row, key)) is None:
                    segment = decode(*key)
                    if segment is not None and segment[out_of].size < segment.size:
                        cache.add(row, key, segment)
                target[into] = self.fill if segment is None else segment[out_of]
        return result.reshape(sliced_shape(slices))

    def _page_axes(self) -> dict[int, int]:
        """Map the axes of a page that are longer than 1 to those of the array."""
        own, whole = (
            [n for n, length in enumerate(each) if length != 1] for each in (self.page_shape, self.shape)
        )
        return dict(zip(reversed(own), reversed(whole), strict=False))


def _overlaps(wanted: slice, step: int) -> list[tuple[int, slice, slice]]:
    """List the segments on one axis, each with its place in what is wanted, and the part of it that is."""
    found = []
    for number in range(wanted.start // step, -(-wanted.stop // step)):
        origin = number * step
        start, stop = max(wanted.start, origin), min(wanted.stop, origin + step)
        into = slice(start - wanted.start, stop - wanted.start)
        found.append((number, into, slice(start - origin, stop - origin)))
    return found


@contextlib.contextmanager
def opened(path: str) -> Iterator[Any]:
    """Open a file with tifffile, and report what goes wrong meanwhile as damage to it."""
    tifffile = import_extra("tifffile", "tiff")
    with (
        reporting_damage(path),
        storage.open_stream(path) as file,
        _logged_errors_raised(),
        # Left to itself, tifffile opens any file that OME metadata names.
        tifffile.TiffFile(file, name="image.tif", _multifile=False) as tiff,
    ):
        yield tiff


@contextlib.contextmanager
def reporting_damage(path: str) -> Iterator[None]:
    with decoding("TIFF file"):
        try:
            yield
        except (ValueError, ImportError, NotImplementedError) as error:
            if "imagecodecs" not in str(error):
                raise
            raise ShardwrightError(f"{path}: {error}. Install it with `pip install imagecodecs`.") from error


def check_pages(pages: Sequence[Any], size: int) -> None:
    """Refuse the gaps that tifffile would fill with zeros."""
    for page in pages:
        if page is None:
            raise SourceError("some of its planes are missing, or in other files. Save it as one file.")
        if any(sum(piece) > size for piece in zip(page.dataoffsets, page.databytecounts, strict=True)):
            raise ValueError("it is cut short")


@contextlib.contextmanager
def _logged_errors_raised() -> Iterator[None]:
    """Raise the damage that tifffile only logs, such as a stack that ends early."""
    thread, errors = threading.get_ident(), []

    def note(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.ERROR:
            errors.append(record.getMessage().rpartition("> ")[2])
        return record.thread != thread

    logger = logging.getLogger("tifffile")
    logger.addFilter(note)
    try:
        yield
    finally:
        logger.removeFilter(note)
    if errors:
        raise ValueError(errors[0])
