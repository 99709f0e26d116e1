"""Declares the flags that several commands share. The job is imported late, for a quick --help."""

import argparse
import json
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from shardwright.errors import UsageError

if TYPE_CHECKING:
    from beam_jobs.job.request import RunOptions
    from beam_jobs.job.summary import Summary
    from beam_jobs.runners import Runner


def add_run_flags(parser: argparse.ArgumentParser) -> Any:
    """Add the flags that say how to run, and return the group that holds them."""
    group = parser.add_argument_group("running")
    add_runner_flags(parser, group)
    group.add_argument(
        "--dry-run", action="store_true", help="show schema, samples and shards; write nothing"
    )
    group.add_argument("--skip-bad", type=int, default=0, metavar="N", help="set up to N bad files aside")
    group.add_argument(
        "--settle",
        type=_seconds,
        default=0,
        metavar="TIME",
        help="leave files modified within TIME (90, 10m, 2h) for the next run",
    )
    group.add_argument("--strict", action="store_true", help="fail on a warning about this run's data")
    add_report_flags(group)
    return group


def add_report_flags(group: Any) -> None:
    group.add_argument("--json", action="store_true", help="print the summary, or the error, as JSON")
    group.set_defaults(reports_errors=True)


def add_runner_flags(parser: argparse.ArgumentParser, group: Any = None) -> None:
    """Add the flags of any command that runs a pipeline. Those that it does not know go to Beam."""
    parser.epilog = "Beam's own flags, such as --runner=FlinkRunner --flink_master=HOST:PORT, go to Beam."
    group = group or parser
    group.add_argument("--workers", type=int, metavar="N", help="cores to use (default: all)")
    group.add_argument("-v", "--verbose", action="store_true", help="show Beam's own log")
    # A view, so that it also holds the flags that are added later.
    parser.set_defaults(beam_args=[], own_flags=parser._option_string_actions.keys())


def runner_from(arguments: argparse.Namespace) -> "Runner":
    from beam_jobs.runners import choose_runner

    if arguments.workers is not None and arguments.workers < 1:
        raise UsageError("--workers must be at least 1.")
    return choose_runner(arguments.beam_args, workers=arguments.workers, own_flags=arguments.own_flags)


def print_result(result: Any, text: str, arguments: argparse.Namespace) -> int:
    """Print a dataclass as JSON if that was asked for, and else the text. Returns the exit code."""
    print(json.dumps(asdict(result)) if arguments.json else text)
    return 0


def run_options(arguments: argparse.Namespace, **more: Any) -> "RunOptions":
    from beam_jobs.job.request import RunOptions

    names = ("workers", "beam_args", "own_flags", "dry_run", "skip_bad", "settle", "strict", "flag_warnings")
    return RunOptions(**{name: getattr(arguments, name) for name in names}, **more)


def print_summary(summary: "Summary", arguments: argparse.Namespace, *more_lines: str) -> None:
    from beam_jobs.job.summary import as_text

    print(json.dumps(asdict(summary)) if arguments.json else "\n\n".join([as_text(summary), *more_lines]))


def _seconds(text: str) -> float:
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    try:
        return float(text[:-1]) * units[text[-1]] if text[-1:] in units else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is no time. Write 90, 10m or 2h") from None


def add_paths(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a dataset, or TFRecord files, folders or globs; local or a URL",
    )


def add_dataset(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", metavar="OUT", help="the dataset's folder; local or a URL")


def add_split(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--split", metavar="NAME", help="take only the files of this split")


def whole_number(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of 0 or more")
    return int(text)


def named_numbers(text: str) -> dict[str, int | float]:
    try:
        pairs = [(name.strip(), value) for name, value in (item.split("=") for item in text.split(","))]
        numbers = {name: int(value) if value.strip().isdigit() else float(value) for name, value in pairs}
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form train=0.8,test=0.2") from None
    if len(numbers) < len(pairs):
        raise argparse.ArgumentTypeError(f"'{text}' names a split twice")
    return numbers
