"""Tells which files of a folder or a pattern are sources, and says why if none is."""

import itertools
import posixpath
import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from shardwright.errors import listed
from shardwright.format.folder import BOOKKEEPING
from shardwright.format.tfds import NAMES as TFDS_NAMES
from shardwright.io import storage
from shardwright.io.storage import FileInfo
from transforms.checks.file_kinds import (
    format_by_content,
    format_by_suffix,
    is_note,
    named_format,
    never_data_test,
    suffix_of,
)
from transforms.read.globbing import Matches, key_start
from transforms.recipe.source import SourceSpec
from transforms.sources import registry
from transforms.sources.registry import TEXT_FORMAT, format_by_name

_ANY_NAME = re.compile(r"\*\*?|\*\.\*")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


class Sorted(NamedTuple):
    """The matches of a pattern, by what becomes of them."""

    taken: list[FileInfo]
    no_data: list[str]  # Hidden, unfinished, notes, the output, or left out by the user's `source.format`.
    other_kinds: list[str]  # Left out only because their suffix is not that of the files that are taken.


def sort_out(pattern: str, matches: Matches, source: SourceSpec, output: str | None) -> Sorted:
    """Divide the matches of a pattern into the source files and the others."""
    if matches.kind == "file" and (source.files or len(source.path) == 1):
        return Sorted(matches.files, [], [])
    files, others = possible_data(matches.files, matches, output)
    if matches.kind == "file" or source.unit == "folder":
        return Sorted(files, others, [])
    suffixes = [suffix_of(file.path) for file in files]
    if matches.formats:  # The name of a folder's format stands in for its suffix.
        suffixes = [
            matches.formats.get(file.path, suffix) for file, suffix in zip(files, suffixes, strict=True)
        ]
    formats = {suffix: format_by_suffix(suffix) for suffix in set(suffixes)}
    formats |= {format: format for format in matches.formats.values()}
    wanted = _data_suffixes(formats, source) if takes_any_name(pattern, matches, source) else formats.keys()
    taken = list(itertools.compress(files, map(wanted.__contains__, suffixes)))
    other_kinds: list[str] = []
    for file, suffix in zip(files, suffixes, strict=True) if len(taken) < len(files) else ():
        if suffix not in wanted:
            (others if source.format and formats[suffix] else other_kinds).append(file.path)
    for name in {format for suffix in wanted if (format := formats[suffix])}:
        if find := registry.formats()[name].find_uncommitted:
            stale = find(matches.root, [file.path for file in taken if named_format(file.path) == name])
            others += [file.path for file in taken if file.path in stale]
            taken = [file for file in taken if file.path not in stale]
    return Sorted(taken, others, other_kinds)


def possible_data(
    files: Sequence[FileInfo], matches: Matches, output: str | None
) -> tuple[list[FileInfo], list[str]]:
    """Divide files below a pattern's root into those that may be data, and the paths of the others."""
    start, data, others = key_start(matches.root), [], []
    is_never_data = never_data_test()
    inside_output = storage.join(output, "") if output else "\0"
    for file in files:
        key = (path := file.path)[start:]
        may_be_output = matches.kind != "file" and (BOOKKEEPING in key or path.startswith(inside_output))
        if may_be_output and _is_output(path, key, matches.root, output):
            if format_by_name(key) and BOOKKEEPING not in key.split("/"):
                others.append(path)
        elif is_never_data(key):
            others.append(path)
        else:
            data.append(file)
    return data, others


def takes_any_name(pattern: str, matches: Matches, source: SourceSpec) -> bool:
    """Tell whether a pattern says nothing about the names of its files, so their suffixes have to."""
    is_open = matches.kind == "glob" and is_any_name(posixpath.basename(pattern), source)
    return matches.kind == "folder" or is_open


def is_any_name(name: str, source: SourceSpec) -> bool:
    """Tell whether the last part of a pattern is only wildcards and placeholders."""
    for placeholder in source.placeholders_of(name):
        name = name.replace(f"{{{placeholder}}}", "*")
    return bool(_ANY_NAME.fullmatch(name))


def why_no_match(pattern: str, matches: Matches, others: Sequence[str], source: SourceSpec) -> str:
    """Say why a pattern gives no source file, and what to write instead."""
    if matches.kind == "file":
        return f"{pattern}: there is no such file or folder."
    if not others and source.placeholders_of(pattern):
        return f"{pattern}: no file matches. {_what_is_there(matches.root)}"
    if not others:
        return f"{pattern}: {'the folder has no files' if matches.kind == 'folder' else 'no file matches'}."
    names = listed(map(posixpath.basename, others), 5)
    advice = _how_to_take(pattern, matches, others, source)
    return f"{pattern}: none of its files has the name of a source file ({names}). {advice}"


def _what_is_there(root: str) -> str:
    keys = [file.path[key_start(root) :] for file in storage.list_files(root)]
    if not keys:
        return f"There are no files in {root}. Check the path."
    examples = listed(keys[:: len(keys) // 3 + 1])
    return f"{root} holds files such as {examples}. Fit the pattern to them: a placeholder spans no `/`."


def _how_to_take(pattern: str, matches: Matches, others: Sequence[str], source: SourceSpec) -> str:
    start, is_never_data = key_start(matches.root), never_data_test()
    paths = [path for path in others if not is_never_data(path[start:])]
    if source.format and (formats := set(map(named_format, paths)) - {None, source.format}):
        return f"They are named like {listed(sorted(map(str, formats)))}. Leave out source.format."
    if not (paths := [path for path in paths if named_format(path) is None]):
        return "Hidden and unfinished files, notes, code and the output are read only if named one by one."
    ((suffix, _),) = Counter(map(suffix_of, paths)).most_common(1)
    example = next(path for path in paths if suffix_of(path) == suffix)
    name = posixpath.basename(example)
    if suffix.lower() in _WORKBOOKS:
        return f"{name} is a workbook. Save the sheet as CSV, or read it with a function in source.loader."
    if not (format := format_by_content(example)):
        return f"No built-in format reads {name}. Read such files with your own function in source.loader."
    if format == TEXT_FORMAT:
        what = "is text. If such files are tables"
    else:
        what = f"has the format {format}. To read such files"
    way = f"set `source.format: {format}`"
    if suffix and not source.placeholders_of(pattern):
        glob = storage.join(pattern, "**") if matches.kind == "folder" else pattern
        folder = glob if glob.endswith("**") else posixpath.dirname(glob)
        way = f"give '{folder}/*{suffix}' as the input"
    return f"{name} {what}, {way}."


def _data_suffixes(formats: Mapping[str, str | None], source: SourceSpec) -> Collection[str]:
    """Pick the suffixes that suit best. A plot beside HDF5 files is no source, but among plots it is."""
    if source.loader:
        return formats
    ranks = {suffix: _rank(suffix, format, source.format) for suffix, format in formats.items()}
    best = max(ranks.values(), default=0)
    return {suffix for suffix, rank in ranks.items() if best and rank == best}


def _rank(suffix: str, by_name: str | None, wanted: str | None) -> float:
    """Rank a file by its name: only those of the highest rank are sources, and 0 never is."""
    if wanted is None and by_name and is_note(f"name{suffix}"):  # As JSON, which mostly describes data.
        return 0.5
    if wanted is None:
        return 0 if by_name is None else 1 if registry.formats()[by_name].secondary else 2
    if by_name is None:
        return 1 if registry.formats()[wanted].secondary else 2
    return 2 if wanted in (by_name, *registry.formats_by_name(f"name{suffix}")) else 0


def _is_output(path: str, key: str, root: str, output: str | None) -> bool:
    if BOOKKEEPING in key.split("/"):
        return True
    if output is None or not storage.is_within(path, output):
        return False
    if not storage.is_within(root, output):
        return True
    # The sources lie in the output folder, so only names tell them from what was written there.
    return ".tfrec" in key or (root == output and (key in TFDS_NAMES or key.startswith("dali/")))
