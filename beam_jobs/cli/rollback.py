"""`shardwright rollback` commits a new version that holds what an earlier one held."""

import argparse

from beam_jobs.cli.tool_flags import add_dataset, whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument(
        "--to", type=whole_number, required=True, metavar="N", help="a version from `history`"
    )


def run(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.upkeep.rollback import roll_back
    from beam_jobs.wording import counted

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
