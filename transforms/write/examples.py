"""LoadSamples and EncodeExamples: the way from references to Beam's stock WriteToTFRecord.

Here the samples do travel through the pipeline, so that a user's own steps can work on them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import apache_beam as beam
import numpy as np

from shardwright.errors import SourceError, UsageError
from shardwright.example.schema import Feature
from shardwright.tfrecord.framing import FOOTER_BYTES, HEADER_BYTES
from shardwright.tfrecord.writer import encode_records
from transforms.core.context import Job, RecipeLike
from transforms.explode.cast import conform
from transforms.explode.feature_type import chosen_encoding
from transforms.recipe.model import Recipe
from transforms.sources.common.values import column_of
from transforms.weights.assign import AssigningReader
from transforms.weights.count import CountedRange
from transforms.weights.counters import ClassCounts
from transforms.write.plan import stored_weights


class LoadSamples(beam.PTransform):
    """Reads the values, and gives a dict of NumPy values for each sample.

    It takes the output of AssignSplits.

    Args:
        recipe: A YAML file, or a dict with the same keys. Give every step the same one.
        split: The split to load; by default all.
        counts: The output of CountClasses. Only a recipe with `weights.feature` needs it.

    Example:
        samples = counted | LoadSamples("recipe.yaml", split="train")
    """

    def __init__(
        self, recipe: RecipeLike | Job, split: str | None = None, counts: beam.PCollection | None = None
    ) -> None:
        super().__init__()
        self._job = Job.of(recipe).for_workers()
        weights = self._job.recipe.weights
        if weights and weights.feature and (counts is None or weights.scope == "shard"):
            raise UsageError(
                "to store weights, LoadSamples needs `counts` from CountClasses, and scope: dataset."
            )
        self._split = split
        self._counts = ClassCounts() if counts is None else beam.pvalue.AsSingleton(counts)

    def expand(self, ranges: beam.PCollection) -> beam.PCollection:
        return ranges | beam.FlatMap(load_samples, self._job, self._split, self._counts)


class EncodeExamples(beam.PTransform):
    """Turns dicts of NumPy or Python values into serialized tf.train.Example messages.

    Values keep the dtype that they have.

    Args:
        recipe: The recipe whose encodings to use. Without it, each value gets its default encoding.

    Example:
        samples | EncodeExamples("recipe.yaml") | beam.io.WriteToTFRecord("out/train")
    """

    def __init__(self, recipe: RecipeLike | Job | None = None) -> None:
        super().__init__()
        self._recipe = Job.of(recipe or Recipe(version=1)).for_workers().recipe

    def expand(self, samples: beam.PCollection) -> beam.PCollection:
        return samples | beam.Map(encode_example, self._recipe)


def load_samples(
    counted: CountedRange, job: Job, split: str | None, counts: ClassCounts
) -> Iterator[dict[str, Any]]:
    if not isinstance(counted, CountedRange):
        raise UsageError("LoadSamples takes the output of AssignSplits.")
    if split is not None and split not in counted.counts.samples:
        return
    samples, schema = counted.samples, counted.samples.schema
    weights = stored_weights(counts, schema.label)
    with AssigningReader(samples, job) as reader:
        for start, stop in samples.layout.grid.blocks(samples.start, samples.stop):
            block = reader.assign(start, stop)
            if wanted := [rows for name, rows in block.rows.items() if split in (None, name)]:
                rows = np.sort(np.concatenate(wanted))
                columns = block.take(rows, schema, weights)
                for row in range(len(rows)):
                    yield {
                        feature.name: _own(columns[feature.name].sample(row, feature.dtype))
                        for feature in schema.stored
                        if (present := columns[feature.name].present) is None or present[row]
                    }


def encode_example(sample: Mapping[str, Any], recipe: Recipe) -> bytes:
    features, columns = [], {}
    for name, value in sample.items():
        if value is None:
            continue
        try:
            column, dtype = column_of([value])
        except SourceError as error:
            raise SourceError(f"EncodeExamples cannot store '{name}': {error}") from None
        shape = column.shape or ()
        feature = Feature(name, dtype, shape, chosen_encoding(name, dtype, shape, recipe))
        columns[name] = conform(column, feature, lambda _: "EncodeExamples")
        declared = recipe.features[name].shape if recipe.features and name in recipe.features else None
        features.append(
            replace(feature, shape=tuple(declared)) if declared and len(declared) == len(shape) else feature
        )
    return b"".join(encode_records(features, columns, 1).buffers)[HEADER_BYTES:-FOOTER_BYTES]


def _own(value: Any) -> Any:
    """Copy a value, so that the user's steps may change it and it does not keep its whole block alive."""
    return value.copy() if isinstance(value, np.ndarray) else value
