"""An image folder, stored as the files' own bytes after the checks of Shardwright's image reader."""

import io
import math
import os

from PIL import Image
from wire import BYTES, CORES, entry, field, folders, on_every_core, write_encoded

KINDS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "JPEG2000", "TIFF")
BATCH = 256
source, output = folders()


def checked(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        data = file.read()
    image = Image.open(io.BytesIO(data), formats=KINDS)  # It refuses an absurd number of pixels.
    if image.format == "PNG" and math.prod(image.size) <= 1000 * len(data):
        image.verify()
    else:
        image.draft("L", (1, 1))  # Read to its end, and decoded at an eighth of its size.
        image.load()
    return data


def example(label: bytes, image: bytes) -> bytes:
    head = entry("label", BYTES, len(label)) + label + entry("image", BYTES, len(image))
    return b"".join([field(1, len(head) + len(image)), head, image])


def convert(part: int) -> None:
    for split in source.iterdir():
        with open(output / f"{split.name}-{part}.tfrecord", "wb") as shard:
            for folder in split.iterdir():
                label, names = folder.name.encode(), sorted(os.listdir(folder))[part::CORES]
                for start in range(0, len(names), BATCH):
                    images = (checked(f"{folder}/{name}") for name in names[start : start + BATCH])
                    write_encoded(shard, [example(label, image) for image in images])


on_every_core(convert)
