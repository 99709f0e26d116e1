"""Tells which files of a folder or a pattern are sources, and says why if none is."""

import functools
import itertools
import posixpath
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from shardwright.errors import SourceError, listed
from shardwright.format.folder import BOOKKEEPING
from shardwright.format.tfds import NAMES as TFDS_NAMES
from shardwright.io import storage
from shardwright.io.storage import FileInfo
from transforms.read.globbing import Matches, key_start
from transforms.read.table_logs import uncommitted_files
from transforms.recipe.source import Format, SourceSpec
from transforms.sources.formats import FORMATS, detect_format, format_by_name

_HIDDEN = (".", "~$")
_NEVER_DATA_FOLDERS = {"__macosx", "__pycache__", "_temporary", "_delta_log"}
_NEVER_DATA_NAMES = {
    name + suffix
    for name in ("readme", "license", "licence", "thumbs.db", "desktop.ini", "_success")
    for suffix in ("", ".txt", ".rst", ".pdf", ".html")
}
_NEVER_DATA_ENDINGS = (
    *(".part", ".partial", ".tmp", ".temp", ".crdownload", ".filepart", ".lock", ".bak", ".swp", "~"),
    *(".md", ".md5", ".sha256", ".crc", ".py", ".yaml", ".yml"),
)
_ANY_NAME = re.compile(r"\*\*?|\*\.\*")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PACKED = ("gz", "bz2", "xz", "gzip", "zlib", "zz", "z")


def sort_out(
    pattern: str, matches: Matches, source: SourceSpec, output: str | None
) -> tuple[list[FileInfo], list[str]]:
    """Divide the matches of a pattern into the source files, and the paths of those that are left out."""
    if matches.kind == "file" and (source.files or len(source.path) == 1):
        return matches.files, []
    start, files, others = key_start(matches.root), [], []
    is_never_data = never_data_test()
    inside_output = storage.join(output, "") if output else "\0"
    for file in matches.files:
        key = (path := file.path)[start:]
        may_be_output = matches.kind != "file" and (BOOKKEEPING in key or path.startswith(inside_output))
        if may_be_output and _is_output(path, key, matches.root, output):
            if format_by_name(key) and BOOKKEEPING not in key.split("/"):
                others.append(path)
        elif is_never_data(key):
            others.append(path)
        else:
            files.append(file)
    if matches.kind == "file":
        return files, others
    suffixes = [_suffix(file.path) for file in files]
    formats = {suffix: _format_by_suffix(suffix) for suffix in set(suffixes)}
    wanted = _data_suffixes(formats, source) if takes_any_name(pattern, matches, source) else formats.keys()
    taken = list(itertools.compress(files, map(wanted.__contains__, suffixes)))
    has_parquet = any(formats[suffix] == "parquet" for suffix in wanted)
    tables = [file.path for file in taken if named_format(file.path) == "parquet"] if has_parquet else []
    stale = uncommitted_files(matches.root, tables)
    taken = [file for file in taken if file.path not in stale] if stale else taken
    if len(taken) < len(files):
        kept = {file.path for file in taken}
        others += [file.path for file in files if file.path not in kept]
    return taken, others


def takes_any_name(pattern: str, matches: Matches, source: SourceSpec) -> bool:
    """Tell whether a pattern says nothing about the names of its files, so their suffixes have to."""
    name = posixpath.basename(pattern)
    for placeholder in source.placeholders_of(name):
        name = name.replace(f"{{{placeholder}}}", "*")
    return matches.kind == "folder" or (matches.kind == "glob" and bool(_ANY_NAME.fullmatch(name)))


def named_format(path: str) -> Format | None:
    """Return the format that a file's suffix stands for. A million files have only a few suffixes."""
    return _format_by_suffix(_suffix(path))


def is_secondary(path: str) -> bool:
    format = named_format(path)
    return format is not None and FORMATS[format].secondary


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
    ((suffix, _),) = Counter(map(_suffix, paths)).most_common(1)
    example = next(path for path in paths if _suffix(path) == suffix)
    name = posixpath.basename(example)
    if suffix.lower() in _WORKBOOKS:
        return f"{name} is a workbook. Save the sheet as CSV, or read it with a function in source.loader."
    if not (format := _format_by_content(example)):
        return f"No built-in format reads {name}. Read such files with your own function in source.loader."
    if format == "csv":
        what = "is text. If such files are tables"
    else:
        what = f"has the format {format}. To read such files"
    way = f"set `source.format: {format}`"
    if suffix and not source.placeholders_of(pattern):
        glob = storage.join(pattern, "**") if matches.kind == "folder" else pattern
        folder = glob if glob.endswith("**") else posixpath.dirname(glob)
        way = f"give '{folder}/*{suffix}' as the input"
    return f"{name} {what}, {way}."


def _format_by_content(path: str) -> Format | None:
    try:
        format = detect_format(path)
        if format == "npz":  # Its signature is that of any ZIP archive.
            with storage.open_ranged(path) as file, zipfile.ZipFile(file) as archive:
                return format if any(name.endswith(".npy") for name in archive.namelist()) else None
    except (SourceError, OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return None
    return format


def _data_suffixes(formats: Mapping[str, Format | None], source: SourceSpec) -> Collection[str]:
    """Pick the suffixes that suit best. A plot beside HDF5 files is no source, but among plots it is."""
    if source.loader:
        return formats
    ranks = {suffix: _rank(format, source.format) for suffix, format in formats.items()}
    best = max(ranks.values(), default=0)
    return {suffix for suffix, rank in ranks.items() if best and rank == best}


def _rank(by_name: Format | None, wanted: Format | None) -> int:
    """Rank a file by its name: 2 is a source, 1 is one where no file has a 2, and 0 is none."""
    if wanted is None:
        return 0 if by_name is None else 1 if FORMATS[by_name].secondary else 2
    if by_name is None:
        return 1 if FORMATS[wanted].secondary else 2
    return 2 if by_name == wanted or (by_name, wanted) == ("hdf5", "mat") else 0  # Both are named `.mat`.


def _suffix(path: str) -> str:
    """Return a file's suffix, or its two suffixes if it is compressed."""
    stem, dot, last = path.rpartition(".")
    if "/" in last or not dot:
        return ""
    if last.lower() in _PACKED and (earlier := stem.rfind(".")) > stem.rfind("/"):
        return path[earlier:]
    return dot + last


@functools.lru_cache(maxsize=1024)
def _format_by_suffix(suffix: str) -> Format | None:
    return format_by_name(f"name{suffix}", secondary=True)


def never_data_test() -> Callable[[str], bool]:
    """Make a test for keys that looks at each folder only once."""

    @functools.cache
    def names_in(folder: str) -> list[str]:
        return folder.lower().split("/")

    @functools.cache
    def is_never_data_folder(folder: str) -> bool:
        return any(name.startswith(_HIDDEN) or name in _NEVER_DATA_FOLDERS for name in names_in(folder))

    @functools.cache
    def is_hidden_from_pyarrow(folder: str) -> bool:
        return any(name.startswith("_") and "=" not in name for name in names_in(folder))

    def is_never_data(key: str) -> bool:
        folder, _, name = key.rpartition("/")
        name = name.lower()
        return (
            name.startswith(_HIDDEN)
            or name.endswith(_NEVER_DATA_ENDINGS)
            or name in _NEVER_DATA_NAMES
            or is_never_data_folder(folder)
            or (is_hidden_from_pyarrow(folder) and named_format(name) == "parquet")
        )

    return is_never_data


def _is_output(path: str, key: str, root: str, output: str | None) -> bool:
    if BOOKKEEPING in key.split("/"):
        return True
    if output is None or not storage.is_within(path, output):
        return False
    if not storage.is_within(root, output):
        return True
    # The sources lie in the output folder, so only names tell them from what was written there.
    return ".tfrec" in key or (root == output and (key in TFDS_NAMES or key.startswith("dali/")))
