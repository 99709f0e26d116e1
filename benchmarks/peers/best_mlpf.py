"""MLPF events with their chunk's class counts, a chunk at a time in each process. It reads nothing back."""

import pickle

import numpy as np
from wire import BYTES, CORES, entry, field, folders, on_every_core, varint, write_record

FILES_PER_CHUNK = 100
CLASS_OF = np.zeros(212, np.intp)
CLASS_OF[[0, 1, 2, 11, 13, 22, 130, 211]] = range(8)
source, output = folders()
paths = sorted(source.glob("raw/*.pkl"))


def prepare(event: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    elements, target = (np.asarray(event[name]) for name in ("Xelem", "ycand"))
    matrix = elements.view(np.float32).reshape(len(elements), -1)
    types = matrix[:, 0].copy()
    kept = np.flatnonzero((types != 2) & (types != 3))[:5000]
    x = matrix.take(kept, axis=0)
    y = np.stack([target[name] for name in ("typ", "eta", "phi", "e", "charge")], axis=1).take(kept, axis=0)
    y[:, 0] = classes = CLASS_OF.take(np.abs(y[:, 0]).astype(np.intp))
    for array in (x, y):
        array[~(np.abs(array) <= 10_000)] = 0
    return x, y, classes


def tensor_head(name: str, array: np.ndarray) -> bytes:
    """Give the bytes before the content of a float32 TensorProto."""
    shape = b"".join(field(2, 1 + len(size)) + b"\x08" + size for size in map(varint, array.shape))
    head = b"\x08\x01" + field(2, len(shape)) + shape + field(4, array.nbytes)
    return entry(name, BYTES, len(head) + array.nbytes) + head


def convert(part: int) -> None:
    for first in range(part * FILES_PER_CHUNK, len(paths), CORES * FILES_PER_CHUNK):
        own = paths[first : first + FILES_PER_CHUNK]
        events = [prepare(event) for path in own for event in pickle.loads(path.read_bytes())]
        counts = sum(np.bincount(classes, minlength=8) for _, _, classes in events).astype(np.float32)
        with open(output / f"{first}.tfrecords", "wb") as shard:
            for x, y, classes in events:
                w = counts.take(classes)
                pieces = [tensor_head("X", x), x, tensor_head("y", y), y, tensor_head("w", w), w]
                write_record(shard, sum(memoryview(piece).nbytes for piece in pieces), pieces)


on_every_core(convert)
