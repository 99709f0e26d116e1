"""Names splits and shards. Text from a user or a source never leads out of the output folder."""

import string
from urllib.parse import quote

from shardwright.errors import UsageError
from shardwright.example.schema import Compression
from shardwright.format.folder import BOOKKEEPING
from shardwright.format.manifest import is_safe_name

_FIELDS = {"split": "train", "index": 0, "stem": "a", "folder": "b", "task": 0}
_SUFFIXES = {"none": "", "gzip": ".gz", "zlib": ".zz"}
_LONGEST_SPLIT_NAME = 100


def check_split_name(name: str) -> str:
    if not 0 < len(name.encode()) <= _LONGEST_SPLIT_NAME:
        raise ValueError(f"a split's name takes 1 to {_LONGEST_SPLIT_NAME} bytes")
    return name


def check_template(template: str) -> str:
    for _, name, _, _ in string.Formatter().parse(template):
        if name is not None and name not in _FIELDS:
            raise ValueError(f"{{{name}}} is unknown. Use {', '.join(f'{{{known}}}' for known in _FIELDS)}")
    try:
        example = template.format(**_FIELDS)
    except (KeyError, IndexError) as error:
        raise ValueError(f"{error} is not a valid field") from None
    if not _is_shard_name(example):
        raise ValueError("a shard's name must be a path below the output folder")
    return template


def default_template(compression: Compression, *, numbered_task: bool) -> str:
    task = "{task:05d}-" if numbered_task else ""
    return f"{{split}}-{task}{{index:05d}}.tfrecord{_SUFFIXES[compression]}"


def shard_name(template: str, *, split: str, index: int, stem: str, folder: str, task: int) -> str:
    name = template.format(split=_escape(split), index=index, stem=stem, folder=folder, task=task)
    if not _is_shard_name(name):
        raise UsageError(f"output.names gives '{name}', which is not a path below the output folder.")
    return name


def _is_shard_name(name: str) -> bool:
    return is_safe_name(name) and name.split("/")[0] != BOOKKEEPING


def _escape(split: str) -> str:
    """Percent-encode all but letters, digits and `_`, so that `train-*` never matches `train-extra`."""
    return "".join(
        char if char.isalnum() or char == "_" else f"%{ord(char):02X}" if char.isascii() else quote(char)
        for char in split
    )
