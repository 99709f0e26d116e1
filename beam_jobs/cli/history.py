"""`shardwright history` lists a dataset's versions."""

import argparse
import json
from dataclasses import asdict

from beam_jobs.cli.tool_flags import add_dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON list, oldest first")


def run(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.upkeep.history import as_text, history
    from shardwright.format.snapshot import find_dataset

    versions = history(find_dataset(arguments.dataset))
    print(json.dumps([asdict(version) for version in versions]) if arguments.json else as_text(versions))
    return 0
