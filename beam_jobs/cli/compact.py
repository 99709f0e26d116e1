"""`shardwright compact` merges a dataset's small shards."""

import argparse

from beam_jobs.cli.run_flags import add_runner_flags, runner_from
from beam_jobs.cli.tool_flags import add_dataset


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--shuffle", action="store_true", help="also mix each split across its shards")
    add_runner_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.upkeep.compact import compact
    from beam_jobs.wording import counted

    before, after = compact(arguments.dataset, runner_from(arguments), shuffle=arguments.shuffle)
    old, new = (counted(sum(map(len, dataset.shards.values())), "shard") for dataset in (before, after))
    if after is before:
        print(f"Nothing to merge: the dataset stays at version {after.head.version}, with {new}.")
    else:
        print(f"Version {after.head.version} has {new}, in place of {old}.")
    return 0
