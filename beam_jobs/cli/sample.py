"""`shardwright sample` copies a random sample of records."""

import argparse

from beam_jobs.cli.tool_flags import add_paths, add_split, whole_number
from shardwright.errors import UsageError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    add_split(parser)
    parser.add_argument(
        "-n", dest="count", required=True, type=whole_number, metavar="K", help="how many records in all"
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT", help="a new folder for a dataset, or else a new file"
    )
    parser.add_argument("--seed", type=whole_number, default=0, metavar="S", help="the default is 0")
    parser.add_argument("--by", metavar="NAME", help="keep the share of each class of this feature")
    parser.add_argument(
        "--equal", action="store_true", help="with --by: take as many of each class as of any other"
    )


def run(arguments: argparse.Namespace) -> int:
    from beam_jobs.tools.inputs.find import select_for_reading
    from beam_jobs.tools.sample.choose import choose_by_class, choose_uniformly
    from beam_jobs.tools.sample.write import writer_for
    from beam_jobs.wording import counted
    from shardwright.io import storage

    if arguments.equal and arguments.by is None:
        raise UsageError("--equal needs --by, the feature that holds the classes.")
    selected = select_for_reading(arguments.paths, arguments.split)
    output = storage.absolute(arguments.output)
    write = writer_for(selected, output)
    draw = selected.files, arguments.count, arguments.seed
    by, equal = arguments.by, arguments.equal
    write(choose_uniformly(*draw) if by is None else choose_by_class(*draw, by, equal=equal))
    print(f"{counted(arguments.count, 'record')} in {output}")
    return 0
