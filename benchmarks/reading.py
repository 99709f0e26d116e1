"""`Dataset.to_tf` against tf.data pipelines tuned by hand, on the same shards.

    python benchmarks/reading.py [--scale 1] [--rounds 5] [--folder DIR]

Each pair reads one epoch in turns, and the median of the rounds is shown. A ratio above 1 means that
`to_tf` is faster. Both sides must deliver the same number of samples and the same sum of their labels.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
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
COLUMNS = [f"c{number}" for number in range(12)]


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


IMAGE, CUBE = ((32, 32, 3), "uint8"), ((128, 128, 128, 2), "int16")
CASES = [
    Case("table, 13 columns", 1_000_000, 512, 10_000, table, parse_table),
    Case("images, 3 KiB", 200_000, 128, 10_000, arrays(*IMAGE), array_parser(*IMAGE)),
    Case("ragged events, 10 KiB", 60_000, 32, 2_000, lambda *_: {}, parse_events, f"{__file__}:events"),
    Case("cubes, 8 MiB", 128, 2, 16, arrays(*CUBE), array_parser(*CUBE)),
]


def prepare(case: Case, folder: Path, scale: float) -> shardwright.Dataset:
    rng, count = np.random.default_rng(0), max(SHARDS, int(case.samples * scale))
    folder.mkdir()
    np.savez(folder / "source.npz", y=np.arange(count) % 7 // 3, **case.make(rng, count))
    recipe = {"version": 1, "weights": {"label": "y"}, "output": {"num_shards": SHARDS}}
    recipe |= {"source": {"loader": case.loader}} if case.loader else {}
    convert([str(folder / "source.npz")], str(folder / "out"), recipe=recipe)
    return shardwright.open_dataset(folder / "out")


def by_hand(case: Case, dataset: shardwright.Dataset, *, shuffled: bool, parallel: bool) -> tf.data.Dataset:
    """Batch before parsing, parse in parallel, and prefetch; with or without a parallel interleave."""
    files = tf.data.Dataset.from_tensor_slices(dataset.files("train"))
    files = files.shuffle(SHARDS) if shuffled else files
    if parallel:
        records = files.interleave(tf.data.TFRecordDataset, SHARDS, 16, AUTOTUNE, deterministic=False)
    else:
        records = files.interleave(tf.data.TFRecordDataset, SHARDS if shuffled else 1)
    records = records.shuffle(case.shuffle) if shuffled else records
    weights = tf.constant(list(dataset.class_weights().values()), tf.float32)

    def parse(batch: tf.Tensor) -> tuple[Any, tf.Tensor, tf.Tensor]:
        x, y = case.parse(batch)
        return x, y, tf.gather(weights, y)

    return records.batch(case.batch_size).map(parse, AUTOTUNE, deterministic=False).prefetch(AUTOTUNE)


def epoch(batches: tf.data.Dataset) -> tuple[float, list[int]]:
    """Seconds, and what was delivered. The loop is in a graph, as that of `model.fit` is."""

    def add(totals: tf.Tensor, batch: tuple[Any, ...]) -> tf.Tensor:
        return totals + tf.stack([tf.size(batch[1], tf.int64), tf.reduce_sum(batch[1])])

    start = time.perf_counter()
    totals = batches.reduce(tf.zeros(2, tf.int64), add)
    return time.perf_counter() - start, totals.numpy().tolist()


def compare(case: Case, dataset: shardwright.Dataset, *, shuffled: bool, rounds: int) -> str:
    ours = dataset.to_tf(
        "train", supervised=True, batch_size=case.batch_size, shuffle=shuffled and case.shuffle
    )
    pipelines = [ours, *(by_hand(case, dataset, shuffled=shuffled, parallel=p) for p in (False, True))]
    results = [[epoch(pipeline) for pipeline in pipelines] for _ in range(rounds + 1)]
    if len({tuple(totals) for result in results for _, totals in result}) != 1:
        raise SystemExit(f"{case.name}: the pipelines delivered different samples")
    seconds = [statistics.median(result[side][0] for result in results[1:]) for side in range(len(pipelines))]
    count, best = dataset.count("train"), min(seconds[1:])
    order = "shuffled" if shuffled else "stored"
    cells = [
        case.name,
        order,
        f"{count / seconds[0]:,.0f}",
        f"{count / best:,.0f}",
        f"{best / seconds[0]:.2f}",
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the number of samples")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where to put up to 2 GiB of files for a while")
    arguments = parser.parse_args()
    print(
        "| Samples | Order | to_tf, samples/s | The faster pipeline by hand | Ratio |\n|---|---|---|---|---|"
    )
    for case in CASES:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
            dataset = prepare(case, Path(folder) / "case", arguments.scale)
            for shuffled in (False, True):
                print(compare(case, dataset, shuffled=shuffled, rounds=arguments.rounds), flush=True)


if __name__ == "__main__":
    main()
