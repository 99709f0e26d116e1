"""NPZ images. The archive is not compressed, so they are mapped where they lie, and its CRC is not read."""

import struct

import numpy as np
from wire import CORES, folders, on_every_core, write_rows

source, output = folders()
path = source / "images.npz"
with np.load(path) as archive, open(path, "rb") as file:
    labels = archive["y"]
    file.seek(archive.zip.getinfo("x.npy").header_offset + 26)
    file.seek(sum(struct.unpack("<HH", file.read(4))), 1)  # Past the member's name and extra field.
    np.lib.format.read_magic(file)
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    images = np.asarray(np.memmap(path, dtype, "r", file.tell(), shape))


def convert(part: int) -> None:
    rows = slice(len(labels) * part // CORES, len(labels) * (part + 1) // CORES)
    with open(output / f"{part}.tfrecord", "wb") as shard:
        write_rows(shard, {"x": images[rows], "y": labels[rows]})


on_every_core(convert)
