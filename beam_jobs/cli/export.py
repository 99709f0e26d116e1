"""`shardwright export` copies a dataset to another file format."""

import argparse

from beam_jobs.cli.run_flags import add_runner_flags, runner_from
from beam_jobs.cli.tool_flags import add_dataset, whole_number


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--to", required=True, choices=["array_record"], help="the format")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="a local folder for the copy")
    parser.add_argument("--name", default="shardwright", help="the dataset's name in TFDS")
    parser.add_argument("--version", type=whole_number, metavar="N", help="by default, the newest")
    add_runner_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from beam_jobs.tools.export import export
    from beam_jobs.wording import counted
    from shardwright.errors import ShardwrightError
    from shardwright.io import storage
    from shardwright.reader.dataset import open_snapshot

    snapshot, output = open_snapshot(arguments.dataset, arguments.version), storage.absolute(arguments.output)
    if snapshot.missing_tasks and arguments.version is None:
        fix = f"Wait for them, or copy it as it is with --version {snapshot.head.version}."
        raise ShardwrightError(f"{snapshot.folder.root} lacks the samples of some tasks. {fix}")
    export(snapshot, output, arguments.name, runner_from(arguments))
    samples = sum(stored.shard.records for shards in snapshot.shards.values() for stored in shards)
    print(f"Copied {counted(samples, 'sample')} of version {snapshot.head.version}. Load them with:")
    print(f"    tfds.builder_from_directory({output!r}).as_data_source()")
    return 0
