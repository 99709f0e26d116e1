"""The least that a Beam pipeline costs."""

import apache_beam as beam
from in_process import on_one_thread

with beam.Pipeline(*on_one_thread()) as pipeline:
    pipeline | beam.Create([0])
