"""What removing samples costs in a dataset of 365 nights, beside adding them.

    python -m benchmarks.lifecycle [--nights 365] [--rows 50000] [--rounds 5] [--folder DIR]

`delete` takes out one night from the middle, and is set against an append of one night. A rolling window adds
a night and drops the oldest with --drop-gone; its last night is set against its first, which drops nothing.
Each is the real command, timed with its start-up, in turns, and the median is shown. The nights before them
run in this process.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import shardwright
from beam_jobs.convert import convert
from benchmarks.process import Run, measure

COMMAND = [sys.executable, "-c", "from beam_jobs.cli.main import run; run()"]
FLAGS = ["--label=y", "--split=train=0.8,test=0.2", "--drop-gone"]


def arrive(raw: Path, night: int, rows: int) -> Path:
    random, path = np.random.default_rng(night), raw / f"{night:04d}.npz"
    raw.mkdir(exist_ok=True)
    np.savez(path, x=random.random((rows, 16), np.float32), y=random.integers(4, size=rows))
    return path


def timed(out: Path, samples: int, *words: object) -> Run:
    run = measure([*COMMAND, *map(str, words)])
    dataset = shardwright.open_dataset(out)
    if (found := dataset.count(dataset.splits)) != samples:
        raise SystemExit(f"{words[0]} left {found} samples, and not {samples}.")
    return run


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--nights", type=int, default=365)
    parser.add_argument("--rows", type=int, default=50_000, help="in each night, of 16 floats and a label")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", help="where to work; by default the temporary folder")
    given = parser.parse_args()
    nights, rows = given.nights, given.rows
    runs: dict[str, list[Run]] = {"append": [], "delete": [], "first night": [], "last night": []}
    with tempfile.TemporaryDirectory(dir=given.folder) as folder:
        raw, out, first_raw, first_out = (Path(folder, name) for name in ("raw", "out", "raw1", "out1"))
        for night in range(nights):
            arrive(raw, night, rows)
            convert(raw, out, label="y", split={"train": 0.8, "test": 0.2})
        arrive(first_raw, 0, rows)
        for turn in range(given.rounds):
            arrive(raw, nights + 2 * turn, rows)
            runs["append"].append(timed(out, (nights + 1) * rows, "convert", raw, "-o", out, *FLAGS))
            middle = f"--source={nights // 2 + turn:04d}.npz"
            runs["delete"].append(timed(out, nights * rows, "delete", out, middle))
            shutil.rmtree(first_out, ignore_errors=True)
            runs["first night"].append(timed(first_out, rows, "convert", first_raw, "-o", first_out, *FLAGS))
            arrive(raw, nights + 2 * turn + 1, rows)
            min(raw.iterdir()).unlink()
            runs["last night"].append(timed(out, nights * rows, "convert", raw, "-o", out, *FLAGS))
    print("| Run | Seconds | Against | Ratio | CPU ratio | At most |\n|---|---|---|---|---|---|")
    wall = {name: statistics.median(run.seconds for run in own) for name, own in runs.items()}
    cpu = {name: statistics.median(run.cpu_seconds for run in own) for name, own in runs.items()}
    for name, other, most in [("delete", "append", 2), ("last night", "first night", 1.5)]:
        ratios = f"{wall[name] / wall[other]:.2f} | {cpu[name] / cpu[other]:.2f}"
        print(f"| {name} | {wall[name]:.2f} | {other}, {wall[other]:.2f} s | {ratios} | {most} |")


if __name__ == "__main__":
    main()
