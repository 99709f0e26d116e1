"""Cubes to tiles. Each cube is mapped, and a tile passes through the cache a slab at a time."""

import itertools
from collections.abc import Iterator
from typing import Any

import h5py
import numpy as np
from wire import BYTES, CORES, FLOATS, entry, folders, on_every_core, write_record

TILE, SLAB = 128, 4
source, output = folders()
paths = sorted(source.iterdir())


def pieces(head: bytes, tile: np.ndarray) -> Iterator[Any]:
    yield head
    slab = np.empty_like(tile[:SLAB], order="C")
    for start in range(0, TILE, SLAB):
        slab[:] = tile[start : start + SLAB]
        yield slab


def convert(part: int) -> None:
    with open(output / f"{part}.tfrecord", "wb") as shard:
        for path in paths[part::CORES]:
            with h5py.File(path) as file:
                full, label = file["full"], file["unitPar"][:].tobytes()
                cube = np.asarray(np.memmap(path, full.dtype, "r", full.id.get_offset(), full.shape))
            for i, j, k in itertools.product(range(0, len(cube), TILE), repeat=3):
                tile = cube[i : i + TILE, j : j + TILE, k : k + TILE]
                head = entry("y", FLOATS, len(label)) + label + entry("x", BYTES, tile.nbytes)
                write_record(shard, len(head) + tile.nbytes, pieces(head, tile))


on_every_core(convert)
