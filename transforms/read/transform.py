"""The PTransform of the read step."""

from dataclasses import replace

import apache_beam as beam

from transforms.core.context import Job, RecipeLike
from transforms.core.stage import Apply
from transforms.read.batch import SourceBatch, in_batches, read_batch
from transforms.read.column_ranges import with_column_ranges
from transforms.read.list_files import list_sources, with_distinct_keys
from transforms.user_code.functions import with_user_functions


class ReadSources(beam.PTransform):
    """Lists the recipe's files, opens each, and gives a reference to each file or batch of small files.

    The references hold no values. Pass them on to ExplodeSamples.

    Args:
        recipe: A YAML file, or a dict with the same keys. Give every step the same one.

    Example:
        sources = pipeline | ReadSources("recipe.yaml")
    """

    def __init__(self, recipe: RecipeLike | Job) -> None:
        super().__init__()
        job = Job.of(recipe)
        if not job.files:
            listing = list_sources(job.recipe)
            listing.require_matches()
            files = with_distinct_keys(listing.files)
            job = replace(job, files=files, input_folders=listing.folders)
        self._batches = in_batches(job.files, job)
        job = replace(job, recipe=with_user_functions(job.recipe))
        self._job = with_column_ranges(job).for_workers(user_code=True)

    def expand(self, pipeline: beam.pvalue.PBegin) -> beam.PCollection:
        batches = (
            pipeline | beam.Impulse() | "List" >> beam.FlatMap(lambda _, batches: batches, self._batches)
        )
        # Runners deal a Reshuffle's elements out in turn. Keys of our own would be hashed, and collide.
        return batches | beam.Reshuffle() | "Open" >> Apply(read_batch, SourceBatch, self._job)
