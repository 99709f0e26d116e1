"""From Beam's flags to a runner."""

import argparse
from collections.abc import Collection, Sequence

from beam_jobs.runners.base import Runner
from beam_jobs.runners.flags import parse_flags
from beam_jobs.runners.local import LocalRunner
from beam_jobs.runners.noise import quiet_beam


def choose_runner(
    beam_args: Sequence[str], *, workers: int | None, own_flags: Collection[str] = ()
) -> Runner:
    """The runner that `beam_args` ask for. `own_flags` are the command's, to offer for a typing error."""
    name = _runner_name(beam_args)
    with quiet_beam():
        if name == "direct":
            return LocalRunner(beam_args, parse_flags(beam_args, own_flags=own_flags), workers)
        raise NotImplementedError(name)


def _runner_name(beam_args: Sequence[str]) -> str:
    """`flink` for --runner=FlinkRunner, in any of the spellings that Beam takes."""
    parser = argparse.ArgumentParser(allow_abbrev=False, add_help=False)
    parser.add_argument("--runner", nargs="?")
    name = parser.parse_known_args(beam_args)[0].runner or "direct"
    return name.rpartition(".")[2].lower().removesuffix("runner")
