"""A Zarr cube to tiles. Each core reads whole chunks, a row of them at a time."""

import itertools

import numpy as np
import zarr
from wire import BYTES, CORES, entry, folders, on_every_core, write_record

TILE = 64
source, output = folders()


def convert(part: int) -> None:
    array = zarr.open_array(source / "cube.zarr/x", mode="r")
    depth, height, _ = array.chunks
    corners = list(itertools.product(range(0, array.shape[0], depth), range(0, array.shape[1], height)))
    tile = np.empty((TILE,) * 3, array.dtype)
    head = entry("x", BYTES, tile.nbytes)
    with open(output / f"{part}.tfrecord", "wb") as shard:
        for z, y in corners[part::CORES]:
            block = array[z : z + depth, y : y + height]
            for i, j, k in itertools.product(*(range(0, length, TILE) for length in block.shape)):
                tile[:] = block[i : i + TILE, j : j + TILE, k : k + TILE]
                write_record(shard, len(head) + tile.nbytes, (head, tile))


on_every_core(convert)
