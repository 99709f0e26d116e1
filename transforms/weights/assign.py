"""Assigning the samples of a block to their classes and splits."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import numpy as np

from shardwright.errors import ShardwrightError, SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import ClassLabel
from transforms.core.context import Job
from transforms.core.errors import BadFileError, catch_file_errors
from transforms.core.pickling import Stored
from transforms.core.results import report_bad_file
from transforms.explode.block_reader import Block, BlockReader, absent_samples
from transforms.explode.feature_type import Schema
from transforms.explode.ranges import SampleRange
from transforms.weights.deleted import not_deleted
from transforms.weights.labels import Classes, classes_of
from transforms.weights.splits import assign_rows, groups_of


@dataclass(frozen=True)
class StratifiedRange(SampleRange):
    """A range whose splits were decided with all others in view, and cannot be told from a sample alone."""

    codes: Stored[np.ndarray]  # For each sample, an index into the recipe's `shares`.
    codes_digest: str

    @property
    def content(self) -> str:
        """Include the splits, which change when any other file does."""
        return super().content + self.codes_digest


@dataclass(frozen=True)
class AssignedBlock:
    block: Block
    classes: Classes | None
    rows: dict[str, np.ndarray]  # For each split, its samples. Dropped ones are in none.
    groups: tuple[Sequence[bytes], np.ndarray] | None = None  # If asked for: `groups_of` those not dropped.

    def take(
        self, rows: np.ndarray, schema: Schema, weights: Mapping[ClassLabel, float]
    ) -> dict[str, Column]:
        """Take some of the samples, in order, with their weights if the schema stores them."""
        columns = {name: column.pick(rows) for name, column in self.block.columns.items()}
        if schema.weight and self.classes:
            columns[schema.weight.name] = self.classes.weigh(rows, weights)
        elif schema.weight:
            columns[schema.weight.name] = absent_samples(schema.weight, len(rows))
        return columns


class AssigningReader(BlockReader):
    """Reads blocks of one range, and gives each sample its class and its split."""

    def __init__(self, samples: SampleRange, job: Job, *, finds_groups: bool = False) -> None:
        super().__init__(samples)
        self._job, self._recipe, self._finds_groups = job, job.recipe, finds_groups
        self._codes = samples.codes.load() if isinstance(samples, StratifiedRange) else None

    def assign(
        self, start: int, stop: int, names: Collection[str] | None = None, *, classes: bool = True
    ) -> AssignedBlock:
        """Read and assign a block. Without `classes`, the label is read only if its gaps drop samples."""
        parts = self.parts(start, stop)
        try:
            with self._blaming(start):
                return self._assign(start, stop, names, classes)
        except BadFileError as error:
            if len(parts) == 1:
                raise
            failure = error
        # The block spans files, so the culprits are found by reading each alone.
        culprits = []
        for _, first, last in parts:
            try:
                self.assign(start, start := start + last - first, names, classes=classes)
            except BadFileError as error:
                culprits.append(error)
        for culprit in culprits[1:] if self._job.collects_bad_files else ():
            report_bad_file(culprit.bad_file, self._job)
        if culprits:
            raise culprits[0]
        raise ShardwrightError(f"{failure.bad_file.path} or a file after it: {failure.bad_file.reason}")

    def _blaming(self, sample: int) -> AbstractContextManager[None]:
        """Catch errors as those of the file that holds this sample."""
        ((index, position, _),) = self.parts(sample, sample + 1)
        return catch_file_errors(self._files[index].file, self._job, position)

    def blaming_a_lone_file(self) -> AbstractContextManager[None]:
        """Catch errors as the file's, if the range has just one. Of several, a good one might be blamed."""
        return self._blaming(self._samples.start) if len(self._files) == 1 else nullcontext()

    def _assign(self, start: int, stop: int, names: Collection[str] | None, classes: bool) -> AssignedBlock:
        drops = self._recipe.weights is not None and self._recipe.weights.missing == "drop"
        label = self._samples.schema.label if classes or drops else None
        if label and names is not None:
            names = [*names, label.feature, *filter(None, [label.times])]
        block = self.read(start, stop, names)
        kept = not_deleted(block, self._job.deleted, self._selection.split)
        is_labelled = label and len(kept) and label.feature not in self._selection.absent
        found = classes_of(block, label) if label and is_labelled else None
        if found and found.missing[kept].any():
            if not drops:
                place = block.locate(int(kept[found.missing[kept].argmax()]))
                raise SourceError(
                    f"{place}: the label '{found.label.feature}' is missing. "
                    "Fill it in, or drop such samples with --drop-unlabelled (`weights: {missing: drop}`)."
                )
            kept = kept[~found.missing[kept]]
        if found:
            found.check(kept, block.locate)
        if not len(kept):
            return AssignedBlock(block, found, {})
        groups = groups_of(block, kept, self._recipe) if self._finds_groups else None
        return AssignedBlock(block, found, self._rows_by_split(block, kept, start), groups)

    def _rows_by_split(self, block: Block, kept: np.ndarray, start: int) -> dict[str, np.ndarray]:
        if self._codes is not None and self._recipe.splits:
            names: Sequence[str] = list(self._recipe.splits.shares)
            codes = self._codes[start - self._samples.start + block.kept[kept]]
        else:
            names, codes = assign_rows(block, kept, self._samples.split, self._recipe)
        if len(names) == 1:
            return {names[0]: kept}
        return {name: rows for code, name in enumerate(names) if len(rows := kept[codes == code])}
