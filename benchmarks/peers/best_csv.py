"""A table of floats and a label. Each process parses its share of the lines with Arrow."""

import mmap
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from wire import CORES, folders, on_every_core, write_rows


def batches(path: Path, part: int) -> Iterator[pa.RecordBatch]:
    with open(path, "rb") as file:
        text = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    names = text.readline().decode().strip().replace('"', "").split(",")
    start, stop = (text.find(b"\n", (len(text) - 1) * n // CORES) + 1 for n in (part, part + 1))
    if start < stop:
        yield from pyarrow.csv.open_csv(
            pa.BufferReader(pa.py_buffer(text)[start:stop]),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False),
            convert_options=pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.float32()) | {"y": pa.int64()}, null_values=[]
            ),
        )


def convert(part: int) -> None:
    with open(output / f"{part}.tfrecord", "wb") as shard:
        for batch in batches(source / "table.csv", part):
            # `to_numpy` would import pandas.
            write_rows(shard, {name: np.from_dlpack(batch[name]) for name in batch.schema.names})


if __name__ == "__main__":
    source, output = folders()
    on_every_core(convert)
