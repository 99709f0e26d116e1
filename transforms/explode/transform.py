"""The PTransform of the explode step."""

import apache_beam as beam

from transforms.core.stage import Apply, Step
from transforms.explode.batch import LaidOutFiles, lay_out
from transforms.explode.ranges import SampleRange, explode


class ExplodeSamples(Step):
    """Finds one schema for all files, and gives ranges of their samples: rows, tiles or whole files.

    It takes the output of ReadSources. Pass the ranges on to AssignSplits.

    Args:
        recipe: A YAML file, or a dict with the same keys. Give every step the same one.

    Example:
        ranges = pipeline | ReadSources("recipe.yaml") | ExplodeSamples("recipe.yaml")
    """

    def expand(self, sources: beam.PCollection) -> beam.PCollection:
        files = beam.pvalue.AsIter(sources | "LayOut" >> Apply(lay_out, LaidOutFiles, self._job))
        once = sources.pipeline | beam.Impulse()
        return once | "Explode" >> Apply(explode, SampleRange, self._job, files) | beam.Reshuffle()
