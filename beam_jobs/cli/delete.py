"""`shardwright delete` commits a version without some samples."""

import argparse

from beam_jobs.cli.run_flags import add_report_flags, add_runner_flags, print_result, runner_from
from beam_jobs.cli.tool_flags import add_dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    choice = parser.add_mutually_exclusive_group(required=True)
    choice.add_argument(
        "--where", metavar="EXPR", help="a condition on stored features, as in 'subject == 17'"
    )
    choice.add_argument(
        "--source",
        action="append",
        metavar="PATTERN",
        help="a source's name, folder or path, with * and ?; may be repeated",
    )
    parser.add_argument("--dry-run", action="store_true", help="say how much would go, and change nothing")
    add_runner_flags(parser)
    add_report_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.upkeep.delete import delete
    from beam_jobs.wording import counted
    from shardwright.errors import size_text

    runner = runner_from(arguments)
    done = delete(arguments.dataset, arguments.where, arguments.source or (), runner, arguments.dry_run)
    amount = (
        f"{counted(done.samples, 'sample')} ({size_text(done.bytes)}) from {counted(done.shards, 'shard')}"
    )
    amount += f", with all of {counted(done.files, 'source file')}" if done.files else ""
    if done.dry_run:
        text = f"Dry run: would delete {amount}, and leave {done.samples_left:,}."
    else:
        text = (
            f"Deleted {amount}. Version {done.version} has {counted(done.samples_left, 'sample')}.\n"
            f"To undo this, roll back to version {done.version - 1}. To erase them, run `expire --keep 1`."
        )
    return print_result(done, text, arguments)
