"""Fuzz the kernel under AddressSanitizer: python -m tests.fuzz.fuzz_kernel --seconds 60 --seed 0

It needs gcc, and no atheris. It builds the kernel with each way to compute a CRC. Protobuf judges
the records that the kernel parses, NumPy what it encodes, pyarrow its CSV numbers and libjpeg its JPEGs.
"""

import argparse
import contextlib
import itertools
import os
import random
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections import Counter
from pathlib import Path

import google_crc32c
import numpy as np
import pytest

from shardwright import kernel
from shardwright.example.columns import offsets_of
from shardwright.example.schema import Feature
from shardwright.tfrecord import framing
from shardwright.tfrecord.decode import BadRecordError, decode_records
from shardwright.tfrecord.lists import parse_lists
from tests.fuzz.source_cases import alone, check_csv_block, check_jpeg, mutated, without_kernel
from tests.shardwright.example import samples

SOURCES = sorted(Path(kernel.__file__).parent.glob("*.c"))
SANITIZERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g", "-O1"]


def build_and_run(seconds, seed):
    runtime = subprocess.check_output(["gcc", "-print-file-name=libasan.so"], text=True).strip()
    for flags, share in (([], 0.8), (["-DCRC_WITHOUT_FOLDING"], 0.1), (["-DCRC_BY_TABLE"], 0.1)):
        with tempfile.TemporaryDirectory() as folder:
            include, built = sysconfig.get_path("include"), f"{folder}/_shardwright_kernel.so"
            command = ["gcc", "-shared", "-fPIC", "-Wall", "-Werror", *SANITIZERS, *flags, "-I", include]
            subprocess.run([*command, *SOURCES, "-o", built], check=True)
            environment = {
                **os.environ,
                "LD_PRELOAD": runtime,
                "ASAN_OPTIONS": "detect_leaks=0",  # Python itself frees little at its exit.
                "PYTHONMALLOC": "malloc",
                "PYTHONSAFEPATH": "1",  # An editable install has an ordinary build in the working folder.
                "PYTHONPATH": os.pathsep.join([folder, str(Path(__file__).parents[2])]),
            }
            arguments = [f"--seconds={seconds * share}", f"--seed={seed}", f"--built={built}"]
            if subprocess.run([sys.executable, "-m", __spec__.name, *arguments], env=environment).returncode:
                sys.exit(f"the kernel failed with --seed {seed}")


def framed(payload):
    parts = len(payload).to_bytes(8, "little"), payload
    return b"".join(
        part + framing.mask_crc(google_crc32c.value(part)).to_bytes(4, "little") for part in parts
    )


def outcome(*arguments):
    try:
        found = parse_lists(*arguments)
    except BadRecordError as error:
        return error.row, error.cause
    return {key: (lists.kind, *(part.tobytes() for part in lists[1:])) for key, lists in found.items()}


def check_parsing(choose, features, payloads, counts):
    chosen = [choose.choice(payloads), mutated(choose, choose.choice(payloads), choose.choice(payloads))]
    choose.shuffle(chosen)
    records = list(map(framed, chosen))
    if choose.random() < 0.1:
        records[1] = mutated(choose, records[1], records[0])
    places = np.array([[0, 1], [0, 0], list(map(len, records))])
    if choose.random() < 0.05:
        places[choose.randrange(3), 1] += choose.choice([-(2**62), -1, 1, 2**62])
    arguments = (tuple(map(alone, records)), *places)
    is_declined = kernel.native.parse(*arguments, None) is None
    counts["declined" if is_declined else "parsed"] += 1
    if is_declined and choose.random() < 0.9:  # Protobuf would take over, and only be compared with itself.
        return
    assert outcome(*arguments) == without_kernel(outcome, *arguments), records
    group = alone(b"".join(records))
    skipping = ((group,), *np.array([[0], [0], [len(group)]]), None, np.array([choose.randrange(3)]))
    assert outcome(*skipping) == without_kernel(outcome, *skipping), records
    with contextlib.suppress(BadRecordError):  # Bad data may be refused, but only with this error.
        decode_records(*arguments, features)
    assert np.array_equal(framing.sound_bounds(group), without_kernel(framing.sound_bounds, group)), records


def check_table(choose, counts):
    features = [
        Feature(name, *map(choose.choice, (samples.DTYPES, samples.SHAPES, samples.ENCODINGS, (False, True))))
        for name in ["x", "é", "z" * 130][: choose.randint(1, 3)]
    ]
    rows = samples.random_samples(
        np.random.default_rng(choose.getrandbits(32)), features, choose.randint(1, 6)
    )
    records = samples.frame(features, rows)
    data, bounds = samples.file_bytes(records), offsets_of(records.lengths)
    assert data == samples.file_bytes(without_kernel(samples.frame, features, rows)), features
    counts["encoded"] += 1
    payloads = [data[start + 12 : end - 4] for start, end in itertools.pairwise(bounds)]
    for _ in range(100):
        check_parsing(choose, features, payloads, counts)


def check_runs(choose):
    source, target = alone(choose.randbytes(8)), alone(bytes(8))
    to, start, size = run = choose.choices([*range(-1, 10), 2**63 - 1], k=3)
    expected = bytearray(8)
    if fits := min(run) >= 0 and max(to, start) + size <= 8:
        expected[to : to + size] = source[start : start + size].tobytes()
    with contextlib.nullcontext() if fits else pytest.raises(ValueError, match="within their arrays"):
        kernel.native.copy_runs(target, source, np.array(run))
    assert target.tobytes() == expected


def fuzz(seconds, seed, built):
    assert kernel.native.__file__ == built
    np.seterr(all="ignore")  # Random floats overflow float16.
    choose, counts, end = random.Random(seed), Counter(), time.monotonic() + seconds
    # A slow machine goes on until it has done a minimum.
    while time.monotonic() < end or counts["encoded"] < 20:
        check_table(choose, counts)
        counts["CSV columns"] += sum(check_csv_block(choose) for _ in range(5))
        check_runs(choose)
        counts["JPEGs"] += check_jpeg(choose, changes=20)
    print(f"CRC by {kernel.native.CRC}: {dict(counts)}")
    assert counts["parsed"] and counts["declined"] and counts["CSV columns"] and counts["JPEGs"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--built", help=argparse.SUPPRESS)
    given = parser.parse_args()
    fuzz(given.seconds, given.seed, given.built) if given.built else build_and_run(given.seconds, given.seed)
