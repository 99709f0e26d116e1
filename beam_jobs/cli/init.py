"""`shardwright init` prints a recipe that fits the given files."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, folders, globs or URLs")
    parser.add_argument("--label", metavar="NAME", help="the feature that holds the classes")


def run(arguments: argparse.Namespace) -> int:
    from beam_jobs.tools.init.propose import look_at
    from beam_jobs.tools.init.render import recipe_text

    print(recipe_text(look_at(arguments.inputs, arguments.label)), end="")
    return 0
