"""Estimating a run's output and staging, so that one that cannot fit is refused before it reads a sample."""

import math
from collections.abc import Sequence

from shardwright.errors import ShardwrightError, size_text
from shardwright.example.schema import Feature
from shardwright.io import storage
from shardwright.tfrecord.framing import FRAME_BYTES
from transforms.core.context import Job
from transforms.core.space import shortage
from transforms.explode.feature_type import Schema
from transforms.explode.file_reader import SampleBatch
from transforms.read.samples import item_bytes

MOST_SAMPLES = 10**11
MOST_BYTES = 10**15
_BEST_DEFLATE_RATIO = 1032
# A dry run writes nothing, so it only warns. But it does read every label, which past this takes hours.
_LARGEST_DRY_RUN_WITHOUT_ROOM = 10**12
_FIX = "Make room, or take less: fewer files or features, a larger `stride`, or a smaller `dtype`."


def check_size(taken: Sequence[tuple[SampleBatch, int]], schema: Schema, job: Job) -> list[str]:
    """Refuse a run that cannot fit, given how many samples it takes of each batch. Returns any warning."""
    samples = sum(count for _, count in taken)
    size = sum(count * _least_record_bytes(batch, schema) for batch, count in taken)
    if samples > MOST_SAMPLES or size > MOST_BYTES:
        raise ShardwrightError(
            f"{taken[0][0].path}: the sources make {samples:,} samples of at least {size_text(size)}, and "
            f"one run is limited to {MOST_SAMPLES:,} samples and {MOST_BYTES:,} bytes. "
            "Check the arrays' shapes and `explode`."
        )
    output, weights = job.recipe.output, job.recipe.weights
    needed = size // (1 if output.compression == "none" else _BEST_DEFLATE_RATIO) + (
        size if output.shuffle else 0
    )
    what = f"{samples:,} samples{', with the spills of their shuffle,' if output.shuffle else ''}"
    if job.output is None or not shortage(job.output, needed, what):
        return []
    # Finished shards of a stopped run take room already, and will be kept.
    staged = sum(file.size for file in storage.list_files(job.staging.path, depth=1)) if job.staging else 0
    problem = shortage(job.output, needed - staged, what)
    may_take_less = not job.staging or (weights and weights.missing == "drop")
    if problem and job.recipe.where:
        return [f"unless `where` drops enough: {problem}"]
    if problem and (not may_take_less or size > _LARGEST_DRY_RUN_WITHOUT_ROOM):
        raise ShardwrightError(f"{problem} {_FIX}")
    return [f"{problem} {_FIX}"] if problem else []


def _least_record_bytes(batch: SampleBatch, schema: Schema) -> int:
    return FRAME_BYTES + sum(
        _least_bytes(feature, batch) for feature in schema.stored if not feature.optional
    )


def _least_bytes(feature: Feature, batch: SampleBatch) -> int:
    """Bound a feature's size from below. Text and ragged rows count as empty, as their size is a guess."""
    read = batch.layout.types.get(feature.name)
    elements = math.prod(length or 0 for length in (read or feature).shape)
    item = {"int64_list": 1, "float_list": 4}.get(feature.list_kind) or item_bytes(feature.dtype)
    return len(feature.name) + elements * item
