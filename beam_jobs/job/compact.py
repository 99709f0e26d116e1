"""Merges a dataset's small shards, and its manifests, from the shards alone."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, count, takewhile

import numpy as np
import xxhash

from beam_jobs.job.record_blocks import BlockQueue, RecordBlock, read_shard, shuffled
from beam_jobs.job.upkeep import upkeep_of
from shardwright.errors import UsageError
from shardwright.format import statistics
from shardwright.format.folder import Staging
from shardwright.format.index import read_index
from shardwright.format.manifest import Commit, Shard
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.io import storage
from transforms.recipe.names import default_template, shard_name
from transforms.recipe.output import DEFAULT_SHARD_SIZE, OutputSpec
from transforms.write.shard_writer import ShardWriter

_FULL = 0.9  # Of the size limit. Such a shard is not worth copying.


def compact(output: str | os.PathLike[str], *, shuffle: bool = False) -> tuple[Snapshot, Snapshot]:
    """Return the dataset before and after. They are the same if there was nothing to merge.

    Each numbered task's part is a commit of its own, since a task must be able to rebuild its part alone.
    """
    with upkeep_of(output) as upkeep:
        before = upkeep.snapshot
        spec = _output_spec(before)
        for part in dict.fromkeys(commit.part for commit in before.commits):
            own = Snapshot(before.folder, [commit for commit in before.commits if commit.part == part])
            with upkeep.staging(part) as staging:
                merger = _ShardMerger(own, spec, staging, shuffle)
                shards = [shard for split in own.splits for shard in merger.merge(split)]
                if own.commits[1:] or set(shards) != set(own.head.shards):
                    draft = replace(_as_one_commit(own), shards=shards, withheld=before.withheld)
                    upkeep.commit(draft, upkeep.snapshot.commits_not_in(own))
        return before, upkeep.snapshot


def _output_spec(dataset: Snapshot) -> OutputSpec:
    spec = OutputSpec.model_validate(dataset.head.recipe.get("output", {}))
    if spec.names_files:
        cause = "output.names names each shard after its source file"
    elif dataset.label and dataset.label.scope == "shard":
        cause = "its weights are counted within each shard"
    else:
        return spec
    raise UsageError(
        f"{dataset.folder.root}: its shards cannot be merged, since {cause}. "
        "For larger shards, change that in the recipe and convert with --rebuild."
    )


def _as_one_commit(own: Snapshot) -> Commit:
    """Add up all that the commits hold, except their shards."""
    commits = own.commits
    counters: Counter[str] = Counter()
    for commit in commits:
        counters.update(commit.counters)
    measured = {split: statistics.recorded(own, split) for split in own.splits}
    return replace(
        own.empty_commit(),
        compacted=True,
        guesses=own.guesses,
        leeway=own.leeway,
        class_counts={s: list(counts.items()) for s in own.splits if (counts := own.class_counts(s))},
        statistics=None
        if own.head.statistics is None
        else {split: features for split, features in measured.items() if features is not None},
        groups=own.groups,
        class_totals={split: list(totals.items()) for split, totals in own.class_totals.items()},
        counters=dict(counters),
        sources=[own.last_seen(source) for commit in commits for source in commit.sources],
        skipped=own.head.skipped,
    )


class _ShardMerger:
    """Cuts a part's records into shards anew, as large as its recipe allows."""

    def __init__(self, own: Snapshot, spec: OutputSpec, staging: Staging, shuffle: bool) -> None:
        self._own, self._spec, self._staging, self._shuffle = own, spec, staging, shuffle
        starts = accumulate((len(commit.sources) for commit in own.commits), initial=0)
        self._first_source = {c.version: start for c, start in zip(own.commits, starts, strict=False)}

    def merge(self, split: str) -> Iterator[Shard]:
        old = self._own.shards[split]
        most_records, most_bytes = self._limits(old)
        kept = [] if self._shuffle else self._left_alone(old, most_records, most_bytes)
        yield from (stored.shard for stored in kept)
        queue = BlockQueue(self._blocks(old[len(kept) :]))
        digest = xxhash.xxh3_128(repr(([stored.shard.id for stored in old], self._shuffle)).encode())
        for index in count(len(kept)):
            if queue.is_empty():
                return
            name = self._name(split, index)
            digest.update(name.encode())
            compression, level = self._own.head.compression, self._spec.compression_level
            with ShardWriter(self._staging, digest.hexdigest(), compression, level) as writer:
                for block in queue.take(most_records, most_bytes):
                    writer.write(block.records, block.sources, block.positions)
                shard = writer.finish(name, split)
            yield shard

    def _limits(self, old: Sequence[StoredShard]) -> tuple[int, float]:
        """Return the most records, and the most bytes before compression, that a shard may hold."""
        spec, records = self._spec, sum(stored.shard.records for stored in old)
        if spec.num_shards:
            return -(-records // spec.num_shards), np.inf
        if spec.samples_per_shard:
            return spec.samples_per_shard, np.inf
        return records, spec.size_limit or DEFAULT_SHARD_SIZE

    def _left_alone(self, old: list[StoredShard], most_records: int, most_bytes: float) -> list[StoredShard]:
        """Pick the leading shards that are full. Only the first commit's keep their sources' numbers."""

        def stays(stored: StoredShard) -> bool:
            return stored.commit is self._own.commits[0] and (
                stored is old[-1]
                or stored.shard.records >= most_records
                or self._plain_bytes(stored) >= _FULL * most_bytes
            )

        is_cut_as_asked = len(old) <= (self._spec.num_shards or 0) and len(self._own.commits) == 1
        return old if is_cut_as_asked else list(takewhile(stays, old))

    def _blocks(self, old: Sequence[StoredShard]) -> Iterator[RecordBlock]:
        blocks = (
            block
            for stored in old
            for block in read_shard(self._own, stored, self._first_source[stored.commit.version])
        )
        if not self._shuffle:
            yield from blocks
            return
        random = np.random.default_rng(self._spec.shuffle.seed if self._spec.shuffle else 0)
        scratch = None if storage.is_remote(self._staging.path) else self._staging.scratch("compact")
        if scratch:
            os.makedirs(scratch, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="shardwright-", dir=scratch) as folder:
            yield from shuffled(blocks, sum(map(self._plain_bytes, old)), random, folder)

    def _plain_bytes(self, stored: StoredShard) -> int:
        is_plain = stored.commit.compression == "none"
        return stored.shard.bytes if is_plain else int(read_index(self._own, stored).offsets[-1])

    def _name(self, split: str, index: int) -> str:
        head = self._own.head
        template = self._spec.names or default_template(head.compression, numbered_task=bool(head.part))
        task = head.part.task if head.part else 0
        return shard_name(template, split=split, index=index, stem="", folder="", task=task)
