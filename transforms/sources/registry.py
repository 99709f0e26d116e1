"""Finds the installed formats, tells which of them a file has, and opens it.

Every format, built in or not, is an entry point of the group `shardwright.formats`. Its name is the value of
`source.format`.
"""

import functools
import importlib.metadata
import itertools
import os
import pkgutil
import posixpath
import re
import stat
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from shardwright.errors import ShardwrightError, SourceError, UsageError, did_you_mean, listed
from shardwright.io import storage
from shardwright.io.storage import is_archive_name
from transforms.recipe.source import SourceSpec
from transforms.sources.api import ArraySource, Format, ReadOptions, StreamSource
from transforms.sources.common.streams import open_decompressed

ENTRY_POINT_GROUP = "shardwright.formats"
TEXT_FORMAT = "csv"  # Of plain text that no format recognises.
_ANNOTATION_SUFFIXES = (".txt", ".text", ".caption")
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
_HEAD_BYTES = 4096 + 64  # Room for a signature at the last offset.


@functools.cache
def formats() -> Mapping[str, Format]:
    """Return the installed formats by name: the primary ones first, and else by the alphabet."""
    found: dict[str, Format] = {}
    for entry in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            format = entry.load()
            if not isinstance(format, Format):
                raise TypeError(f"it is a {type(format).__name__}, not a Format")
            if found.setdefault(entry.name, format) is not format:
                raise ValueError("another package has a format of that name")
        except Exception as error:
            package = entry.dist.name if entry.dist else entry.module
            raise ShardwrightError(
                f"the format {entry.name} cannot be loaded from {entry.value} ({error}). "
                f"Repair or uninstall the package {package}."
            ) from error
    if not found:
        raise ShardwrightError(
            "no format is installed. Remove any old shardwright.egg-info folder, and run `pip install .`."
        )
    return dict(sorted(found.items(), key=lambda item: (item[1].secondary, item[0])))


def format_named(name: str) -> Format:
    """Return an installed format, or say which there are."""
    if name not in formats():
        hint = did_you_mean(name.lower(), formats()) or f" There are: {listed(sorted(formats()), 50)}."
        raise UsageError(f"source.format: no format {name!r} is installed.{hint}")
    return formats()[name]


def checked_settings(spec: SourceSpec) -> dict[str, Any]:
    """Collect a recipe's settings of formats: its `format_options`, and keys such as `source.tree`."""
    types = {key: kind for format in formats().values() for key, kind in format.options.items()}
    settings = {key: value for key in types if (value := getattr(spec, key, None)) is not None}
    for key, value in spec.format_options.items():
        if key not in types:
            raise UsageError(
                f"source.format_options: no installed format has {key!r}.{did_you_mean(key, types)}"
            )
        try:
            settings[key] = TypeAdapter(types[key]).validate_python(value)
        except ValidationError as error:
            raise UsageError(f"source.format_options.{key}: {error.errors()[0]['msg']}.") from None
    return settings


def open_source(path: str, name: str | None, options: ReadOptions) -> ArraySource:
    """Open a file or folder as the named format, or as the one that it has. A stream is cached first."""
    if options.is_annotation and name in (None, TEXT_FORMAT) and path.lower().endswith(_ANNOTATION_SUFFIXES):
        _head(path)
        annotation: ArraySource = _resolved("transforms.sources.csv.annotations:open_source")(path, options)
        return annotation
    if name:
        _head(path)
    name = name or detect_format(path)
    format = format_named(name)
    opened = (_resolved(format.open) if isinstance(format.open, str) else format.open)(path, options)
    source = opened if isinstance(opened, ArraySource) else _as_arrays(opened, options)
    source.open_again = source.open_again or functools.partial(open_source, path, name, options)
    source.one_sample = one_sample = format.one_sample if source.one_sample is None else source.one_sample
    if format.has_conventions or source.matrices:
        from transforms.sources.conventions import interpreted

        try:
            source = interpreted(source)
        except BaseException:
            source.close()
            raise
        source.one_sample = one_sample
    return source


def formats_by_name(path: str) -> list[str]:
    """List the formats whose files may be named like this one, the primary ones first."""
    suffix = posixpath.splitext(_without_compression(path))[1].lower()
    return _by_suffix().get(suffix) or [name for name, search in _name_patterns() if search.search(path)]


def format_by_name(path: str, *, secondary: bool = False) -> str | None:
    """Return the format that a file's name stands for. Secondary formats count only if asked for."""
    found = formats_by_name(path)
    return found[0] if found and (secondary or not formats()[found[0]].secondary) else None


def stem_of(path: str) -> str:
    """Return a file's name without its suffix, or its two suffixes if it is compressed."""
    return posixpath.splitext(posixpath.basename(_without_compression(path)))[0]


def detect_format(path: str) -> str:
    """Find a file's format by its signature, else by its name. Plain text is taken for CSV."""
    head = _head(path)
    if head is None or (is_archive_name(path) and _format_by_marker(path)):
        return _format_of_folder(path)
    if found := _by_signature(head, path):
        return found
    named = formats_by_name(path)
    if not head and not (named and formats()[named[0]].may_be_empty):
        raise SourceError("the file is empty. Fetch it again, or remove it.")
    for name in named or formats():
        if len(named) == 1 or ((recognises := formats()[name].recognises) and recognises(path, head)):
            return name
    if named:
        return named[0]
    with open_decompressed(path) as stream:
        head = stream.read(_HEAD_BYTES)
    if found := _by_signature(head, path):
        return found
    if b"\0" not in head or head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return TEXT_FORMAT
    raise SourceError(
        f"it has none of the formats {listed(sorted(formats()), 50)}. "
        "Name its format in `source.format`, or read it with a function of your own in `source.loader`."
    )


_resolved = functools.cache(pkgutil.resolve_name)


def _as_arrays(opened: StreamSource | Mapping[str, object], options: ReadOptions) -> ArraySource:
    from transforms.sources.cache import cache_stream
    from transforms.sources.common.memory import MemorySource

    if isinstance(opened, Mapping):
        return MemorySource(opened)
    with opened:
        return cache_stream(opened, options.scratch and f"{options.scratch}.stream")


def _format_by_marker(folder: str) -> str | None:
    names = set(storage.list_names(folder))
    return next((name for name, format in formats().items() if names.intersection(format.markers)), None)


def _format_of_folder(folder: str) -> str:
    if marked := _format_by_marker(folder):
        return marked
    names = storage.list_names(folder)
    for path in (storage.join(folder, name) for name in names if not name.startswith(".")):
        head = _head(path)
        found = head and (_by_signature(head, path) or format_by_name(path, secondary=True))
        if found and formats()[found].is_series:
            return found
    raise SourceError("it is a folder, and no format reads it as one source. Read it in `source.loader`.")


def _head(path: str) -> bytes | None:
    """Read the start of a file, and refuse what only stands in for one. A folder gives None."""
    head = storage.in_memory(path) or _read_head(path)
    if head and head.startswith(b"version https://git-lfs."):
        raise SourceError("it is a Git LFS pointer, and not the data. Fetch that with `git lfs pull`.")
    return head and head[:_HEAD_BYTES]


def _read_head(path: str) -> bytes | None:
    if _is_pipe_or_device(path):
        raise SourceError("it is a pipe or a device, and a source is read more than once. Save it to a file.")
    try:
        with storage.open_ranged(path) as file:
            return bytes(file.read_at(0, _HEAD_BYTES))
    except (IsADirectoryError, FileNotFoundError):
        if storage.is_folder(path):
            return None
        raise


def _is_pipe_or_device(path: str) -> bool:
    try:
        return stat.S_IFMT(os.stat(path).st_mode) not in (stat.S_IFREG, stat.S_IFDIR)
    except OSError:  # A URL, or a member of an archive.
        return False


def _by_signature(head: bytes, path: str) -> str | None:
    """Return the format with the longest signature that matches. Of equally long ones, the name decides."""
    size = len(head)
    matches = [
        (len(mark), offset, name)
        for offset, by_first_byte in _signatures().items()
        if offset < size and head[offset] in by_first_byte
        for name, mark in by_first_byte[head[offset]]
        if head.startswith(mark, offset)
    ]
    if len(matches) < 2:
        return matches[0][2] if matches else None
    named = formats_by_name(path)
    return max(matches, key=lambda each: (each[0], each[2] in named, each[1]))[2]


@functools.cache
def _signatures() -> dict[int, dict[int, list[tuple[str, bytes]]]]:
    """List each format's signatures by offset and first byte. Every file meets these."""
    table: dict[int, dict[int, list[tuple[str, bytes]]]] = {}
    for name, format in formats().items():
        for offset, mark in itertools.product(format.offsets, format.signatures):
            table.setdefault(offset, {}).setdefault(mark[0], []).append((name, mark))
    return dict(sorted(table.items()))


@functools.cache
def _by_suffix() -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name, format in formats().items():
        for suffix in format.suffixes:
            found.setdefault(suffix, []).append(name)
    return found


@functools.cache
def _name_patterns() -> list[tuple[str, re.Pattern[str]]]:
    return [(name, re.compile(f.name_pattern, re.I)) for name, f in formats().items() if f.name_pattern]


def _without_compression(path: str) -> str:
    return posixpath.splitext(path)[0] if path.lower().endswith(_COMPRESSED_SUFFIXES) else path
