"""Assigning the samples of a block to their classes and splits."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from shardwright.errors import ShardwrightError, SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import ClassLabel
from transforms.core.context import Job
from transforms.core.errors import BadFileError, catch_file_errors
from transforms.core.results import report_bad_file
from transforms.explode.block_reader import Block, BlockReader
from transforms.explode.feature_type import Schema
from transforms.explode.ranges import SampleRange
from transforms.weights.labels import Classes
from transforms.weights.splits import split_by_key, split_by_position


@dataclass(frozen=True)
class AssignedBlock:
    block: Block
    classes: Classes | None
    rows: dict[str, np.ndarray]  # For each split, its samples. Dropped ones are in none.

    def take(
        self, rows: np.ndarray, schema: Schema, weights: Mapping[ClassLabel, float]
    ) -> dict[str, Column]:
        """Take some of the samples, in order, with their weights if the schema stores them."""
        columns = {name: column.pick(rows) for name, column in self.block.columns.items()}
        if schema.weight and self.classes:
            classes = replace(self.classes, codes=self.classes.codes.pick(rows))
            columns[schema.weight.name] = classes.weigh(weights)
        return columns


class AssigningReader(BlockReader):
    """Reads blocks of one range, and gives each sample its class and its split."""

    def __init__(self, samples: SampleRange, job: Job) -> None:
        super().__init__(samples)
        self._job, self._recipe = job, job.recipe

    def assign(
        self, start: int, stop: int, names: Collection[str] | None = None, *, classes: bool = True
    ) -> AssignedBlock:
        """Read and assign a block. Without `classes`, the label is read only if its gaps drop samples."""
        parts = self.parts(start, stop)
        try:
            with catch_file_errors(parts[0][0].file, self._job, parts[0][1]):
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

    def _assign(self, start: int, stop: int, names: Collection[str] | None, classes: bool) -> AssignedBlock:
        drops = self._recipe.weights is not None and self._recipe.weights.missing == "drop"
        label = self._samples.schema.label if classes or drops else None
        block = self.read(start, stop, [*names, label.feature] if names is not None and label else names)
        found = (
            Classes.of(block.columns[label.feature], label, block.padding, block.locate) if label else None
        )
        kept = np.arange(stop - start)
        if label and found and found.missing.any():
            if not drops:
                raise SourceError(
                    f"{block.locate(int(found.missing.argmax()))}: the label '{label.feature}' is missing. "
                    "Fill it in, or drop such samples with --drop-unlabelled (`weights: {missing: drop}`)."
                )
            kept = np.flatnonzero(~found.missing)
        return AssignedBlock(block, found, self._rows_by_split(block, kept))

    def _rows_by_split(self, block: Block, kept: np.ndarray) -> dict[str, np.ndarray]:
        if not len(kept):
            return {}
        if self._samples.split is not None:
            return {self._samples.split: kept}
        if block.keys is None:
            names, codes = split_by_position(block, self._recipe)
            codes = codes[kept]
        else:
            names, codes = split_by_key(
                block.keys.pick(kept), self._recipe, lambda row: block.locate(int(kept[row]))
            )
        return {name: rows for code, name in enumerate(names) if len(rows := kept[codes == code])}
