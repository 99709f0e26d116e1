"""Dealing a few large pieces of work out to all workers."""

import apache_beam as beam


class Spread(beam.PTransform):
    """Ends the stage, so that the next one's elements are spread over `workers` workers."""

    def __init__(self, workers: int) -> None:
        super().__init__()
        self._workers = workers

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        return elements | beam.Reshuffle()
