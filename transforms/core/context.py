"""What every stage of one run knows: the recipe, and the circumstances of the run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from typing import Any, Self

import numpy as np

from shardwright.example.schema import ClassLabel, Feature, Label
from shardwright.format.folder import Staging
from shardwright.format.manifest import AllowedWidening
from shardwright.format.meaning import Meaning
from transforms.core.files import InputFile
from transforms.core.identity import Identities
from transforms.core.pickling import Stored
from transforms.recipe.load import load_recipe
from transforms.recipe.model import Recipe

RecipeLike = Recipe | Mapping[str, Any] | str | PathLike[str]
DeletedRows = Mapping[str, np.ndarray]  # Positions in one file, by a digest of the split that they were in.
_WORKERS_TO_SHARE, _FILES_TO_SHARE = 4, 1000  # For each shard.


@dataclass(frozen=True)
class ExistingDataset:
    """The dataset that an append has to agree with."""

    features: list[Feature]
    label: Label | None
    guesses: Mapping[str, Any]
    shard_counts: Mapping[str, int]  # By split: where numbering goes on.
    first_source: str
    leeway: Mapping[str, AllowedWidening]
    reading_rules: int  # Those of the release that began it.
    class_counts: Mapping[str, Mapping[ClassLabel, int]] = field(default_factory=dict)  # By split.
    class_totals: Mapping[str, Mapping[ClassLabel, float]] = field(default_factory=dict)
    # Digests of the groups that were stratified, by split.
    groups: Mapping[str, Sequence[str]] = field(default_factory=dict)
    identities: Stored[list[Identities]] | None = None  # Of its sources, to find new ones that equal them.
    meanings: Mapping[str, Meaning] = field(default_factory=dict)
    earlier_file: InputFile | None = None  # One of its sources that is still there.


@dataclass(frozen=True)
class Job:
    """A recipe, and the circumstances of one run of it.

    The PTransforms take a recipe or a Job. From a recipe alone, they fail at the first bad file.
    """

    recipe: Recipe
    files: Sequence[InputFile] = ()  # Where the launcher has picked them; else the recipe's.
    file_count: int = 0  # How many the launcher picked.
    least_files: int = 0  # With fewer that open, the run is going to fail, and nothing is written.
    set_aside: frozenset[int] = frozenset()  # The numbers of files that an earlier pipeline found bad.
    opened: str | None = None  # Where opened batches are kept, if another pipeline may follow.
    workers: int = 8  # How many shares to cut the work into. No shard's bytes depend on it.
    cores: int = 1  # How many a worker may use for one large file.
    staging: Staging | None = None
    scratch: str | None = None  # For spilled sources, and for what the launcher reads afterwards.
    existing: ExistingDataset | None = None
    task: int | None = None
    collects_bad_files: bool = False  # Bad files are reported through scratch, so that all can be named.
    deleted: Mapping[str, DeletedRows] = field(default_factory=dict)  # To leave out, by file path.
    input_folders: tuple[str, ...] = ()
    recipe_digest: str = ""  # Part of each shard's id, so that only the same recipe resumes it.
    output: str | None = None  # Checked for files in the way, before anything is written.
    replaceable: frozenset[str] | None = field(default_factory=frozenset)  # Shard names; None: any.

    @classmethod
    def of(cls, recipe: "RecipeLike | Self") -> Self:
        return recipe if isinstance(recipe, cls) else cls(load_recipe(recipe))  # type: ignore[arg-type]

    @property
    def may_scatter(self) -> bool:
        """Tell whether records may go through spills: to be shuffled, or for workers to share a shard."""
        return bool(self.recipe.output.shuffle) or self.gains_by_sharing(shards=1)

    def gains_by_sharing(self, shards: int) -> bool:
        """Tell whether so few shards would leave most workers idle, while the others open many files."""
        return self.workers >= _WORKERS_TO_SHARE * shards and self.file_count >= _FILES_TO_SHARE * shards

    @cached_property
    def field_names(self) -> list[str]:
        """List the fields that the recipe asks for. Every file is opened with them."""
        return self.recipe.field_names

    def for_workers(self, *, user_code: bool = False) -> Self:
        """Leave out what most stages have no use for, and would pay to have pickled."""
        source = self.recipe.source.model_copy(
            update={"path": []} | ({} if user_code else {"loader": None, "handlers": {}})
        )
        recipe = self.recipe.model_copy(update={"source": source})
        return replace(self, recipe=recipe, files=(), replaceable=None)
