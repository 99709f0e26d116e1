"""Runs the `shardwright` command: picks a subcommand, and turns errors into messages and exit codes."""

import argparse
import importlib
import json
import logging
import os
import signal
import sys
import time
from collections.abc import Sequence
from types import FrameType
from typing import Any, NoReturn

from beam_jobs.runners.local import own_process
from beam_jobs.runners.noise import quiet_beam
from beam_jobs.wording import error_lines
from shardwright.errors import ShardwrightError, UsageError, printable

# For each command: the module with its `add_NAME(parser)` and `run_NAME(arguments) -> int`, and what it does.
# Only the chosen one is imported, so `--help` and the tools start without Beam.
COMMANDS = {
    "convert": ("convert", "convert source files to sharded TFRecords, or add new files to a dataset"),
    "init": ("tools", "print a commented recipe that fits the given files"),
    "inspect": ("tools", "describe a dataset, or any TFRecord files"),
    "verify": ("tools", "check a dataset, or any TFRecord files, for damage"),
    "dump": ("tools", "print one field of every record"),
    "sample": ("tools", "copy a random sample of records"),
    "report": ("tools", "write an HTML page about a dataset"),
    "export": ("tools", "copy a dataset as ArrayRecord files, for TFDS and Grain"),
    "history": ("upkeep", "list a dataset's versions"),
    "rollback": ("upkeep", "make a new version that holds what an earlier one held"),
    "delete": ("upkeep", "make a new version without some samples"),
    "expire": ("upkeep", "remove old versions, with every byte that only they hold"),
    "compact": ("upkeep", "merge a dataset's small shards"),
    "compat": ("compat", "stand in for the MLPF, CosmoFlow, MINERvA and serializer scripts"),
    "cluster": ("cluster", "start or stop a Flink or Spark cluster on this machine"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    began, arguments = time.monotonic(), argparse.Namespace()
    code, message = 1, None
    try:
        arguments = _parse(sys.argv[1:] if argv is None else list(argv))
        if getattr(arguments, "verbose", False):
            logging.getLogger("shardwright").setLevel(logging.DEBUG)
        for warning in arguments.flag_warnings:
            logging.getLogger("shardwright").warning("%s", warning)
        with quiet_beam():
            code = int(arguments.run(arguments))
    except ShardwrightError as error:
        code, message = error.exit_code, str(error)
        print(error_lines(message), file=sys.stderr)
    except BrokenPipeError:
        code = 128 + signal.SIGPIPE
    except OSError as error:
        message = printable(f"{f'{error.filename}: ' if error.filename else ''}{error.strerror or error}")
        print(error_lines(message), file=sys.stderr)
    except KeyboardInterrupt as stop:
        code, message = 128 + (signal.SIGTERM if isinstance(stop, _Terminated) else signal.SIGINT), "stopped"
        print(message, file=sys.stderr)
    except Exception as error:  # A fault of ours keeps its traceback, and a scheduler still hears of it.
        message = f"{type(error).__name__}: {error}"
        raise
    finally:
        _report(arguments, code, message, time.monotonic() - began)
    return code


def _report(arguments: argparse.Namespace, code: int, error: str | None, seconds: float) -> None:
    """Tell a scheduler how the command ended, in the forms that it asked for."""
    if error is not None and getattr(arguments, "reports_errors", False) and arguments.json:
        print(
            json.dumps({"action": "failed", "exit_code": code, "error": error, "seconds": round(seconds, 3)})
        )
    if getattr(arguments, "metrics", None) and not arguments.dry_run:
        from beam_jobs.cli.metrics import write_metrics

        write_metrics(arguments.metrics, arguments.output, code, seconds, getattr(arguments, "summary", None))


def run(argv: Sequence[str] | None = None) -> NoReturn:
    """Run one command in a process that exists only for it, and exit."""
    signal.signal(signal.SIGTERM, _terminate)
    own_process.claim()
    _log_to_stderr()
    code = main(argv)
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        # Everything is on disk by now. Unloading Beam takes a third of a second, and after
        # Ctrl-C a normal exit would wait for its worker threads.
        os._exit(code)


class _Terminated(KeyboardInterrupt):
    """Stands for SIGTERM, which takes the same way out as Ctrl-C."""


def _terminate(number: int, frame: FrameType | None) -> None:
    raise _Terminated


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + printable(record.getMessage())


class _KeepLast(argparse.Action):
    """Stores a flag's value. A second one is an error if it would change the dataset, and else a warning."""

    _was_given = False

    def __call__(self, parser: Any, arguments: Any, value: Any, flag: str | None = None) -> None:
        if self._was_given and getattr(arguments, self.dest) != value:
            if self.container.title == "recipe":  # type: ignore[attr-defined]
                raise UsageError(f"{flag} is given more than once. Give it once, with all that you mean.")
            arguments.flag_warnings.append(f"{flag} is given more than once. Only the last counts: {value}.")
        self._was_given = True
        setattr(arguments, self.dest, value)


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    logger = logging.getLogger("shardwright")
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False


def _parse(argv: list[str]) -> argparse.Namespace:
    flag_warnings: list[str] = []

    class Parser(argparse.ArgumentParser):  # Subcommands get parsers of the same class.
        def __init__(self, **options: Any) -> None:
            super().__init__(**options)
            self.register("action", None, _KeepLast)
            self.set_defaults(flag_warnings=flag_warnings)

    parser = Parser(
        prog="shardwright",
        description="Turn scientific source files into sharded TFRecords with class weights.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=_version() if "--version" in argv[:1] else "")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (_, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            add_command(name, subparser)
    arguments, unknown = parser.parse_known_args(argv)
    # A command that starts a pipeline sets `beam_args` as a default, and Beam judges what is left.
    if hasattr(arguments, "beam_args"):
        arguments.beam_args = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {printable(' '.join(unknown))}")
    return arguments


def add_command(name: str, parser: argparse.ArgumentParser) -> None:
    """Give a parser one command's flags, and the function that runs it."""
    module = importlib.import_module(f"beam_jobs.cli.{COMMANDS[name][0]}")
    getattr(module, f"add_{name}")(parser)
    parser.set_defaults(run=getattr(module, f"run_{name}"))


def _version() -> str:
    from importlib.metadata import version

    return f"shardwright {version('shardwright')}"
