"""Reads a TIFF file as the array that `tifffile.imread` gives, or as a stack of its image series."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shardwright.errors import listed
from shardwright.example.columns import Column
from shardwright.format.meaning import Axis
from shardwright.io import storage
from shardwright.io.ranged_file import RangedFile
from transforms.sources.api import UNNAMED, ArraySource, Field, ReadOptions, Slices, check_claimed_size
from transforms.sources.common.members import field_of
from transforms.sources.common.slices import Contiguous, on_all_axes
from transforms.sources.image import INDICES, PALETTE_COLOURS
from transforms.sources.tiff import tags
from transforms.sources.tiff.pixels import SegmentCache, SegmentIndex, check_pages, opened, reporting_damage

ALL_SERIES = "all image series"  # A value of `Meaning.decoding`.

_PLAIN_KINDS = ("shaped", "generic", "uniform")  # Series with no metadata of a microscope or a scanner.
_PREVIEWS = ("thumbnail", "label", "macro", "overview")  # What slide scanners store beside the scan.
_SMALL_BYTES = 4 << 20  # An array up to this size is decoded whole, each time that it is needed.
_LARGEST_STRIP = 1 << 20  # A larger one would be decoded too often, so its file is cached.
_SPARSE_GAIN = 1000  # How much further than the usual limit a file may expand if it is read in parts.


class _Whole(NamedTuple):
    """The layout of series that cannot be read in part, since only tifffile can assemble them."""

    numbers: tuple[int, ...]


class _Array(NamedTuple):
    field: Field
    layout: Contiguous | SegmentIndex | _Whole
    palette: np.ndarray | None = None
    unpack: Callable[[np.ndarray], np.ndarray] | None = None  # Applies a scale and an offset.
    moved_axis: int | None = None  # The axis of the stored array that is the last one of the field.


def open_source(path: str, options: ReadOptions) -> ArraySource:
    with opened(path) as tiff:
        series = _all_series(tiff)
        numbers = [n for n, each in enumerate(series) if n == 0 or not _is_preview(each)]
        first = series[0]
        kinds = [(series[n].shape, series[n].dtype.name) for n in numbers]
        are_alike = len(set(kinds)) == 1
        stored = _array(tiff, numbers if are_alike else [0], options)
        main = stored if options.is_label else _coloured(stored, first)
        if not are_alike:
            ambiguity = (
                f"the file has {len(numbers)} image series that make no one array: "
                f"{listed([f'{dtype} {shape}' for shape, dtype in kinds])}. Name each that you want, as in "
                f"`features: {{image: {{from: series/0}}, second: {{from: series/{numbers[1]}}}}}`."
            )
            main = main._replace(field=replace(main.field, ambiguity=ambiguity))
        named = {INDICES: stored} if INDICES in options.wanted_names else {}
        for number in numbers:
            if (name := f"series/{number}") in options.wanted_names:
                named[name] = _array(tiff, [number], options)
        hidden = {name: each._replace(field=replace(each.field, hidden=True)) for name, each in named.items()}
        source = TiffSource(path, {UNNAMED: main} | hidden)
        source.image_size = first.keyframe.imagelength, first.keyframe.imagewidth
    return source


class TiffSource(ArraySource):
    """Reads parts of the arrays in a TIFF file."""

    def __init__(self, path: str, arrays: Mapping[str, _Array]) -> None:
        self.fields = {name: array.field for name, array in arrays.items()}
        self._path, self._arrays = path, arrays
        self._decoded: dict[str, np.ndarray] = {}
        self._decoders: dict[int, Callable[..., Any]] = {}
        self._caches = {name: SegmentCache() for name in arrays}

    def read(self, dtypes: Mapping[str, str], slices: Slices) -> dict[str, Column]:
        return {name: Column.of(self._read(name, slices)) for name in dtypes}

    def opener(self) -> Callable[[], ArraySource] | None:
        if any(map(_needs_cache, self._arrays.values())):
            return None
        return functools.partial(TiffSource, self._path, self._arrays)

    def verify(self, names: list[str]) -> None:
        for name in names:
            if _is_small(array := self._arrays[name]) and not isinstance(array.layout, Contiguous):
                self._decoded[name] = self._stored(name, ())

    def _read(self, name: str, slices: Slices) -> np.ndarray:
        field, _, palette, unpack, moved = self._arrays[name]
        if palette is not None:
            spatial = len(field.shape) - 1
            indices = self._stored(name, slices[:spatial]).astype(np.uint16)
            return palette[(slice(None), *slices[spatial:])][indices]
        if moved is None:
            values = self._stored(name, slices)
        else:
            *others, channels = on_all_axes(slices, tuple(length or 0 for length in field.shape))
            values = np.moveaxis(self._stored(name, (*others[:moved], channels, *others[moved:])), moved, -1)
        return unpack(values.astype(values.dtype.newbyteorder("="), copy=False)) if unpack else values

    def _stored(self, name: str, slices: Slices) -> np.ndarray:
        layout = self._arrays[name].layout
        if isinstance(layout, _Whole):
            if name not in self._decoded:
                with opened(self._path) as tiff:
                    series = _all_series(tiff)
                    parts = [tiff.asarray(series=series[number], maxworkers=1) for number in layout.numbers]
                self._decoded[name] = np.stack(parts) if parts[1:] else parts[0]
            return self._decoded[name][slices]
        if name in self._decoded:
            return self._decoded[name][slices]
        with storage.open_ranged(self._path) as file:
            if isinstance(layout, Contiguous):
                return layout.read(file, slices)
            if needed := set(layout.keyframes).difference(self._decoders):
                with opened(self._path) as tiff:
                    self._decoders |= {number: tiff.pages[number].decode for number in needed}
            with reporting_damage(self._path):
                return layout.read(slices, functools.partial(self._segment, file, layout), self._caches[name])

    def _segment(self, file: RangedFile, layout: SegmentIndex, page: int, number: int) -> np.ndarray | None:
        offset, size = layout.spans[page, number].tolist()
        if not offset or not size:
            return None
        decode, data = self._decoders[layout.keyframes[page]], bytes(file.read_at(offset, size))
        segment: np.ndarray = decode(data, number, jpegtables=layout.jpeg_tables[page])[0]
        return segment[np.newaxis]


def _all_series(tiff: Any) -> list[Any]:
    """List tifffile's series, and then the images that it takes for pyramid levels only by their size."""
    levels = (level for series in tiff.series if series.kind in _PLAIN_KINDS for level in series.levels[1:])
    return [
        *tiff.series,
        *(each for each in levels if not (each.keyframe.is_reduced or each.keyframe.is_subifd)),
    ]


def _is_preview(series: Any) -> bool:
    is_slide = series.kind not in _PLAIN_KINDS
    return bool(series.keyframe.is_reduced) or (is_slide and series.name.lower().startswith(_PREVIEWS))


def _is_small(array: _Array) -> bool:
    return array.field.nbytes <= _SMALL_BYTES


def _needs_cache(array: _Array) -> bool:
    layout = array.layout
    if isinstance(layout, Contiguous) or _is_small(array):
        return False
    if isinstance(layout, _Whole):
        return True
    return layout.segment_bytes > _LARGEST_STRIP and layout.segment_shape[3] >= layout.page_shape[3]


def _array(tiff: Any, numbers: list[int], options: ReadOptions) -> _Array:
    """Describe one series, or several equal ones as a stack, as the recipe asks for it."""
    array, series = _as_stored(tiff, numbers), _all_series(tiff)[numbers[0]]
    if options.decode is not False and array.field.meaning.units and tags.palette_of(series) is None:
        array = _unpacked(array, series.keyframe)
    letter = "S" if "S" in series.axes else "C"
    is_planar = letter in series.axes[:-1] and tags.palette_of(series) is None
    if not (is_planar and options.settings.get("channels_last")):
        return array
    field, axis = array.field, series.axes.index(letter) + (len(numbers) > 1)

    def moved(items: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*items[:axis], *items[axis + 1 :], *items[axis : axis + 1])

    *others, channel = moved(field.meaning.axes)
    axes = (*others, replace(tags.CHANNEL, labels=channel.labels))
    meaning = replace(field.meaning, axes=axes, colours=tags.colours_of(series.keyframe))
    field = replace(field, shape=moved(field.shape), chunks=moved(field.chunks), meaning=meaning)
    return array._replace(field=field, moved_axis=axis)


def _unpacked(array: _Array, page: Any) -> _Array:
    """Apply GDAL's scale and offset, as those of a netCDF variable are applied."""
    from transforms.sources.conventions import netcdf

    scales, offsets = tags.scales_and_offsets(page)
    field = replace(array.field, meaning=replace(array.field.meaning, units=None))
    if len(set(scales)) > 1 or len(set(offsets)) > 1:
        problem = (
            "its bands differ in scale or offset. For the stored values, write `source: {decode: false}`."
        )
        return array._replace(field=replace(field, problem=problem))
    attributes = {"scale_factor": np.array(scales[:1]), "add_offset": np.array(offsets[:1])}
    if missing := field.meaning.missing:
        attributes["_FillValue"] = np.array(missing.values, field.dtype)
    field, unpack = netcdf.variable(field, attributes, None, has_default_fill=False)
    return array._replace(field=field, unpack=unpack)


def _as_stored(tiff: Any, numbers: list[int]) -> _Array:
    every, size = _all_series(tiff), tiff.filehandle.size
    parts = [every[number] for number in numbers]
    series = parts[0]
    shape, meaning = series.shape, tags.meaning_of(series)
    if parts[1:]:
        shape = (len(parts), *shape)
        meaning = replace(meaning, axes=(Axis(), *meaning.axes), decoding=ALL_SERIES)
    dtype = np.dtype(series.dtype).newbyteorder(tiff.byteorder)
    field = replace(field_of(dtype, shape), variable_shape=True, meaning=meaning)
    check_claimed_size(field.nbytes, size * _SPARSE_GAIN)
    is_transformed = any(part.transform is not None for part in parts)
    if len(parts) == 1 and series.dataoffset is not None and not is_transformed:
        if series.dataoffset + field.nbytes > size:
            raise ValueError("it is cut short")
        return _Array(field, Contiguous(series.dataoffset, dtype, shape))
    pages = [page for part in parts for page in part]
    check_pages(pages, size)
    segments = None if is_transformed else SegmentIndex.of(pages, shape)
    check_claimed_size(segments.segment_bytes if segments else field.nbytes, size)
    if segments is None:
        return _Array(field, _Whole(tuple(numbers)))
    array = _Array(field, segments)
    return array if _is_small(array) else array._replace(field=replace(field, chunks=segments.chunks))


def _coloured(array: _Array, series: Any) -> _Array:
    """Replace the indices of a palette image by their colours."""
    if (palette := tags.palette_of(series)) is None:
        return array
    old = array.field
    axes = (*old.meaning.axes, tags.CHANNEL)
    meaning = replace(old.meaning, axes=axes, colours="RGB", missing=None, decoding=PALETTE_COLOURS)
    field = field_of(palette.dtype, (*(length or 0 for length in old.shape), 3))
    return _Array(
        replace(field, variable_shape=True, meaning=meaning, chunks=old.chunks), array.layout, palette
    )
