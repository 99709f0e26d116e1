"""The `splits` section of a recipe."""

import math
from typing import Annotated, Self

from pydantic import AfterValidator, Field, NonNegativeInt, model_validator

from shardwright.format.weights import TRAINING_NAMES
from transforms.recipe.names import check_split_name
from transforms.recipe.section import Section, Seed, at_most_one

DEFAULT_SPLIT = "train"
SplitName = Annotated[str, AfterValidator(check_split_name)]


def is_training(split: str) -> bool:
    return split.lower() in TRAINING_NAMES


class SplitsSpec(Section):
    """How samples are divided: by one of `fractions`, `column`, `names` and `ordered`, and into folds."""

    fractions: dict[SplitName, Annotated[float, Field(ge=0, le=1)]] | None = None
    """The share of each split. Samples are hashed, so they stay in their split as files are added."""
    by: str | None = None
    """What must stay in one split: a `sample`, a `file`, or all samples with one value of a column.

    By default `file` for tiles, and else `sample`. If a column is itself named `sample` or `file`, write
    `/file` for the column and `each-file` for the files.
    """
    seed: Seed = 0
    """Another seed divides the samples in another way."""
    column: str | None = None
    """The column that names each sample's split."""
    names: list[SplitName] | None = None
    """Take only these of the splits that the data already has.

    They stand for `{split}` in a path or in a feature's `from`, or are part of the arrays' names.
    """
    limit: dict[SplitName, NonNegativeInt] | None = None
    """With `names`: take only the first so many samples of a split, as in `{train: 100}`."""
    ordered: dict[SplitName, NonNegativeInt | Annotated[float, Field(ge=0, le=1)]] | None = None
    """Divide by position: the first samples go to the first split. Give counts or fractions."""
    folds: Annotated[int, Field(ge=2, le=100)] | None = None
    """Cut `train`, or all samples, into so many folds for cross-validation."""
    stratify: bool = False
    """Give each class its share of each split or fold, in place of leaving that to chance."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = at_most_one(self, "fractions", "column", "names", "ordered")
        if not (getattr(self, given[0]) if given else self.folds):
            raise ValueError("give one of fractions, column, names and ordered, or folds")
        if not (self.fractions or self.folds) and (self.by is not None or self.seed or self.stratify):
            raise ValueError("by, seed and stratify go with fractions or folds only")
        if self.column and (self.stratify or self.by_column):
            raise ValueError("the folds of a split column cannot be stratified or go by another column")
        named = list(self.fractions or self.names or self.ordered or ())
        if self.folds and named and sum(map(is_training, named)) != 1:
            raise ValueError("folds are cut from the split `train`, so name one so")
        if self.folds and (taken := {"validation", *self.fold_names}.intersection(named)):
            raise ValueError(f"the folds need the name {min(taken)}. Give that split another")
        if self.fractions and abs(sum(self.fractions.values()) - 1) > 1e-6:
            raise ValueError(f"the fractions add up to {sum(self.fractions.values()):g}. Make it 1")
        if self.names and len(set(self.names)) < len(self.names):
            raise ValueError("a split is named twice")
        if self.limit and not set(self.limit) <= set(self.names or ()):
            raise ValueError("limit takes splits that are among the names")
        if self.ordered and self.ordered_by_fraction and sum(self.ordered.values()) > 1 + 1e-6:
            raise ValueError("give all counts, or all fractions that add up to at most 1")
        return self

    @property
    def by_unit(self) -> str | None:
        """Return `sample` or `file`, if `by` names one of them and no column."""
        unit = (self.by or "").removeprefix("each-")
        return unit if unit in ("sample", "file") else None

    @property
    def by_column(self) -> str | None:
        """Return the column whose groups stay together, if `by` names one."""
        return None if self.by_unit else self.by

    @property
    def ordered_by_fraction(self) -> bool:
        return any(isinstance(size, float) for size in (self.ordered or {}).values())

    @property
    def declared(self) -> list[str]:
        """List the splits that the recipe names, with `train` as its folds."""
        named = list(self.fractions or self.names or self.ordered or ())
        return [*self.fold_names, *(name for name in named if not (self.folds and is_training(name)))]

    @property
    def fold_names(self) -> list[str]:
        return [f"fold{number}" for number in range(self.folds or 0)]

    @property
    def shares(self) -> dict[str, float]:
        """Return the fraction of each split or fold that samples are drawn into, in order of name."""
        shares: dict[str, float] = {}
        for name, fraction in (self.fractions or {DEFAULT_SPLIT: 1.0}).items():
            parts = self.fold_names if self.folds and is_training(name) else [name]
            shares |= dict.fromkeys(parts if fraction else (), fraction / len(parts))
        total = math.fsum(shares.values())
        return {name: shares[name] / total for name in sorted(shares)}

    def keeps_groups(self, *, tiled: bool) -> bool:
        """Return True if samples go to their splits by file or by a column, and not one by one."""
        return self.by_unit != "sample" if self.by else tiled
