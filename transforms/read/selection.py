"""The features that were chosen from a file."""

import dataclasses
from dataclasses import dataclass

from transforms.read.derived import Derivation
from transforms.read.samples import FeatureSource


@dataclass(frozen=True)
class Selection:
    """Arrays that share their sample axes. A file with a split layout has one Selection for each split."""

    split: str | None
    features: dict[str, FeatureSource]  # Those that are read as they are.
    label: str | None
    # What decides a sample's split: the name of a feature or a define, or a field that is not stored.
    key: str | FeatureSource | None
    lengths: tuple[int, ...]  # Of the sample axes: one for rows, several for tiles, none for whole files.
    placeholders: frozenset[str] = frozenset()  # The features whose values come from the file's path.
    non_inputs: frozenset[str] = frozenset()  # What the label or target is made from, and the split key.
    derivation: Derivation | None = None
    operands: dict[str, FeatureSource] = dataclasses.field(default_factory=dict)  # Of the derivation.
    derived: tuple[str, ...] = ()  # The features that it computes.
    within: FeatureSource | None = None
    absent: tuple[str, ...] = ()  # The label and the like, where this split has none.
    has_blank_label: bool = False  # The label is absent since its column is wholly empty.

    @property
    def sources(self) -> list[FeatureSource]:
        sources = [*self.features.values(), *self.operands.values(), self.key, self.within]
        return [source for source in sources if isinstance(source, FeatureSource)]

    @property
    def field_names(self) -> list[str]:
        return [source.field for source in self.sources]
