"""`shardwright dump` prints one field of every record."""

import argparse
import sys

from beam_jobs.cli.tool_flags import add_paths, add_split
from shardwright.example.schema import NUMBER_DTYPES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    add_split(parser)
    parser.add_argument("--field", required=True, metavar="NAME", help="the feature to print")
    parser.add_argument(
        "--dtype",
        choices=NUMBER_DTYPES,
        metavar="DTYPE",
        help="read a bytes feature as little-endian numbers of this type, such as int64 or float32",
    )
    parser.add_argument(
        "--duplicates",
        action="store_true",
        help="print only the values that occur more than once, with their splits; exit 1 if there are any",
    )


def run(arguments: argparse.Namespace) -> int:
    from beam_jobs.tools.dump import lines, repeated
    from beam_jobs.tools.inputs.fields import FieldDecoder
    from beam_jobs.tools.inputs.find import select_for_reading
    from beam_jobs.tools.repeats import summary
    from beam_jobs.wording import escape

    files = select_for_reading(arguments.paths, arguments.split).files
    field = FieldDecoder(arguments.field, arguments.dtype)
    if not arguments.duplicates:
        sys.stdout.writelines(f"{line}\n" for line in lines(files, field))
        return 0
    repeats = repeated(files, field)
    for value, splits in repeats.items():
        places = [escape(f"{split}={count}") for split, count in splits.items() if split]
        print(splits.total(), " ".join(places) or "-", value, sep="\t")
    print(summary(arguments.field, repeats), file=sys.stderr)
    return 1 if repeats else 0
