"""The job of jets.yaml with uproot and NumPy, a basket at a time, after one pass for the class weights."""

import numpy as np
import uproot
from wire import CORES, folders, on_every_core, write_rows

PARTICLES = 64
source, output = folders()
paths = sorted(source.iterdir())
trees = [uproot.open(path, array_cache=None, handler=uproot.MemmapSource)["jets"] for path in paths]


def cut(columns: dict[str, np.ndarray]) -> np.ndarray:
    return (columns["pt"] > 200) & (np.abs(columns["eta"]) < 2.4)


def padded(lists: list, kept: np.ndarray) -> np.ndarray:
    offsets, values = lists[0].offsets.data, [each.content.data for each in lists]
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
        for path, tree, whole, total in zip(paths, trees, scalars, totals, strict=True):
            class_weight, bounds = (
                np.float32(sum(totals) / (len(totals) * total)),
                tree.common_entry_offsets(),
            )
            for start, stop in zip(bounds[part::CORES], bounds[part + 1 :: CORES], strict=False):
                columns = {name: values[start:stop] for name, values in whole.items()}
                kept = cut(columns)
                columns = {name: values[kept] for name, values in columns.items()}
                columns["w"] = columns["event_weight"] * class_weight
                columns["process"] = np.full(kept.sum(), path.stem.encode())
                branches = (tree[name] for name in ("part_pt", "part_eta", "part_phi"))
                lists = [branch.array(entry_start=start, entry_stop=stop).layout for branch in branches]
                write_rows(shard, {**columns, "parts": padded(lists, kept)})


scalars = [tree.arrays(["pt", "eta", "event_weight"], library="np") for tree in trees]
totals = [columns["event_weight"][cut(columns)].sum(dtype=float) for columns in scalars]
on_every_core(convert)
