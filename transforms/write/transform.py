"""The PTransforms of the write step."""

import uuid
from dataclasses import replace
from os import PathLike

import apache_beam as beam

from shardwright.format.folder import Staging
from shardwright.io import storage
from transforms.core.context import Job, RecipeLike
from transforms.core.stage import Apply, Step
from transforms.write.plan import plan_shards
from transforms.write.shuffle import Scatter, Scattered, scatter, with_spills
from transforms.write.sink import PlanSink
from transforms.write.tasks import Task


class PlanShards(beam.PTransform):
    """Decides which samples go into which shard, and gives the plans for WriteShards.

    It takes the output of AssignSplits.

    Args:
        recipe: A YAML file, or a dict with the same keys. Give every step the same one.
        counts: The output of CountClasses, from which stored weights are computed.

    Example:
        plans = counted | PlanShards("recipe.yaml", counts)
    """

    def __init__(self, recipe: RecipeLike | Job, counts: beam.PCollection) -> None:
        super().__init__()
        job = Job.of(recipe)
        self._job = replace(job.for_workers(), replaceable=job.replaceable)
        self._counts = beam.pvalue.AsSingleton(counts)

    def expand(self, ranges: beam.PCollection) -> beam.PCollection:
        once = ranges.pipeline | beam.Impulse()
        return once | "Plan" >> Apply(plan_shards, Task, self._job, self._counts, beam.pvalue.AsIter(ranges))


class WriteShards(beam.io.WriteToTFRecord):
    """Loads, encodes and writes the shards that PlanShards planned, and gives their paths.

    In a pipeline of your own it writes plain TFRecord files. Only `convert` adds the manifest.

    Args:
        recipe: A YAML file, or a dict with the same keys. Give every step the same one.
        output: The folder or URL for the shards.

    Example:
        paths = plans | WriteShards("recipe.yaml", "out")
    """

    def __init__(self, recipe: RecipeLike | Job, output: str | PathLike[str]) -> None:
        output = storage.absolute(output)
        super().__init__(output)
        job = Job.of(recipe).for_workers()
        commits_later = job.staging is not None
        if not commits_later:
            staging = Staging(storage.join(output, f".staging-{uuid.uuid4().hex}"))
            job = replace(job, staging=staging, scratch=staging.scratch("0"))
        self._job = job
        self._sink = PlanSink(job, output, commits_later)  # WriteToTFRecord takes no argument for one.

    def expand(self, plans: beam.PCollection) -> beam.PCollection:
        if self._job.may_scatter:
            plans = plans | "Shuffle" >> _ScatterSamples(self._job)
        return super().expand(plans | beam.Reshuffle())


class _ScatterSamples(Step):
    """Carries out the Scatter tasks. Gives the others, each Gather with the spills that it joins."""

    def expand(self, tasks: beam.PCollection) -> beam.PCollection:
        scatters = tasks | beam.Filter(lambda task: isinstance(task, Scatter)) | beam.Reshuffle()
        scattered = beam.pvalue.AsList(scatters | "Scatter" >> Apply(scatter, Scattered, self._job))
        once = tasks.pipeline | beam.Impulse()
        return once | "Gathers" >> Apply(with_spills, Task, self._job, beam.pvalue.AsIter(tasks), scattered)
