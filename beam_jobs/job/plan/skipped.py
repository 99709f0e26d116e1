"""Records a bad file in the manifest, and decides from that record whether to try the file again."""

from dataclasses import replace

from shardwright.format.manifest import SourceFile
from transforms.core.errors import BadFile
from transforms.core.files import is_untouched
from transforms.read.list_files import InputFile
from transforms.recipe.model import Recipe

# The manifest has no keys for these two facts. Both values are part of its format, and must not change.
_ALWAYS_RETRY_MTIME = -1  # No file has this time, so the file counts as changed in every run.
_NEEDS_REBUILD_SUFFIX = " A wider schema takes --overwrite."


def skip_record(file: InputFile, bad_file: BadFile, recipe: Recipe) -> SourceFile:
    stamp, reason = file.stamp, bad_file.reason
    # The error can end while the file stays as it is, also if its cause is in a file that this one names.
    if (
        bad_file.transient
        or recipe.source.files
        or any(spec.load for spec in (recipe.features or {}).values())
    ):
        stamp = replace(stamp, mtime_ns=_ALWAYS_RETRY_MTIME)
    if bad_file.needs_rebuild:
        reason = reason.removesuffix(_NEEDS_REBUILD_SUFFIX) + _NEEDS_REBUILD_SUFFIX
    return SourceFile(file.root, file.key, stamp, reason=reason)


def stays_skipped(record: SourceFile, file: InputFile, *, may_rebuild: bool) -> bool:
    needs_rebuild = (record.reason or "").endswith(_NEEDS_REBUILD_SUFFIX)
    return is_untouched(record.stamp, file.stamp) and not (needs_rebuild and may_rebuild)


def bad_state(record: SourceFile) -> tuple[object, ...]:
    """Return what tells one failure of a file from another. A file that only fails again is no news."""
    return record.path, record.stamp, record.cause
