"""WebDataset tars, a share of them for each core. Each JPEG is checked as in best_photos.py."""

import io
import tarfile

from PIL import Image
from wire import BYTES, CORES, INTEGERS, entry, field, folders, on_every_core, varint, write_encoded

BATCH = 256
source, output = folders()


def example(label: bytes, data: bytes) -> bytes:
    image = Image.open(io.BytesIO(data), formats=["JPEG"])
    image.draft("L", (1, 1))  # Read to its end, and decoded at an eighth of its size.
    image.load()
    head = entry("label", INTEGERS, len(label)) + label + entry("image", BYTES, len(data))
    return b"".join([field(1, len(head) + len(data)), head, data])


def convert(part: int) -> None:
    with open(output / f"{part}.tfrecord", "wb") as shard:
        for path in sorted(source.glob("*.tar"))[part::CORES]:
            records, label = [], b""
            with tarfile.open(path, "r:") as tar:
                for member in tar:
                    tar.fileobj.seek(member.offset_data)  # Quicker than `extractfile`.
                    data = tar.fileobj.read(member.size)
                    if member.name.endswith(".cls"):
                        label = varint(int(data))
                        continue
                    records.append(example(label, data))
                    if len(records) == BATCH:
                        write_encoded(shard, records)
                        records = []
            write_encoded(shard, records)


on_every_core(convert)
