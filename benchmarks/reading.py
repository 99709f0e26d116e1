"""`Dataset.batches` and `to_tf` against tf.data pipelines tuned by hand, on the same shards.

    python benchmarks/reading.py [--scale 1] [--rounds 5] [--folder DIR] [--only NAME ...]

Each reader takes one shuffled epoch in turns, with both CRCs of each record checked, and the median of the
rounds is shown. Ours shuffle the whole split; the others shuffle the shards and a buffer. All must deliver
the same number of samples and the same sum of their labels. With --litdata, LitData reads a copy of its own.

The case `opening` is the time and memory to open a dataset and take one shuffled batch, at two sizes.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np
import tensorflow as tf

import shardwright
from beam_jobs.convert import convert

AUTOTUNE = tf.data.AUTOTUNE
SHARDS = 8
BYTES, INTEGER, FLOAT = (tf.io.FixedLenFeature([], dtype) for dtype in (tf.string, tf.int64, tf.float32))
COLUMNS = [f"c{number}" for number in range(16)]
# Heap and shared memory. The pages of mapped shards are the system's file cache, and are shown apart.
OPENING = """
import re, sys, time
from shardwright import open_dataset
def memory(*keys):
    status = open("/proc/self/status").read()
    return sum(int(re.search(key + ":[^0-9]*([0-9]+)", status)[1]) for key in keys) / 1024
own, mapped, start = memory("RssAnon", "RssShmem"), memory("RssFile"), time.perf_counter()
batches = open_dataset(sys.argv[1]).batches("train", 256, shuffle=True)
batches[len(batches) // 2]
seconds = time.perf_counter() - start
print(f"{seconds:.3f} | {memory('RssAnon', 'RssShmem') - own:.0f} | {memory('RssFile') - mapped:.0f} |")
"""


def table(rng: np.random.Generator, count: int) -> dict[str, Any]:
    return {name: rng.random(count, np.float32) for name in COLUMNS}


def parse_table(records: tf.Tensor) -> tuple[Any, tf.Tensor]:
    columns = tf.io.parse_example(records, {"y": INTEGER, **dict.fromkeys(COLUMNS, FLOAT)})
    label = columns.pop("y")
    return columns, label


def arrays(shape: tuple[int, ...], dtype: str) -> Callable[[np.random.Generator, int], dict[str, Any]]:
    return lambda rng, count: {"x": rng.integers(256, size=(count, *shape), dtype=np.uint8).astype(dtype)}


def array_parser(shape: tuple[int, ...], dtype: str) -> Callable[[tf.Tensor], tuple[Any, tf.Tensor]]:
    def parse(records: tf.Tensor) -> tuple[Any, tf.Tensor]:
        parsed = tf.io.parse_example(records, {"x": BYTES, "y": INTEGER})
        return tf.reshape(tf.io.decode_raw(parsed["x"], dtype), [-1, *shape]), parsed["y"]

    return parse


def events(path: str) -> Iterator[dict[str, Any]]:
    """A loader: events of up to 400 hits, each with 12 values."""
    with np.load(path) as file:
        rng = np.random.default_rng(0)
        for label in file["y"]:
            yield {"x": rng.random((rng.integers(1, 400), 12), np.float32), "y": label}


def parse_events(records: tf.Tensor) -> tuple[Any, tf.Tensor]:
    parsed = tf.io.parse_example(records, {"x": BYTES, "y": INTEGER})
    longest = tf.reduce_max(tf.strings.length(parsed["x"]))
    padded = tf.io.decode_raw(parsed["x"], tf.float32, fixed_length=longest)
    return tf.reshape(padded, [tf.size(records), -1, 12]), parsed["y"]


@dataclass(frozen=True)
class Case:
    name: str
    samples: int
    batch_size: int
    shuffle: int
    make: Callable[[np.random.Generator, int], dict[str, Any]]
    parse: Callable[[tf.Tensor], tuple[Any, tf.Tensor]]
    loader: str | None = None


IMAGE, CUBE = ((28, 28), "uint8"), ((128, 128, 128, 2), "int16")
CASES = [
    Case("images of 28 x 28", 500_000, 256, 10_000, arrays(*IMAGE), array_parser(*IMAGE)),
    Case("table of 17 columns", 500_000, 256, 10_000, table, parse_table),
    Case("events, ragged, of 10 KiB", 60_000, 32, 2_000, lambda *_: {}, parse_events, f"{__file__}:events"),
    Case("cubes of 8 MiB", 128, 2, 16, arrays(*CUBE), array_parser(*CUBE)),
]


def prepare(case: Case, folder: Path, scale: float) -> shardwright.Dataset:
    rng, count = np.random.default_rng(0), max(SHARDS, int(case.samples * scale))
    folder.mkdir()
    np.savez(folder / "source.npz", y=np.arange(count) % 7 // 3, **case.make(rng, count))
    recipe = {"version": 1, "weights": {"label": "y"}, "output": {"num_shards": SHARDS}}
    recipe |= {"source": {"loader": case.loader}} if case.loader else {}
    convert([str(folder / "source.npz")], str(folder / "out"), recipe=recipe)
    return shardwright.open_dataset(folder / "out")


def by_hand(case: Case, dataset: shardwright.Dataset, *, parallel: bool) -> tf.data.Dataset:
    """Batch before parsing, parse in parallel, and prefetch; with or without a parallel interleave."""
    files = tf.data.Dataset.from_tensor_slices(dataset.files("train"))
    files = files.shuffle(SHARDS)
    if parallel:
        records = files.interleave(tf.data.TFRecordDataset, SHARDS, 16, AUTOTUNE, deterministic=False)
    else:
        records = files.interleave(tf.data.TFRecordDataset, SHARDS)
    records = records.shuffle(case.shuffle)
    weights = tf.constant(list(dataset.class_weights().values()), tf.float32)

    def parse(batch: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        x, y = case.parse(batch)
        return x, y, tf.gather(weights, y)

    return records.batch(case.batch_size).map(parse, AUTOTUNE, deterministic=False).prefetch(AUTOTUNE)


def graph_epoch(batches: tf.data.Dataset) -> tuple[float, list[int]]:
    """Seconds, and what was delivered. The loop is in a graph, as that of `model.fit` is."""

    def add(totals: tf.Tensor, batch: tuple[Any, ...]) -> tf.Tensor:
        return totals + tf.stack([tf.size(batch[1], tf.int64), tf.reduce_sum(batch[1])])

    start = time.perf_counter()
    totals = batches.reduce(tf.zeros(2, tf.int64), add)
    return time.perf_counter() - start, totals.numpy().tolist()


def numpy_epoch(batches: Any) -> tuple[float, list[int]]:
    start, count, total = time.perf_counter(), 0, 0
    for _, y, _ in batches:
        count, total = count + len(y), total + y.sum()
    return time.perf_counter() - start, [count, int(total)]


def compare(case: Case, folder: Path, arguments: argparse.Namespace) -> str:
    dataset = prepare(case, folder, arguments.scale)
    options = {"supervised": True, "batch_size": case.batch_size, "shuffle": True}
    readers = [
        # Opened anew each time, so that reading the indexes and mapping the shards are counted.
        lambda: numpy_epoch(shardwright.open_dataset(folder / "out").batches("train", **options)),
        partial(graph_epoch, dataset.to_tf("train", **options)),
        *(partial(graph_epoch, by_hand(case, dataset, parallel=parallel)) for parallel in (False, True)),
    ]
    results = [[read() for read in readers] for _ in range(arguments.rounds + 1)]
    if len({tuple(totals) for result in results for _, totals in result}) != 1:
        raise SystemExit(f"{case.name}: the readers delivered different samples")
    batches, to_tf, *others = (statistics.median(r[side][0] for r in results[1:]) for side in range(4))
    count, best = dataset.count("train"), min(others)
    cells = [case.name, *(f"{count / seconds:,.0f}" for seconds in (batches, to_tf, best))]
    cells += [f"{best / seconds:.2f}" for seconds in (batches, to_tf)]
    if arguments.litdata:
        peer = [sys.executable, Path(__file__).parent / "peers/with_litdata.py", folder, str(case.batch_size)]
        seconds, *totals = subprocess.check_output(peer, text=True).splitlines()[-1].split()
        if list(map(int, totals)) != results[0][0][1]:
            raise SystemExit(f"{case.name}: LitData delivered different samples")
        cells.append(f"{count / float(seconds):,.0f}")
    return f"| {' | '.join(cells)} |"


def opening(folder: str | None, scale: float) -> Iterator[str]:
    """Records of one length need no index. Those of a column of large and small integers do."""
    for lengths, most in (("equal", 100), ("varying", 256)):
        for count in (int(10**7 * scale), int(10**8 * scale)):
            with tempfile.TemporaryDirectory(dir=folder) as place:
                np.save(f"{place}/x.npy", np.random.default_rng(0).integers(most, size=count, dtype=np.uint8))
                convert([f"{place}/x.npy"], f"{place}/out", recipe={"version": 1})
                figures = subprocess.check_output([sys.executable, "-c", OPENING, f"{place}/out"], text=True)
            yield f"| {count:,} | {lengths} | {figures.strip()}"


def header(*names: str) -> str:
    return f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|"


def main() -> None:
    names = [*(case.name.split()[0].rstrip(",") for case in CASES), "opening"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of samples")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where to put up to 4 GiB of files for a while")
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--litdata", action="store_true", help="needs the packages litdata and torch")
    arguments = parser.parse_args()
    columns = ["Samples/s", "batches", "to_tf", "tf.data by hand", "batches, ratio", "to_tf, ratio"]
    print(header(*columns, *(["LitData"] if arguments.litdata else [])))
    for name, case in zip(names, CASES, strict=False):
        if name in arguments.only:
            with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
                print(compare(case, Path(folder) / "case", arguments), flush=True)
    if "opening" in arguments.only:
        print(
            header("Samples", "Record lengths", "Seconds to a batch", "Memory, MiB", "File cache mapped, MiB")
        )
        for row in opening(arguments.folder, arguments.scale):
            print(row, flush=True)


if __name__ == "__main__":
    main()
