"""The `splits` section of a recipe."""

from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    model_validator,
)

from transforms.recipe.names import check_split_name
from transforms.recipe.section import Section, Seed, at_most_one

DEFAULT_SPLIT = "train"
SplitName = Annotated[str, AfterValidator(check_split_name)]


class SplitsSpec(Section):
    """How samples are divided: by one of fractions, column, names and ordered."""

    fractions: dict[SplitName, Annotated[float, Field(ge=0, le=1)]] | None = None
    """The share of each split. Samples are hashed, so they stay in their split as files are added."""
    by: str | None = None
    """What is hashed: `sample`, `file` or a column's name. By default `file` for tiles, else `sample`.

    Where a column is named `sample` or `file`, write `/file` for the column and `each-file` for the files.
    """
    seed: Seed = 0
    column: str | None = None
    """The column that names each sample's split."""
    names: list[SplitName] | None = None
    """Splits that the sources already have. Put {split} in `source.path` or in each feature's `from`."""
    limit: dict[SplitName, NonNegativeInt] | None = None
    """With names: take only the first so many samples of a split."""
    ordered: dict[SplitName, NonNegativeInt | Annotated[float, Field(ge=0, le=1)]] | None = None
    """Consecutive samples, as counts or as fractions."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = at_most_one(self, "fractions", "column", "names", "ordered")
        if not given or not getattr(self, given[0]):
            raise ValueError("give one of fractions, column, names and ordered")
        if self.fractions is None and (self.by is not None or self.seed):
            raise ValueError("by and seed go with fractions only")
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
    def ordered_by_fraction(self) -> bool:
        return any(isinstance(size, float) for size in (self.ordered or {}).values())

    @property
    def declared(self) -> list[str]:
        return list(self.fractions or self.names or self.ordered or ())
