"""Chooses a runner from Beam's flags."""

import argparse
from collections.abc import Collection, Sequence

from beam_jobs.runners.base import Runner
from beam_jobs.runners.flags import parse_flags
from beam_jobs.runners.local.runner import LocalRunner
from shardwright.errors import UsageError, did_you_mean


def choose_runner(
    beam_args: Sequence[str], *, workers: int | None, own_flags: Collection[str] = ()
) -> Runner:
    """Make the runner that `beam_args` ask for. `own_flags` are suggested for a mistyped flag."""
    name = _runner_name(beam_args)
    if name == "direct":
        return LocalRunner(beam_args, parse_flags(beam_args, own_flags=own_flags), workers)
    # Imported late: a local run needs none of this.
    from beam_jobs.runners.cluster.flink import FlinkRunner
    from beam_jobs.runners.cluster.java_flags import JAVA_FLAGS
    from beam_jobs.runners.cluster.portable import PortableRunner
    from beam_jobs.runners.cluster.remote import RemoteRunner
    from beam_jobs.runners.cluster.spark import SparkRunner

    given = parse_flags(beam_args, JAVA_FLAGS.get(name, ()), own_flags)
    _check_exists(given["runner"])
    if name == "portable" and "job_endpoint" in given and "flink_master" in given:
        name = "flink"
    runners = {"flink": FlinkRunner, "spark": SparkRunner, "portable": PortableRunner}
    if given.get("job_endpoint") == "embed":  # Beam's own engine, which starts no worker program.
        runners = {}
    return runners.get(name, RemoteRunner)(beam_args, given, workers)


def _check_exists(name: str) -> None:
    from apache_beam.runners import create_runner

    try:
        create_runner(name)
    except ImportError as error:
        raise UsageError(f"--runner={name}: {error}") from None
    except (ValueError, AttributeError):
        hint = did_you_mean(name, ["DirectRunner", "FlinkRunner", "SparkRunner"])
        raise UsageError(f"--runner={name}: Beam has no such runner.{hint}") from None


def _runner_name(beam_args: Sequence[str]) -> str:
    """Return `flink` for --runner=FlinkRunner, in any of the spellings that Beam takes."""
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
    parser.add_argument("--runner", nargs="?")
    name = parser.parse_known_args(beam_args)[0].runner or "direct"
    return name.rpartition(".")[2].lower().removesuffix("runner")
