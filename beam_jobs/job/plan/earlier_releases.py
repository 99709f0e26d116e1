"""Keeps equal files in one split, in datasets whose release recorded less of each source's content."""

import base64
import contextlib
import struct
from collections.abc import Iterable
from dataclasses import replace

from beam_jobs.job.plan.changes import Changes
from beam_jobs.job.request import Request
from shardwright.errors import ShardwrightError
from shardwright.format.manifest import SourceFile
from shardwright.format.snapshot import Snapshot
from transforms.core.context import Job
from transforms.core.errors import BadFileError
from transforms.core.parallel import map_in_order, usable_cores
from transforms.read.fingerprints import is_compressed, row_digest, with_decompressed


def with_contents(
    recorded: Iterable[SourceFile], restamped: list[SourceFile], changes: Changes, request: Request
) -> list[SourceFile]:
    """Add to `restamped` the sources whose content an earlier release recorded only in part.

    Those are compressed files, and tables whose rows load files.
    """
    job = Job(request.recipe, input_folders=request.listing.folders)
    loads_files = any(spec.load for spec in (job.recipe.features or {}).values())

    def completed(source: SourceFile) -> SourceFile:
        if is_compressed(source.path) and not source.stamp.decompressed:
            source = replace(source, stamp=with_decompressed(source.path, source.stamp))
        if loads_files and source.linked and not source.row_digests:
            from transforms.read.open_file import FileOpener

            with contextlib.suppress(BadFileError):  # Today's rules need not fit it.
                opened = FileOpener(job).read(changes.found[source.key], None)
                source = replace(source, row_digests=opened.entry.row_digests)
        return source

    newer = {source.key: source for source in restamped}
    present = (s for s in recorded if s.key in changes.found and s.key not in changes.changed)
    sources = [newer.get(s.key, s) for s in present if s.linked or is_compressed(s.path)]
    results = map_in_order(completed, sources, 1 if loads_files else usable_cores())
    newer |= {new.key: new for old, new in zip(sources, results, strict=True) if new != old}
    return list(newer.values())


def refuse_unplaced_rows(after: Snapshot) -> None:
    """Refuse rows that load the same file as an old table that can no longer be read, and so may leak."""
    splits = after.head.recipe.get("splits", {})
    if not (splits.get("fractions") or splits.get("folds")):
        return
    tables = (source for source in after.head.sources if source.row_digests)
    rows = {row for s in tables for (row,) in struct.iter_unpack("8s", base64.b64decode(s.row_digests or ""))}
    for table in (source for source in after.each_source() if not source.row_digests) if rows else ():
        for name, stamp in table.linked.items():
            if row_digest([stamp]) in rows:
                raise ShardwrightError(
                    f"a new row loads the same content as {name} of {table.path}, and the release that "
                    "converted that did not record its row. To keep both in one split, use --rebuild."
                )
