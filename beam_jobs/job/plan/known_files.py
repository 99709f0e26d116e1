"""Compares a listing with what a dataset knows, at little cost for each file that is as it was."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import replace

from beam_jobs.job.plan.changes import Changes, compare
from shardwright.format.manifest import SourceFile
from transforms.core.context import Job
from transforms.core.errors import BadFileError
from transforms.core.files import is_untouched
from transforms.core.parallel import map_in_order, usable_cores
from transforms.read.content import is_compressed, with_decompressed
from transforms.read.list_files import Listing, with_distinct_keys


def changes_since(listing: Listing, recorded: Iterable[SourceFile]) -> Changes:
    """Give the result of `compare`, holding only the sources that need a closer look."""
    files = {file.path: file for file in with_distinct_keys(listing.files)}
    untouched, others, kinds = {}, [], set()
    for source in recorded:
        file = files.get(path := source.path)
        if file and not source.linked and is_untouched(source.stamp, file.stamp):
            # `compare` also judges by which splits and types of file there are, so it gets one of each.
            if (kind := (file.split, path[path.rfind(".") :][:4])) in kinds:
                untouched[source.key] = files.pop(path)
                continue
            kinds.add(kind)
        others.append(source)
    changes = compare(replace(listing, files=list(files.values())), others)
    changes.found = untouched | changes.found
    return changes


def with_contents(
    recorded: Iterable[SourceFile], restamped: list[SourceFile], changes: Changes, job: Job
) -> list[SourceFile]:
    """Add to `restamped` the sources whose content an earlier release recorded only in part.

    Those are compressed files, and tables whose rows load files.
    """
    loads_files = any(spec.load for spec in (job.recipe.features or {}).values())

    def completed(source: SourceFile) -> SourceFile:
        if is_compressed(source.path) and not source.stamp.decompressed:
            source = replace(source, stamp=with_decompressed(source.path, source.stamp))
        if loads_files and source.linked and not source.row_digests:
            from transforms.read.open_file import FileOpener

            with contextlib.suppress(BadFileError):  # Today's rules need not fit it.
                opened = FileOpener(job).read(changes.found[source.key], None)
                source = replace(source, row_digests=opened.row_digests)
        return source

    newer = {source.key: source for source in restamped}
    present = (s for s in recorded if s.key in changes.found and s.key not in changes.changed)
    sources = [newer.get(s.key, s) for s in present if s.linked or is_compressed(s.path)]
    results = map_in_order(completed, sources, 1 if loads_files else usable_cores())
    newer |= {new.key: new for old, new in zip(sources, results, strict=True) if new != old}
    return list(newer.values())


def still_withheld(listing: Listing, withheld: Iterable[SourceFile]) -> set[str]:
    """Return the listed paths that hold what a rollback took out, wherever they have moved."""
    uses: Counter[str] = Counter()
    rounds = defaultdict(list)  # Files of different rollbacks may share a key, and `compare` goes by keys.
    for source in withheld:
        rounds[uses[source.key]].append(source)
        uses[source.key] += 1
    return {
        file.path
        for changes in (changes_since(listing, sources) for sources in rounds.values())
        for key, file in changes.found.items()
        if key not in changes.changed
    }
