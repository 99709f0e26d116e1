"""Judges the Beam flags on a command line, which Beam itself would warn about and ignore."""

import argparse
import re
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from shardwright.errors import UsageError, did_you_mean

_SECRETS = {"s3_access_key_id", "s3_secret_access_key", "s3_session_token", "azure_connection_string"}
_ADDRESSES = {"flink_master", "spark_master_url", "spark_rest_url", "job_endpoint", "artifact_endpoint"}
_NETRC = " For a Flink master at https://, put it in ~/.netrc: machine HOST login NAME password PASSWORD"
_FILE_SYSTEM_SETTINGS = {"s3_endpoint_url", "s3_region_name", "s3_verify", "s3_disable_ssl"}
_JAVA_SECRET = re.compile(
    r"((?:-D|\bspark\.)[\w.-]*(?:password|secret|token|key\b)[\w.-]*=)\S+", re.IGNORECASE
)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^\s/]+@")


def hide_secrets(text: str) -> str:
    """Blank out passwords in Java's properties and in URLs."""
    return _LOGIN_IN_URL.sub("***@", _JAVA_SECRET.sub(r"\1***", text))


class _Parser(argparse.ArgumentParser):
    def add_value_provider_argument(self, *names: str, **settings: Any) -> None:
        self.add_argument(*names, **settings)

    def error(self, message: str) -> NoReturn:
        raise UsageError(hide_secrets(message))


def parse_flags(
    beam_args: Sequence[str], java_flags: Collection[str] = (), own_flags: Collection[str] = ()
) -> dict[str, Any]:
    """Check `beam_args`, and return the options that they set, by name.

    `java_flags` are those that only a job server knows. `own_flags` are offered for a typing error.
    """
    if not beam_args:
        return {}
    from beam_jobs.runners.beam_internals import declare_beam_flags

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
        raise UsageError(
            f"unexpected argument '{hide_secrets(rest[0])}'. Put all inputs together, before the flags."
        )
    options = {name: value for name, value in vars(given).items() if value is not None}
    for name in _SECRETS.intersection(options):
        raise UsageError(
            f"--{name} would show in every worker's log. Give credentials in the environment instead, "
            "such as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    for name in _FILE_SYSTEM_SETTINGS.intersection(options):
        raise UsageError(
            f"--{name} has no effect, since files are not read through Beam. Set it in the environment "
            "instead, such as AWS_ENDPOINT_URL or AWS_DEFAULT_REGION."
        )
    for name in _ADDRESSES.intersection(options):
        if "@" in options[name]:
            raise UsageError(f"--{name} cannot hold a login, which would show in every worker's log.{_NETRC}")
    if "output_executable_path" in options:
        raise UsageError(
            "--output_executable_path cannot work: only the launcher commits the dataset, so a jar that is "
            "run later would leave none. Start a session cluster, and run this command with "
            "--runner=FlinkRunner --flink_master=HOST:PORT, from a pod or a batch job if need be."
        )
    return options
