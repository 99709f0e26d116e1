"""The textbook Beam pipeline: encoded records into `WriteToTFRecord`."""

import apache_beam as beam
from common import tile_examples
from in_process import on_every_core
from wire import folders

source, output = folders()
with beam.Pipeline(*on_every_core()) as pipeline:
    records = pipeline | beam.Create(sorted(source.iterdir())) | beam.FlatMap(tile_examples)
    records | beam.io.WriteToTFRecord(str(output / "train"), file_name_suffix=".tfrecord", num_shards=8)
