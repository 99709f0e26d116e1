"""Stands in for the MINERvA examiner: lists one field of every event, to find lost and doubled events."""

import argparse
import contextlib
import posixpath
from collections.abc import Callable, Iterator
from datetime import datetime

from beam_jobs.tools.dump import Repeats, line_of, summary
from beam_jobs.tools.inputs.fields import FieldDecoder
from beam_jobs.tools.inputs.find import select_for_reading
from shardwright.errors import ShardwrightError, UsageError, listed
from shardwright.io import storage
from shardwright.tfrecord.compression import compressing
from transforms.read import globbing

_SPLITS = ("train", "valid", "test")
_DTYPES = {
    "eventids": "int64",
    "segments": "uint8",
    **dict.fromkeys(["planecodes", "current", "int_type", "sig_type", "targetZ", "n_"], "int32"),
    **dict.fromkeys(["zs", "Q2", "W", "x", "y", "E", "leptE", "esum_", "hitimes-"], "float32"),
}


def run(arguments: argparse.Namespace) -> None:
    field = FieldDecoder(arguments.field, _dtype_of(arguments.field))
    files = {split: select_for_reading(paths, None).files for split, paths in _find_files(arguments).items()}

    def lines(split: str) -> Iterator[str]:
        for file in files[split]:
            for number, value in enumerate(field.values(file)):
                if value is None:
                    field.check_found()
                    raise ShardwrightError(f"{file.path}: record {number} has no '{field.name}'.")
                yield line_of(value)

    repeats, total = Repeats(), 0
    with _log_to(arguments.log_name) as log, contextlib.ExitStack() as outputs:
        # The outputs appear together at the end, so that damage leaves no list that looks complete.
        for split in files:
            path = storage.absolute(f"{arguments.out_pattern}{split}_{field.name}.txt.gz")
            count = 0
            with compressing(outputs.enter_context(storage.create(path)).write, "gzip") as write:
                for line in lines(split):
                    write(f"{line}\n".encode())
                    count += 1
                    if field.name == "eventids":
                        repeats.add(line)
            log(f"found {count} {split} events")
            total += count
        log(f"Total events = {total}")
        if field.name == "eventids":
            doubled = repeats.confirm(lambda: ((split, line) for split in files for line in lines(split)))
            for value, splits in doubled.items():
                log(f"duplicate event {value}: {', '.join(f'{n} in {split}' for split, n in splits.items())}")
            log(summary(field.name, doubled))


def _dtype_of(field: str) -> str:
    for name, dtype in _DTYPES.items():
        if field == name or (name.endswith(("_", "-")) and field.startswith(name)):
            return dtype
    known = listed(name + "*" * name.endswith(("_", "-")) for name in _DTYPES)
    raise UsageError(
        f"the dtype of '{field}' is not known. The fields are {known}. "
        "For any other, use `shardwright dump --field NAME --dtype DTYPE`."
    )


def _find_files(arguments: argparse.Namespace) -> dict[str, list[str]]:
    """List the sorted files of each split that has any."""
    suffix = f".tfrecord.{arguments.compression}".rstrip(".")
    starts = [
        posixpath.join(storage.absolute(folder), root)
        for folder in arguments.data_dir.split(",")
        for root in arguments.file_root.split(",")
    ]
    files = {
        split: sorted(
            {file.path for start in starts for file in globbing.expand(f"{start}*_{split}{suffix}").files}
        )
        for split in _SPLITS
    }
    if not any(files.values()):
        raise ShardwrightError(
            f"no file matches {listed(f'{start}*_<train|valid|test>{suffix}' for start in starts)}. "
            "Check --data_dir, --file_root and --compression."
        )
    return {split: paths for split, paths in files.items() if paths}


@contextlib.contextmanager
def _log_to(path: str) -> Iterator[Callable[[str], None]]:
    """Yield a function that prints a line and logs it. The log also gets the error that ends a run."""
    with open(path, "a", encoding="utf-8") as file:

        def add(level: str, text: str) -> None:
            print(f"{datetime.now():%Y-%m-%d %H:%M:%S} - {level} - {text}", file=file, flush=True)

        def log(text: str) -> None:
            add("INFO", text)
            print(text)

        try:
            yield log
        except (ShardwrightError, OSError) as error:
            add("ERROR", str(error))
            raise
