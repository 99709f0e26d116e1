"""Flags of every command that runs the job. The job is imported late, so that --help is quick."""

import argparse
import json
import logging
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from beam_jobs.job.summary import Summary
    from transforms.recipe.model import Recipe


def add_run_flags(parser: argparse.ArgumentParser, *workers_aliases: str) -> Any:
    """Returns the group that holds them."""
    group = parser.add_argument_group("running")
    group.add_argument("--workers", *workers_aliases, type=int, metavar="N", help="by default, every core")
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
    group.add_argument("--json", action="store_true", help="print the summary as JSON")
    group.add_argument("-v", "--verbose", action="store_true", help="show Beam's own log")
    parser.set_defaults(beam_args=[], usage=parser.format_usage)
    return group


def run_job(recipe: "Recipe", output: str, arguments: argparse.Namespace, **options: Any) -> "Summary":
    from beam_jobs.job.request import RunOptions
    from beam_jobs.job.run import run_conversion

    if arguments.verbose:
        logging.getLogger("shardwright").setLevel(logging.DEBUG)
    flags = {
        name: getattr(arguments, name) for name in ("workers", "beam_args", "dry_run", "skip_bad", "settle")
    }
    own_flags = [word.strip("[]") for word in arguments.usage().split() if word.startswith(("--", "[--"))]
    return run_conversion(recipe, output, RunOptions(**flags, **options), own_flags)


def print_summary(summary: "Summary", arguments: argparse.Namespace, *more_lines: str) -> None:
    from beam_jobs.job.summary import as_text

    print(json.dumps(asdict(summary)) if arguments.json else "\n\n".join([as_text(summary), *more_lines]))


def _seconds(text: str) -> float:
    units = {"s": 1, "m": 60, "h": 3600, "d": 86400}
    try:
        return float(text[:-1]) * units[text[-1]] if text[-1:] in units else float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"'{text}' is no time. Write 90, 10m or 2h") from None
