"""Holds what a run plans to do."""

import itertools
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from beam_jobs.job.plan.deleted_files import DeletedFiles
from beam_jobs.job.request import Request
from shardwright.format.manifest import Commit, Removal, SourceFile
from shardwright.format.snapshot import Snapshot
from transforms.core.context import DeletedRows, ExistingDataset
from transforms.core.identity import Identities
from transforms.core.pickling import Stored
from transforms.read.list_files import InputFile
from transforms.recipe.model import Recipe

_IDENTITIES_IN_A_FILE = 4096


@dataclass(frozen=True)
class RunPlan:
    files: list[InputFile]  # To convert.
    kept: list[Commit] = field(default_factory=list)
    replaced: list[Commit] = field(default_factory=list)
    why_rebuild: list[str] = field(default_factory=list)
    restamped: list[SourceFile] = field(default_factory=list)
    skipped: list[SourceFile] = field(default_factory=list)  # By an earlier run, and unchanged since.
    waiting: list[str] = field(default_factory=list)  # Still being written.
    gone: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # Taken out by a rollback, and unchanged since.
    withheld: list[SourceFile] = field(default_factory=list)  # Their records, which a rebuild hands on.
    postponed: bool = False  # A rebuild is due, and has to wait for a file.
    copies: list[SourceFile] = field(default_factory=list)  # Found by an earlier run, and unchanged since.
    found: Mapping[str, InputFile] = field(default_factory=dict)  # The dataset's sources as listed, by key.
    # The keys of gone and edited sources, whose samples go without a rebuild. `kept` then comes to lack them.
    removing: frozenset[str] = frozenset()
    removal: Removal | None = None
    deleted: DeletedFiles | None = None
    deleted_rows: Mapping[str, DeletedRows] = field(default_factory=dict)  # Of the files, by path.

    def existing_dataset(self, request: Request, scratch: str) -> ExistingDataset | None:
        kept = Snapshot(request.folder, self.kept)
        if not kept.features:
            return None
        own = [commit for commit in self.kept if commit.part == request.options.part]
        return ExistingDataset(
            features=kept.features,
            label=kept.label,
            reading_rules=kept.reading_rules,
            guesses=kept.guesses,
            shard_counts=Counter(shard.split for commit in own for shard in commit.shards),
            first_source=next((source.path for source in kept.each_source()), "no file"),
            leeway=kept.leeway,
            class_counts={split: kept.class_counts(split) for split in kept.splits},
            groups=kept.groups,
            meanings=kept.meanings,
            earlier_file=next(filter(None, (self.found.get(s.key) for s in kept.each_source())), None),
            class_totals=kept.class_totals,
            identities=self._identities(kept, request.recipe, scratch),
        )

    def _identities(self, kept: Snapshot, recipe: Recipe, scratch: str) -> Stored[list[Identities]]:
        from transforms.explode.equal_files import identity_of

        newer = {source.key: source for source in self.restamped}
        sources = (
            identity_of(newer.get(s.key, s), self.found.get(s.key), recipe) for s in kept.each_source()
        )
        chunks = iter(lambda: list(itertools.islice(sources, _IDENTITIES_IN_A_FILE)), [])
        stored = [Identities.of(chunk, scratch, f"dataset-{number}") for number, chunk in enumerate(chunks)]
        return Stored.in_scratch(stored, scratch, "dataset.identities")
