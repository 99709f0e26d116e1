"""`shardwright compat`."""

import argparse

from beam_jobs.compat import cosmoflow, examine, mlpf, serialize

# Each has `add_arguments(parser)` and `run(arguments)`, and imports what is slow to load only in `run`.
_SCRIPTS = {
    "mlpf": (mlpf, "convert particle-flow events from pickles to chunks of TFRecords"),
    "cosmoflow": (cosmoflow, "cut simulated universes into one TFRecord file for each tile"),
    "examine": (examine, "list one field of every MINERvA event, by split"),
    "serialize": (serialize, "convert a CSV table or an NPZ file to splits of given sizes"),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    scripts = parser.add_subparsers(title="scripts", metavar="SCRIPT", required=True)
    for name, (script, summary) in _SCRIPTS.items():
        subparser = scripts.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        script.add_arguments(subparser)
        subparser.set_defaults(script=script)


def run(arguments: argparse.Namespace) -> int:
    return int(arguments.script.run(arguments))
