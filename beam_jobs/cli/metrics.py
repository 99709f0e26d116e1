"""Writes a run's figures in Prometheus's text format, as node_exporter's textfile collector reads it."""

import logging
import time
from typing import TYPE_CHECKING

from shardwright.io import storage

if TYPE_CHECKING:
    from beam_jobs.job.summary import Summary

# Its name, its meaning, and its value or one for each split.
_Figure = tuple[str, str, float | dict[str, int]]


def write_metrics(path: str, output: str, exit_code: int, seconds: float, summary: "Summary | None") -> None:
    """Replace the file whole. If that fails, warn: the run's own result stands."""
    figures: list[_Figure] = [
        ("run_success", "1 if the last run ended well, and else 0.", int(exit_code == 0)),
        ("run_exit_code", "The exit code of the last run.", exit_code),
        ("run_end_timestamp_seconds", "When the last run ended.", round(time.time(), 3)),
        ("run_duration_seconds", "How long the last run took.", round(seconds, 3)),
        *(_of_summary(summary) if summary else ()),
    ]
    lines = []
    for name, meaning, value in figures:
        lines += [f"# HELP shardwright_{name} {meaning}", f"# TYPE shardwright_{name} gauge"]
        by_labels = (
            {f",split={_quoted(split)}": each for split, each in value.items()}
            if isinstance(value, dict)
            else {"": value}
        )
        lines += [
            f"shardwright_{name}{{output={_quoted(output)}{more}}} {n}" for more, n in by_labels.items()
        ]
    try:
        storage.write_bytes(storage.absolute(path), "\n".join([*lines, ""]).encode(errors="replace"))
    except OSError as error:
        logging.getLogger("shardwright").warning(
            "%s: no metrics were written: %s", path, error.strerror or error
        )


def _of_summary(summary: "Summary") -> list[_Figure]:
    splits = summary.splits.items()
    return [
        ("run_files_added", "Source files that the last run converted.", summary.files_added),
        ("run_samples_added", "Samples that it wrote.", summary.samples),
        (
            "run_samples_deleted",
            "Samples of gone or edited sources that it deleted.",
            summary.samples_deleted,
        ),
        ("run_bytes_written", "The size of its new shards.", summary.bytes),
        ("run_files_set_aside", "Bad files that it set aside.", len(summary.newly_skipped)),
        ("run_warnings", "Its warnings.", len(summary.warnings)),
        ("files_skipped", "All bad files that are set aside now.", summary.files_skipped),
        ("files_waiting", "Files within the settle time.", len(summary.waiting)),
        ("files_gone", "Sources that have gone from the inputs.", len(summary.gone)),
        ("dataset_version", "The dataset's version, or 0 if it has none.", summary.version or 0),
        ("dataset_samples", "Samples in each split.", {name: split.samples for name, split in splits}),
        ("dataset_shards", "Shards in each split.", {name: split.shards for name, split in splits}),
        ("dataset_bytes", "The size of each split.", {name: split.bytes for name, split in splits}),
    ]


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n") + '"'
