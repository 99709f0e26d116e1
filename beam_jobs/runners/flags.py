"""Judges the Beam flags on a command line, which Beam itself would warn about and ignore."""

import argparse
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from shardwright.errors import UsageError, did_you_mean


class _Parser(argparse.ArgumentParser):
    def add_value_provider_argument(self, *names: str, **settings: Any) -> None:
        self.add_argument(*names, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)


def parse_flags(
    beam_args: Sequence[str], java_flags: Collection[str] = (), own_flags: Collection[str] = ()
) -> dict[str, Any]:
    """The options that `beam_args` set, by name.

    `java_flags` are those that only a job server knows. `own_flags` are offered for a typing error.
    """
    if not beam_args:
        return {}
    from beam_jobs.runners.internals import declare_beam_flags

    parser = _Parser(allow_abbrev=False, add_help=False)
    known = declare_beam_flags(parser)
    for flag in sorted(set(java_flags) - known):
        parser.add_argument(flag, nargs="?", const=True)
    # An attribute that is already there stops argparse from filling in the default.
    unset = argparse.Namespace(**dict.fromkeys(vars(parser.parse_args([]))))
    given, rest = parser.parse_known_args(beam_args, unset)
    for word in rest:
        if word.startswith("-"):
            flag = word.partition("=")[0]
            choices = [*own_flags, *sorted(known), *java_flags]
            longer = [choice for choice in choices if choice.startswith(flag)]
            hint = f" Did you mean '{min(longer, key=len)}'?" if longer else did_you_mean(flag, choices)
            raise UsageError(f"unknown flag {flag}: neither Shardwright nor this Beam runner has it.{hint}")
    if rest:
        raise UsageError(f"unexpected argument '{rest[0]}'. Put all inputs together, before the flags.")
    return {name: value for name, value in vars(given).items() if value is not None}
