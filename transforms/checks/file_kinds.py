"""Tells what kind of file a path names: its suffix, its format, and whether it can be data at all."""

import contextlib
import functools
import posixpath
import re
import zipfile
from collections.abc import Callable, Sequence

from shardwright.errors import SourceError
from shardwright.example.schema import USUAL_SPLITS
from shardwright.io import storage
from transforms.sources.common.streams import open_decompressed
from transforms.sources.registry import detect_format, format_by_name, formats

SPLIT_WORDS = (*USUAL_SPLITS, "holdout", "trn", "tra", "tst", "tes", "vld")  # In the names of files.
SPLIT_HINTS = (*SPLIT_WORDS, "imagests", "labelsts")  # A path that names a split holds one, in some case.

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
_BETWEEN_NAMES = re.compile(rb'[\r\n\t,;|"/\\]')
_MOST_TABLES = 20
_PACKED = ("gz", "bz2", "xz", "gzip", "zlib", "zz", "z")


def suffix_set(text: str) -> frozenset[str]:
    return frozenset(f".{word}" for word in text.split())


LOGS = suffix_set("log out err")
_NOTES = LOGS | suffix_set(
    "txt text rst tex bib cff html htm css js pdf doc docx odt rtf ppt pptx url lnk "  # Documents.
    "json xml ini cfg conf toml properties pbtxt pb proto names meta info schema db lst list "  # Settings.
    "sh bat ps1 r rmd m jl c cpp h ipynb pyc sql slurm sbatch pid done ok flag dvc "  # Code and its traces.
    "sha1 sha512 sum sig asc idx index tfindex cache xmp aae thm aux ovr tfw prj hdr bval bvec"  # Companions.
)


def is_note(path: str) -> bool:
    """Tell whether a file's suffix is that of a document, a setting, code or a companion of a data file."""
    return not _NOTES.isdisjoint(f".{part}" for part in suffix_of(path).lower().split("."))


def named_format(path: str) -> str | None:
    """Return the format that a file's suffix stands for. A million files have only a few suffixes."""
    return format_by_suffix(suffix_of(path))


def is_secondary(path: str) -> bool:
    format = named_format(path)
    return format is not None and formats()[format].secondary


def is_table(path: str) -> bool:
    format = named_format(path)
    return format is not None and formats()[format].is_table


def is_one_sample(path: str) -> bool:
    """Tell whether a file's suffix is that of a format whose files are one sample each, as images are."""
    format = named_format(path)
    return format is not None and formats()[format].one_sample


def are_named_in(tables: Sequence[str], paths: Sequence[str]) -> bool:
    """Tell whether some CSV files name most of these files, as a column of paths does."""
    names = {posixpath.basename(path).encode() for path in paths}
    cells: set[bytes] = set()
    for table in (each for each in tables[:_MOST_TABLES] if named_format(each) == "csv"):
        with contextlib.suppress(SourceError, OSError), open_decompressed(table) as stream:
            for lines in iter(functools.partial(stream.readlines, 1 << 20), []):
                cells |= names.intersection(_BETWEEN_NAMES.split(b"".join(lines)))
                if not cells:  # Such a column shows at the start.
                    break
    return 2 * len(cells) > len(names)


def format_by_content(path: str) -> str | None:
    try:
        format = detect_format(path)
        if format == "npz":  # Its signature is that of any ZIP archive.
            with storage.open_ranged(path) as file, zipfile.ZipFile(file) as archive:
                return format if any(name.endswith(".npy") for name in archive.namelist()) else None
    except (SourceError, OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return None
    return format


def suffix_of(path: str) -> str:
    """Return a file's suffix, or its two suffixes if it is compressed."""
    stem, dot, last = path.rpartition(".")
    if "/" in last or not dot:
        return ""
    if last.lower() in _PACKED and (earlier := stem.rfind(".")) > stem.rfind("/"):
        return path[earlier:]
    return dot + last


@functools.lru_cache(maxsize=1024)
def format_by_suffix(suffix: str) -> str | None:
    return format_by_name(f"name{suffix}", secondary=True)


def never_data_test() -> Callable[[str], bool]:
    """Make a test for keys that looks at each folder only once."""

    @functools.cache
    def judge(folder: str) -> tuple[bool, bool]:
        """Tell whether a folder is hidden from everything, and whether from readers of Parquet."""
        names = folder.lower().split("/")
        is_hidden = any(name.startswith(_HIDDEN) or name in _NEVER_DATA_FOLDERS for name in names)
        return is_hidden, any(name.startswith("_") and "=" not in name for name in names)

    def is_never_data(key: str) -> bool:
        folder, _, name = key.rpartition("/")
        is_hidden, hides_parquet = judge(folder)
        name = name.lower()
        by_name = name.startswith(_HIDDEN) or name.endswith(_NEVER_DATA_ENDINGS) or name in _NEVER_DATA_NAMES
        return by_name or is_hidden or (hides_parquet and named_format(name) == "parquet")

    return is_never_data
