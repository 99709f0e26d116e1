"""The commands that list and change a dataset's versions: history, rollback, delete, expire and compact."""

import argparse
import json
from dataclasses import asdict

from beam_jobs.cli.flags import (
    add_dataset,
    add_report_flags,
    add_runner_flags,
    print_result,
    runner_from,
    whole_number,
)
from beam_jobs.wording import counted
from shardwright.errors import size_text


def add_history(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON list, oldest first")


def run_history(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.upkeep.history import as_text, history
    from shardwright.format.snapshot import find_dataset

    versions = history(find_dataset(arguments.dataset))
    print(json.dumps([asdict(version) for version in versions]) if arguments.json else as_text(versions))
    return 0


def add_rollback(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument(
        "--to", type=whole_number, required=True, metavar="N", help="a version from `history`"
    )


def run_rollback(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.upkeep.rollback import roll_back

    before, after = roll_back(arguments.dataset, arguments.to)
    if after is before:
        print(f"Nothing to do: version {after.head.version} holds what version {arguments.to} held.")
        return 0
    samples = counted(after.samples, "sample")
    print(f"Version {after.head.version} holds the {samples} of version {arguments.to}.")
    if after.withheld:
        print(
            f"Later runs leave out {counted(len(after.withheld), 'source file')}, until changed or rebuilt."
        )
    print(f"To undo this, roll back to version {before.head.version}.")
    return 0


def add_delete(parser: argparse.ArgumentParser) -> None:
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


def run_delete(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.upkeep.delete import delete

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


def add_expire(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--keep", type=whole_number, required=True, metavar="N", help="the newest N versions")
    parser.add_argument("--dry-run", action="store_true", help="say how much would go, and change nothing")
    add_report_flags(parser)


def run_expire(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.upkeep.expire import expire

    done = expire(arguments.dataset, arguments.keep, arguments.dry_run)
    text = (
        f"{'Dry run: would remove' if done.dry_run else 'Removed'} {counted(done.versions, 'version')}, and "
        f"{size_text(done.bytes)} with {counted(done.samples, 'sample')} in replaced shards. "
        f"The oldest that stays is version {done.oldest_version}."
    )
    return print_result(done, text, arguments)


def add_compact(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--shuffle", action="store_true", help="also mix each split across its shards")
    add_runner_flags(parser)


def run_compact(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.upkeep.compact import compact

    before, after = compact(arguments.dataset, runner_from(arguments), shuffle=arguments.shuffle)
    old, new = (counted(sum(map(len, dataset.shards.values())), "shard") for dataset in (before, after))
    if after is before:
        print(f"Nothing to merge: the dataset stays at version {after.head.version}, with {new}.")
    else:
        print(f"Version {after.head.version} has {new}, in place of {old}.")
    return 0
