"""The benchmark command."""

import argparse
import compileall
import importlib.util
import logging
import os
import shutil
import subprocess
import sys
from pathlib import Path

import benchmarks
from benchmarks import archives, cases, formats
from benchmarks.case import Case, Result
from benchmarks.cases import CORES
from benchmarks.process import Failed
from benchmarks.running import HERE, Bench
from benchmarks.tables import report

CASES = cases.CASES | archives.CASES | formats.CASES
# It runs within one process and prints its own table.
_READING = "reading"
# Installers may skip compiling, and PYTHONDONTWRITEBYTECODE would then slow down every run.
_COMPILED = (
    "beam_jobs transforms shardwright apache_beam tensorflow keras tensorflow_datasets "
    "numpy pandas pyarrow h5py pydantic fsspec rich yaml google.protobuf PIL"
)


def main(argv: list[str] | None = None) -> int:
    arguments = _parse(argv)
    if arguments.list:
        for case in CASES.values():
            print(f"{case.name:19}{case.title} [{', '.join(c.name for c in case.contenders)}]")
        print(f"{_READING:19}to_tf against tf.data pipelines tuned by hand")
        return 0
    bench = Bench(
        arguments.folder.absolute(),
        arguments.disk_folder.absolute(),
        arguments.scale,
        arguments.repeat,
        arguments.only,
        arguments.once_above,
        not arguments.no_check,
    )
    bench.folder.mkdir(parents=True, exist_ok=True)
    names = arguments.cases or [*CASES, *([] if bench.only else [_READING])]
    chosen = [CASES[name] for name in names if name in CASES]
    if arguments.other:
        chosen = [case.beside(arguments.other.absolute()) for case in chosen]
    chosen = [case for case in chosen if bench.chosen(case)]
    if arguments.generate_only:
        for folder in {bench.generate(case, c)[0]: None for case in chosen for c in bench.chosen(case)}:
            print(folder)
        return 0
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # For the peers in environments of their own.
    _compile()
    print(f"{CORES} cores, scale {bench.scale:g}. A ratio is a contender's time over the first one's.\n")
    if not bench.check:
        print("The outputs are not checked.\n")
    passed = [_run(bench, case, arguments.discard_inputs) for case in chosen]
    if _READING in names:
        print(f"### {_READING}\n", flush=True)
        flags = [f"--scale={bench.scale}", f"--rounds={bench.repeat}", f"--folder={bench.folder}"]
        passed.append(subprocess.call([sys.executable, HERE / "reading.py", *flags]) == 0)
    return 0 if all(passed) else 1


def _run(bench: Bench, case: Case, discard_inputs: bool) -> bool:
    try:
        results = bench.run(case)
    except Failed as failure:
        results = {"preparation": Result(failure=str(failure))}
    print(report(case, results), flush=True)
    if discard_inputs:
        shutil.rmtree(bench.folder / "inputs", ignore_errors=True)
    return not any(result.failure for result in results.values())


def _compile() -> None:
    compileall.compile_dir(HERE, quiet=2)
    for package in _COMPILED.split():
        spec = importlib.util.find_spec(package)
        for folder in (spec and spec.submodule_search_locations) or ():
            compileall.compile_dir(folder, quiet=2)


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=benchmarks.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="default: all")
    add("--list", action="store_true", help="list the cases and their contenders")
    add("--scale", type=float, default=1.0, metavar="F", help="multiplies the size of the inputs")
    add("--repeat", type=int, default=3, metavar="N", help="rounds; default: 3")
    add("--once-above", type=float, default="inf", metavar="SECONDS", help="do not repeat a longer run")
    add(
        "--only",
        type=lambda text: text.split(","),
        default=[],
        metavar="CONTENDER,...",
        help="`shardwright` stands for all of ours, and `other` for all that --other adds",
    )
    add("--no-check", action="store_true", help="only time; for cases that were checked at a smaller scale")
    add("--other", type=Path, metavar="PROGRAM", help="another installation's `shardwright`, to run too")
    add("--folder", type=Path, default="/dev/shm/shardwright-benchmarks", help="default: %(default)s")
    add("--disk-folder", type=Path, default="/var/tmp/shardwright-benchmarks", help="default: %(default)s")
    add("--discard-inputs", action="store_true", help="free the RAM after each case")
    add("--generate-only", action="store_true", help="make the inputs, and print their folders")
    arguments = parser.parse_args(argv)
    contenders = {"other"} | {contender.name for case in CASES.values() for contender in case.contenders}
    if unknown := (set(arguments.cases) - {*CASES, _READING}) | (set(arguments.only) - contenders):
        parser.error(f"unknown: {', '.join(sorted(unknown))}. See --list")
    if arguments.repeat < 1 or arguments.scale <= 0:
        parser.error("--repeat and --scale must be positive")
    return arguments


if __name__ == "__main__":
    logging.getLogger("benchmarks").addHandler(logging.StreamHandler())
    logging.getLogger("benchmarks").setLevel(logging.INFO)
    logging.getLogger("benchmarks").propagate = False
    sys.exit(main())
