"""The job of jets.yaml in NumPy, a row group at a time, after one pass for the class weights."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from wire import CORES, folders, on_every_core, write_rows

PARTICLES = 64
source, output = folders()
paths = sorted(source.iterdir())


def batch_of(file: pq.ParquetFile, group: int, columns: list[str] | None = None) -> pa.RecordBatch:
    return file.read_row_group(group, columns, use_threads=False).combine_chunks().to_batches()[0]


def cut(batch: pa.RecordBatch) -> np.ndarray:
    return (np.from_dlpack(batch["pt"]) > 200) & (np.abs(np.from_dlpack(batch["eta"])) < 2.4)


def total_weight(file: pq.ParquetFile) -> float:
    batches = (batch_of(file, group, ["pt", "eta", "event_weight"]) for group in range(file.num_row_groups))
    return sum(np.from_dlpack(batch["event_weight"])[cut(batch)].sum(dtype=float) for batch in batches)


def padded(batch: pa.RecordBatch, kept: np.ndarray) -> np.ndarray:
    offsets = np.from_dlpack(batch["part_pt"].offsets)
    values = [np.from_dlpack(batch[name].values) for name in ("part_pt", "part_eta", "part_phi")]
    good = np.flatnonzero((values[0] > 0.5) & np.repeat(kept, np.diff(offsets)))
    counts = np.diff(np.searchsorted(good, offsets))[kept]
    # One place past the end takes the particles that are cut off.
    slots = np.arange(len(good)) - np.repeat(counts.cumsum() - counts, counts)
    places = np.minimum(slots, PARTICLES) + np.repeat(np.arange(len(counts)) * (PARTICLES + 1), counts)
    parts = np.zeros((len(counts) * (PARTICLES + 1), 3), np.float32)
    for axis, column in enumerate(values):
        parts[:, axis][places] = column.take(good)
    return parts.reshape(-1, PARTICLES + 1, 3)[:, :PARTICLES]


def convert(part: int) -> None:
    with open(output / f"{part}.tfrecord", "wb") as shard:
        for path, total in zip(paths, totals, strict=True):
            file, class_weight = pq.ParquetFile(path), np.float32(sum(totals) / (len(totals) * total))
            for group in range(part, file.num_row_groups, CORES):
                batch = batch_of(file, group)
                kept = cut(batch)
                columns = {name: np.from_dlpack(batch[name])[kept] for name in ("pt", "eta", "event_weight")}
                columns["w"] = columns["event_weight"] * class_weight
                columns["process"] = np.full(kept.sum(), path.stem.encode())
                write_rows(shard, {**columns, "parts": padded(batch, kept)})


totals = [total_weight(pq.ParquetFile(path)) for path in paths]
on_every_core(convert)
