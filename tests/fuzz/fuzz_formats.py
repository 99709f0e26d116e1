"""Fuzz images, TIFF, NIfTI, MATLAB, TFRecords and sparse parts by mutation. Not part of the test suite.

    python -m tests.fuzz.fuzz_formats FOLDER SECONDS [SEED]

Any input must give values or a SourceError, and Examples must give what protobuf reads. The parsers are
mostly in C, where coverage gives no guidance. Each new kind of failure is printed, and its input is kept.
"""

import faulthandler
import io
import random
import resource
import sys
import time
import traceback
import warnings
from collections import Counter
from pathlib import Path

import nibabel
import numpy as np
import scipy.io
import scipy.sparse
import tifffile
from PIL import Image

from shardwright.errors import ShardwrightError
from shardwright.example.protos import Example
from shardwright.tfrecord.writer import frame
from transforms import limits
from transforms.sources.api import ReadOptions
from transforms.sources.registry import open_source

PIXELS = np.arange(96, dtype=np.uint8).reshape(4, 8, 3)
MATRIX = scipy.sparse.random(5, 4, 0.4, "csr", random_state=0)


def saved(save):
    save(buffer := io.BytesIO())
    return buffer.getvalue()


def seeds():
    variables = {"x": PIXELS, "s": {"z": 1j}, "c": np.array(["ab", np.ones(2)], object), "m": MATRIX}
    message = Example()
    message.features.feature["b"].bytes_list.value.extend([b"ab", b""])
    message.features.feature["f"].float_list.value.append(1)
    message.features.feature["i"].int64_list.value.extend([1, 300, -1])
    tiffs = [{}, {"compression": "zlib"}, {"tile": (16, 16)}, {"photometric": "minisblack", "metadata": None}]
    return {
        "image": [
            saved(lambda f, k=k: Image.fromarray(PIXELS).save(f, k)) for k in ("JPEG", "PNG", "GIF", "BMP")
        ],
        "tiff": [saved(lambda f, o=o: tifffile.imwrite(f, PIXELS, **o)) for o in tiffs],
        "nifti": [kind(PIXELS, np.eye(4)).to_bytes() for kind in (nibabel.Nifti1Image, nibabel.Nifti2Image)],
        "mat": [saved(lambda f, c=c: scipy.io.savemat(f, variables, do_compression=c)) for c in (0, 0, 1)],
        "tfrecord": [message.SerializeToString()],
        "npz": [b"csr", b"csc"],
    }


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice((1, 1, 2, 5))):
        place = rng.randrange(len(data) + 1)
        new = bytes([rng.choice((0, 1, 2, 10, 127, 128, 255, rng.randrange(256)))])
        data[place : place + rng.choice((1,) * 12 + (0, 2, len(data)))] = new
    return bytes(data)


def mutated_parts(kind, rng):
    matrix = MATRIX.asformat(kind.decode())
    parts = {f"m_{name}": np.array(getattr(matrix, name)) for name in ("data", "indices", "indptr", "shape")}
    array = parts[name := rng.choice(list(parts))]
    changed = np.frombuffer(mutated(array.tobytes(), rng).ljust(array.nbytes)[: array.nbytes], array.dtype)
    parts[name] = changed[: rng.choice((None, None, -1))].astype(rng.choice([array.dtype] * 4 + list("fQ?S")))
    return saved(lambda file: np.savez(file, **parts))


def check(path, format, seed, rng):
    records = [seed] * rng.choice((1, 30)) + [mutated(seed, rng)] * rng.choice((1, 30))
    if format == "tfrecord":
        records = records[rng.choice((0, records.count(seed) - 1)) + rng.randrange(2) :] or [seed]
        path.write_bytes(b"".join(map(bytes, frame(records).buffers)))
    else:
        path.write_bytes(mutated_parts(seed, rng) if format == "npz" else records[-1])
    with open_source(str(path), format, ReadOptions(pixels=rng.random() < 0.5)) as source:
        for name, field in source.fields.items():
            if field.problem or field.nbytes > 1 << 20:
                continue
            source.verify([name])
            rows = min(field.shape[0], 1000) if field.shape else 1
            column = source.read({name: field.dtype}, (slice(0, rows),) if field.shape else ())[name]
            assert len(column) == rows and len(column.values) == column.offsets[-1], name
            if format == "tfrecord":
                entry = Example.FromString(records[-1]).features.feature[name]
                kind = entry.WhichOneof("kind")
                assert column.presence[-1] == bool(kind)
                if kind:
                    found = column.sample(rows - 1, field.dtype)
                    found = [found] if isinstance(found, bytes) else np.ravel(found).tolist()
                    np.testing.assert_equal(found, list(getattr(entry, kind).value))


def main(folder, seconds, seed="0"):
    faulthandler.enable()
    warnings.simplefilter("ignore")
    limits.EXPANDED_BYTES = 16 << 20  # So that whatever gets past the limit shows as a large allocation.
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    Path(folder).mkdir(exist_ok=True)
    path, rng, starts = Path(folder, "input"), random.Random(seed), seeds()
    outcomes, failures, end = Counter(), set(), time.monotonic() + float(seconds)
    while time.monotonic() < end:
        format, began = rng.choice(list(starts)), time.process_time()
        try:
            check(path, format, rng.choice(starts[format]), rng)
            outcomes[format, "read"] += 1
        except ShardwrightError:
            outcomes[format, "refused"] += 1
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            if (failure := (format, type(error), place.filename, place.lineno)) not in failures:
                failures.add(failure)
                print(
                    path.rename(path.with_name(f"failure{len(failures)}")), traceback.format_exc(), flush=True
                )
        if time.process_time() - began > 3 and path.exists():
            print(path.rename(path.with_name(f"slow{outcomes.total()}.{format}")), flush=True)
    print(dict(outcomes))
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
