"""Reads one shuffled epoch with LitData, from a copy of FOLDER/out in its own format.

    python with_litdata.py FOLDER BATCH_SIZE

Prints the seconds with the best number of worker processes, the number of samples, and their labels' sum.
LitData checks no checksum, and shuffles its chunks and the samples within each.
"""

import os
import sys
import time

os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"

import torch
from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming.cache import Cache

import shardwright


def padded(samples):
    x = torch.nn.utils.rnn.pad_sequence([torch.from_numpy(s["x"].copy()) for s in samples], batch_first=True)
    return {"x": x, "y": torch.tensor([sample["y"] for sample in samples])}


folder, batch_size = sys.argv[1], int(sys.argv[2])
dataset = shardwright.open_dataset(f"{folder}/out")
os.mkdir(copy := f"{folder}/litdata")
writer = Cache(copy, chunk_bytes="64MB")
for number, sample in enumerate(dataset.samples("train")):
    writer[number] = {name: value if value.ndim else value.item() for name, value in sample.items()}
writer.done()
writer.merge()

is_ragged, results = any(None in feature.shape for feature in dataset.features.values()), []
for workers in (0, os.cpu_count()):
    samples = StreamingDataset(copy, shuffle=True)
    loader = StreamingDataLoader(
        samples, batch_size=batch_size, num_workers=workers, collate_fn=padded if is_ragged else None
    )
    start, count, total = time.perf_counter(), 0, 0
    for batch in loader:
        count, total = count + len(batch["y"]), total + int(batch["y"].sum())
    results.append((time.perf_counter() - start, count, total))
print(*min(results))
