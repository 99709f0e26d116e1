"""The table of `best_csv`, encoded by tfx-bsl's RecordBatchToExamplesEncoder."""

import numpy as np
import pyarrow as pa
from best_csv import batches
from tfx_bsl.coders.example_coder import RecordBatchToExamplesEncoder
from wire import folders, on_every_core, write_encoded

source, output = folders()


def convert(part: int) -> None:
    encoder = RecordBatchToExamplesEncoder()
    with open(output / f"{part}.tfrecord", "wb") as shard:
        for batch in batches(source / "table.csv", part):
            ends = np.arange(len(batch) + 1)
            offsets = pa.Array.from_buffers(pa.int64(), len(ends), [None, pa.py_buffer(ends)])
            lists = [pa.LargeListArray.from_arrays(offsets, column) for column in batch.columns]
            write_encoded(shard, encoder.encode(pa.RecordBatch.from_arrays(lists, batch.schema.names)))


on_every_core(convert)
