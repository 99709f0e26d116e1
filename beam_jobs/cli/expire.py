"""`shardwright expire` removes a dataset's old versions."""

import argparse

from beam_jobs.cli.run_flags import add_report_flags, print_result
from beam_jobs.cli.tool_flags import add_dataset, whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--keep", type=whole_number, required=True, metavar="N", help="the newest N versions")
    parser.add_argument("--dry-run", action="store_true", help="say how much would go, and change nothing")
    add_report_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.upkeep.expire import expire
    from beam_jobs.wording import counted
    from shardwright.errors import size_text

    done = expire(arguments.dataset, arguments.keep, arguments.dry_run)
    text = (
        f"{'Dry run: would remove' if done.dry_run else 'Removed'} {counted(done.versions, 'version')}, and "
        f"{size_text(done.bytes)} with {counted(done.samples, 'sample')} in replaced shards. "
        f"The oldest that stays is version {done.oldest_version}."
    )
    return print_result(done, text, arguments)
