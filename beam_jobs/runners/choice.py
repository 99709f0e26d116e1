"""Checks the Beam flags on a command line, which Beam would only warn about, and chooses the runner."""

import argparse
from collections.abc import Collection, Sequence
from typing import Any, NoReturn

from beam_jobs.runners.base import Runner
from beam_jobs.runners.local.runner import LocalRunner
from beam_jobs.runners.noise import hide_secrets
from shardwright.errors import UsageError, did_you_mean

_SECRETS = {"s3_access_key_id", "s3_secret_access_key", "s3_session_token", "azure_connection_string"}
_ADDRESSES = {"flink_master", "spark_master_url", "spark_rest_url", "job_endpoint", "artifact_endpoint"}
_NETRC = " For a Flink master at https://, put it in ~/.netrc: machine HOST login NAME password PASSWORD"
_FILE_SYSTEM_SETTINGS = {"s3_endpoint_url", "s3_region_name", "s3_verify", "s3_disable_ssl"}

# The flags that only a runner's Java half knows. A cluster test compares them with a job server's.
_PORTABLE = "enable_heap_dumps environment_expiration_millis load_balance_bundles retain_docker_containers"
_FLINK = """
    allow_non_restored_state attached_mode auto_balance_write_files_sharding_enabled auto_watermark_interval
    checkpoint_timeout_millis checkpointing_interval checkpointing_mode disable_metrics
    enable_stable_input_drain execution_mode_for_batch execution_retry_delay externalized_checkpoints_enabled
    fail_on_checkpointing_errors faster_copy file_input_split_max_size_m_b finish_bundle_before_checkpointing
    flink_conf_dir force_slot_sharing_group force_unaligned_checkpoint_enabled job_check_interval_in_secs
    latency_tracking_interval max_bundle_size max_bundle_time_mills min_pause_between_checkpoints
    num_concurrent_checkpoints number_of_execution_retries object_reuse operator_chaining
    re_iterable_group_by_key_result report_checkpoint_duration retain_externalized_checkpoints_on_cancellation
    savepoint_path shutdown_sources_after_idle_ms source_static_split_threshold_mb state_backend
    state_backend_factory state_backend_storage_path unaligned_checkpoint_enabled use_data_stream_for_batch
"""
_SPARK = """
    batch_interval_millis bundle_size cache_disabled checkpoint_dir checkpoint_duration_millis
    enable_spark_metric_sinks max_records_per_batch min_read_time_millis
    prefer_group_by_key_to_handle_huge_values read_time_percentage storage_level uses_provided_spark_context
"""
JAVA_FLAGS = {
    runner: [f"--{name}" for name in f"{_PORTABLE} {names}".split()]
    for runner, names in {"flink": _FLINK, "spark": _SPARK, "portable": _FLINK + _SPARK}.items()
}


def choose_runner(
    beam_args: Sequence[str], *, workers: int | None, own_flags: Collection[str] = ()
) -> Runner:
    """Make the runner that `beam_args` ask for. `own_flags` are suggested for a mistyped flag."""
    name = _runner_name(beam_args)
    if name == "direct":
        return LocalRunner(beam_args, parse_flags(beam_args, own_flags=own_flags), workers)
    # Imported late: a local run needs none of this.
    from beam_jobs.runners.cluster.flink import FlinkRunner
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
