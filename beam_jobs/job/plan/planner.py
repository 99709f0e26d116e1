"""Compares the input files and the recipe with the dataset, and picks one of three kinds of run.

An *append* converts the new files. A *removal* does too, and first takes the samples of gone or edited
sources out of the shards. A *rebuild* converts every file again, and needs --overwrite.
"""

import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from beam_jobs.job.plan.changes import Change, Changes, compare, is_unchanged, still_withheld
from beam_jobs.job.plan.recipe_record import changes_in
from beam_jobs.job.plan.run_plan import RunPlan
from beam_jobs.job.plan.skipped import stays_skipped
from beam_jobs.job.request import Request
from beam_jobs.wording import itemised
from shardwright.errors import ShardwrightError
from shardwright.format.manifest import READING_RULES, Part, Shard, SourceFile, Stamp
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.io import storage
from transforms.core.files import file_and_group
from transforms.read.list_files import InputFile, with_distinct_keys

_MOST_LINES = 20
# A change of these recipe keys can give a row or tile another number.
_NUMBERING = ("explode", "source.", "splits.names")
_ADDED_FEATURE = re.compile("the recipe differs in features.*: not set before")
_SCRUB = "Make sure that the files no longer hold the deleted samples, and add --forget-deleted."


class RunPlanner:
    """Plans a run from one listing of the inputs. A numbered task plans its own part only."""

    def __init__(self, request: Request, snapshot: Snapshot) -> None:
        self._request, self._options = request, request.options
        self._snapshot, self._now = snapshot, time.time()
        listing, part, recorded = request.listing, request.options.part, snapshot.each_source
        if listing.unmatched:
            listing.require_matches(
                [s.path for s in recorded() if not storage.exists(file_and_group(s.path)[0])]
            )
        self._changes = compare(listing, recorded) if snapshot.commits else Changes(listing, listing.files)
        self._recipe_changes = changes_in(request, snapshot, self._changes.found) if snapshot.commits else []
        self._task_share = _share(listing.files, part) if part else None

        # New files that a rollback or `delete` has taken out.
        withheld = () if self._options.rebuild else snapshot.withheld
        self._withheld = still_withheld(replace(listing, files=self._changes.new), withheld)
        self._deleted = None
        if snapshot.deleted:
            from beam_jobs.job.plan.deleted_files import DeletedFiles

            self._deleted = DeletedFiles(snapshot.deleted, self._changes, self._options.forget_deleted)
        self._unwanted = self._withheld | (self._deleted.whole if self._deleted else set())

        # Its own commits are those that a rebuild would replace: this task's, or under another recipe all.
        self._own = [commit for commit in snapshot.commits if self._recipe_changes or commit.part == part]
        self._kept = [
            commit for commit in snapshot.commits if not self._recipe_changes and commit.part != part
        ]
        self._own_keys = set(Snapshot(request.folder, self._own).source_column("key"))
        self._kept_keys = set(Snapshot(request.folder, self._kept).source_column("key"))

    def decide(self) -> RunPlan:
        changes, options, append = self._changes, self._options, self._append()
        edited = {key: change for key, change in self._own_changes() if not self.is_unsettled(change.stamp)}
        gone = {key: path for key, path in changes.gone.items() if key in self._own_keys}
        dropped = gone if options.drop_gone else {}
        if dropped and not changes.found and not options.may_rebuild:
            raise ShardwrightError(
                f"{self._request.folder.root}: every source has gone, as when a disk is not mounted, so "
                "nothing was dropped. If the present files are to replace them all, add --overwrite."
            )
        reasons = self._why_rebuild(append.files)
        losses = [
            *(f"{c.path} {c.what}" for c in edited.values()),
            *(f"{p} has gone" for p in dropped.values()),
        ]
        # With all sources at hand, an edit rebuilds, and so gives the shards of a first run.
        if losses and gone and not reasons:
            if obstacle := _why_no_removal(self._request):
                losses[0] += f", and {obstacle}"
            elif edited and not options.may_rebuild:
                fix = "--overwrite replaces the samples of the changed files, and keeps the others."
                raise self._refusal("this run is not an append", losses, fix)
            elif len(losses) < len(self._own_keys) + len(self._kept_keys):
                append, losses = self._removing(append, edited, dropped), []
        if reasons := reasons + losses:
            if options.may_rebuild:
                return self.rebuild(reasons)
            fix = "Rebuild it with --overwrite, or choose another output."
            if any(map(_ADDED_FEATURE.match, reasons)):
                fix += " To add a feature to new samples only, give it `optional: true`."
            raise self._refusal("this run is not an append", reasons, fix)
        if append.files and self._snapshot.reading_rules < READING_RULES:
            from beam_jobs.job.plan.earlier_releases import with_contents

            restamped = with_contents(self._own_sources(), append.restamped, changes, self._request)
            append = replace(append, restamped=restamped)
        return self._without_deleted(append)

    def rebuild(self, reasons: list[str]) -> RunPlan:
        """Plan a rebuild. If it would lose samples now, refuse it or postpone it."""
        changes, append = self._changes, self._append()
        gone = [path for key, path in changes.gone.items() if key in self._own_keys]
        gone += [path for key, paths in changes.gone_links.items() if key in self._own_keys for path in paths]
        if gone and any(self._shard_sizes.values()) and not self._options.drop_gone:
            cause = (
                f"a rebuild is needed, since {reasons[0]}. It would lose the samples of files that have gone"
            )
            raise self._refusal(cause, gone, "Bring them back, or add --drop-gone.")
        own = {file.path: file for key, file in changes.found.items() if key in self._own_keys}
        busy = [path for path, file in own.items() if self.is_unsettled(file.stamp)]
        if busy or any(self.is_unsettled(change.stamp) for _, change in self._own_changes()):
            return replace(append, files=[], waiting=sorted({*append.waiting, *busy}), postponed=True)

        kept_keys, listed = self._kept_keys, self._request.listing.files
        others = {file.path for key, file in changes.found.items() if key in kept_keys}
        # Under the same recipe a task keeps its files, even if they now fall to another's share.
        wanted = {file.path for file in listed if self._is_wanted(file)} - others
        wanted |= set() if self._recipe_changes else own.keys()
        files = [file for file in with_distinct_keys(listed) if file.path in wanted]
        run_plan = RunPlan(
            files=with_distinct_keys([f for f in files if not self.is_unsettled(f.stamp)], kept_keys),
            kept=self._kept,
            replaced=self._own,
            why_rebuild=reasons,
            waiting=[file.path for file in files if self.is_unsettled(file.stamp)],
            gone=gone,
            left_out=append.left_out,
            withheld=self._handed_on(wanted),
            found=changes.found,
        )
        return self._without_deleted(run_plan)

    def is_unsettled(self, stamp: Stamp) -> bool:
        return self._options.settle > 0 and self._now - stamp.mtime_ns / 1e9 < self._options.settle

    def _removing(self, append: RunPlan, edited: Iterable[str], gone: Mapping[str, str]) -> RunPlan:
        """Plan an append that takes out the sources with these keys, and converts the edited ones again."""
        removing, again = frozenset([*edited, *gone]), []
        old = {source.key: source for source in self._own_sources() if source.key in removing}
        for key in edited:
            file, source = self._changes.found[key], old[key]
            # Under its old key, each row keeps its split.
            same = file._replace(root=source.root, key=key)
            again.append(same if same.path == file.path else file)
        paths = {source.path for source in old.values()}  # A copy of one takes its original's place.
        orphans = {copy.path for copy in append.copies if copy.copy_of in paths}
        again += [file for file in self._changes.new if file.path in orphans] if orphans else []
        files = with_distinct_keys([*again, *append.files], (self._own_keys | self._kept_keys) - removing)
        copies = [copy for copy in append.copies if copy.path not in orphans]
        dropped, withheld = list(gone.values()), list(self._snapshot.withheld)
        return replace(
            append, files=files, copies=copies, removing=removing, dropped=dropped, withheld=withheld
        )

    def _without_deleted(self, run_plan: RunPlan) -> RunPlan:
        """Note the rows of the plan's files that were deleted earlier. Refuse if they cannot be found."""
        if self._deleted is None:
            return run_plan
        rows, edited = self._deleted.rows_of(run_plan.files)
        if edited:
            raise self._refusal("samples were deleted from files that have been edited since", edited, _SCRUB)
        keys = [change for change in self._recipe_changes if change.startswith(_NUMBERING)]
        self._deleted.keeps_positions = not keys
        # Another task's files count too, since this commit gives up the positions for all.
        if keys and (paths := self._deleted.rows_of(self._request.listing.files)[0]):
            cause = f"the recipe differs in {keys[0]}, which may renumber the samples deleted from"
            raise self._refusal(cause, sorted(paths), _SCRUB)
        return replace(run_plan, deleted=self._deleted, deleted_rows=rows)

    def _is_wanted(self, file: InputFile) -> bool:
        if self._unwanted and file.path in self._unwanted:
            return False
        return self._task_share is None or file.path in self._task_share

    def _handed_on(self, converted: set[str]) -> list[SourceFile]:
        """List the files that stay withheld after a rebuild. With --rebuild, only other tasks' do."""
        if self._options.rebuild and not self._options.part:
            return []
        return [source for source in self._snapshot.withheld if source.path not in converted]

    def _append(self) -> RunPlan:
        changes = self._changes
        run_plan = RunPlan(
            files=[],
            kept=self._snapshot.commits,
            restamped=[source for source in changes.restamped if source.key in self._own_keys],
            waiting=[change.path for _, change in self._own_changes() if self.is_unsettled(change.stamp)],
            left_out=sorted(self._withheld),
            found=changes.found,
            gone=[*changes.gone.values(), *(path for paths in changes.gone_links.values() for path in paths)],
        )
        skipped = {source.path: source for source in self._snapshot.skipped}
        copies = {c.path: c for c in self._snapshot.copies if self._request.recipe.source.copies == "skip"}
        taken = self._own_keys | self._kept_keys if self._kept_keys else self._own_keys
        for file in filter(self._is_wanted, with_distinct_keys(changes.new, taken)):
            record = skipped.get(file.path) if skipped else None
            if record and stays_skipped(record, file, may_rebuild=self._options.may_rebuild):
                run_plan.skipped.append(record)
            elif copies and file.path in copies and is_unchanged(copies[file.path], file, changes.listing):
                run_plan.copies.append(copies[file.path])
            elif self.is_unsettled(file.stamp):
                run_plan.waiting.append(file.path)
            else:
                run_plan.files.append(file)
        return run_plan

    def _own_sources(self) -> Iterator[SourceFile]:
        return (source for source in self._snapshot.each_source() if source.key in self._own_keys)

    def _own_changes(self) -> Iterator[tuple[str, Change]]:
        return ((key, change) for key, change in self._changes.changed.items() if key in self._own_keys)

    def _why_rebuild(self, new: list[InputFile]) -> list[str]:
        changes = self._changes
        reasons = [f"the recipe differs in {difference}" for difference in self._recipe_changes]
        if self._options.rebuild and self._own:
            reasons.append("it was asked for")
        if self._snapshot.reading_rules == 1:  # Since then an etag is recorded alone only if it is an MD5.
            reasons += [changes.doubts[file.path] for file in new if file.path in changes.doubts]
        if new and self._own_keys and (reason := _why_no_append(self._request, new)):
            reasons.append(reason)
        if changes.gone and not self._options.drop_gone:
            listing = self._request.listing
            unwanted = {*listing.excluded, *listing.left_out}.intersection(changes.gone.values())
            reasons += [f"{path} is converted, and no longer counts as data" for path in sorted(unwanted)]
        if self._options.never_append:  # The order of the files counts.
            renamed = [source for source in changes.restamped if not source.path.endswith(f"/{source.key}")]
            reasons += [f"{source.path} was renamed" for source in renamed if source.key in self._own_keys]
        return reasons + [
            f"the shard {shard.name} {'is missing' if size is None else 'has another size'}"
            for shard, size in self._shard_sizes.items()
            if size != shard.bytes
        ]

    @cached_property
    def _shard_sizes(self) -> dict[Shard, int | None]:
        """Look up the present size of each shard that a rebuild would replace, or None if it is missing."""
        own = [StoredShard(shard, commit) for commit in self._own for shard in commit.shards]
        sizes = self._request.folder.sizes({stored.shard.name for stored in own})
        # A dry run can find shards that a stopped run has yet to move into place.
        return {
            s.shard: s.shard.bytes if self._snapshot.is_staged(s) else sizes.get(s.shard.name) for s in own
        }

    def _refusal(self, cause: str, lines: list[str], fix: str) -> ShardwrightError:
        more = [f"and {len(lines) - _MOST_LINES} more"] if len(lines) > _MOST_LINES else []
        items = itemised([*lines[:_MOST_LINES], *more])
        return ShardwrightError(f"{self._request.folder.root}: {cause}:{items}\n{fix}")


def _why_no_append(request: Request, new: list[InputFile]) -> str | None:
    weights = request.recipe.weights
    files = f"{new[0].path} and {len(new) - 1} more files are new" if new[1:] else f"{new[0].path} is new"
    if cause := _why_splits_need_all_files(request):
        return f"{files}, and {cause}"
    if weights and weights.feature and weights.scope == "dataset":
        way_out = "without weights.feature, the reader attaches them"
        return f"{files}, which makes the stored weights stale ({way_out})"
    return files if request.options.never_append else None


def _why_no_removal(request: Request) -> str | None:
    if (weights := request.recipe.weights) and weights.feature:
        return "the records store weights, which would be stale"
    return (
        "the order of the files counts"
        if request.options.never_append
        else _why_splits_need_all_files(request)
    )


def _why_splits_need_all_files(request: Request) -> str | None:
    if (splits := request.recipe.splits) and (splits.ordered or splits.limit):
        return f"splits.{'ordered' if splits.ordered else 'limit'} counts through all files"
    return None


def _share(files: Sequence[InputFile], part: Part) -> set[str]:
    indices = np.array_split(np.arange(len(files)), part.of)[part.task]
    return {files[index].path for index in indices}
