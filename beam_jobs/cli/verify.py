"""`shardwright verify` checks a dataset, or any TFRecord files, for damage."""

import argparse
import sys

from beam_jobs.cli.tool_flags import add_paths


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)


def run(arguments: argparse.Namespace) -> int:
    from beam_jobs.tools.inputs.find import select
    from beam_jobs.tools.verify import verify
    from beam_jobs.wording import counted, escape

    selected = select(arguments.paths)
    problems = records = 0
    for result in verify(selected):
        problems, records = problems + len(result.problems), records + result.records
        for problem in result.problems:
            print(escape(problem), flush=True)
    extent = f"{counted(records, 'record')} in {counted(len(selected.files), 'file')}"
    if problems:
        print(f"error: {counted(problems, 'problem')} found; read {extent}.", file=sys.stderr)
        return 1
    print(f"ok: {extent}")
    return 0
