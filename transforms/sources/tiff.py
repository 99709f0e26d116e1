"""Reads a TIFF file as the array that `tifffile.imread` gives."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shardwright.errors import ShardwrightError, SourceError
from shardwright.example.columns import Column
from shardwright.io import storage
from transforms.sources.base import UNNAMED, Box, Field, ReadOptions, Source
from transforms.sources.common.boxes import Contiguous
from transforms.sources.common.decoded import DecodedSource, check_claimed_size, decoding, import_extra
from transforms.sources.common.members import field_of


def open_source(path: str, options: ReadOptions) -> Source:
    with _opened(path) as tiff:
        series, size = tiff.series[0], tiff.filehandle.size
        dtype = np.dtype(series.dtype).newbyteorder(tiff.byteorder)
        field = replace(field_of(dtype, series.shape), variable_shape=True)
        check_claimed_size(field.nbytes, size)
        source: Source
        if series.dataoffset is not None and series.transform is None:
            if series.dataoffset + field.nbytes > size:
                raise ValueError("it is cut short")
            source = _InPlace(path, field, Contiguous(series.dataoffset, dtype, series.shape))
        else:
            _check_pages(series, size)
            source = DecodedSource({UNNAMED: field}, functools.partial(_decode, path))
        if others := [other for other in tiff.series[1:] if not other.keyframe.is_reduced]:
            source.warnings = [
                f"only the first of its {len(others) + 1} image series is read. "
                "To take the others, read it with a function in `source.loader`."
            ]
    return source


class _InPlace(Source):
    """Reads parts of an image or stack that lies uncompressed in one piece."""

    one_sample = True

    def __init__(self, path: str, field: Field, layout: Contiguous) -> None:
        self.fields = {UNNAMED: field}
        self._path = path
        self._layout = layout

    def read(self, dtypes: Mapping[str, str], box: Box) -> dict[str, Column]:
        with storage.open_ranged(self._path) as file:
            return dict.fromkeys(dtypes, Column.of(self._layout.read(file, box)))

    def opener(self) -> Callable[[], Source]:
        return functools.partial(_InPlace, self._path, self.fields[UNNAMED], self._layout)


def _check_pages(series: Any, size: int) -> None:
    """Refuse the gaps that tifffile would fill with zeros."""
    for page in series:
        if page is None:
            raise SourceError("some of its planes are missing, or in other files. Save it as one file.")
        if any(sum(piece) > size for piece in zip(page.dataoffsets, page.databytecounts, strict=True)):
            raise ValueError("it is cut short")


def _decode(path: str) -> dict[str, np.ndarray]:
    with _opened(path) as tiff:
        return {UNNAMED: tiff.asarray(maxworkers=1)}


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Any]:
    tifffile = import_extra("tifffile", "tiff")
    with decoding("TIFF file"), storage.open_stream(path) as file, _logged_errors_raised():
        try:
            # Left to itself, tifffile opens any file that OME metadata names.
            with tifffile.TiffFile(file, name="image.tif", _multifile=False) as tiff:
                yield tiff
        except (ValueError, ImportError, NotImplementedError) as error:
            if "imagecodecs" not in str(error):
                raise
            raise ShardwrightError(f"{path}: {error}. Install it with `pip install imagecodecs`.") from error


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
