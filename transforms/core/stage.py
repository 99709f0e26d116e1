"""Dealing a few large pieces of work out to all workers."""

import apache_beam as beam


class Spread(beam.PTransform):
    """Ends the stage, and deals its elements to the next one's workers in turn.

    Flink and Spark rebalance for a Reshuffle, and DirectRunner deals its keys in order, so elements that
    come from one bundle are shared out exactly. Keys of our own would be hashed, and would collide.
    """

    def expand(self, elements: beam.PCollection) -> beam.PCollection:
        return elements | beam.Reshuffle()
