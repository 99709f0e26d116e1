"""Lets Beam's jobs run on Flink 2 as batch jobs.

Beam starts each pipeline with `addSource`, which marks its source as endless even if it gives one element,
and Flink's client refuses to run such a job in batch mode. No setting changes this. In the job server's copy
of that client we therefore have `addSource` name the other constant. A cluster's own classes are untouched,
and the mark has no effect on a streaming job.
"""

from pathlib import Path

from beam_jobs.cluster.jars import change_class, text_constant

_CLASS = "org/apache/flink/streaming/api/environment/StreamExecutionEnvironment.class"


def mark_sources_bounded(jar: Path) -> None:
    change_class(jar, _CLASS, _bounded)


def _bounded(class_file: bytes) -> bytes:
    before, after = class_file.split(text_constant(b"CONTINUOUS_UNBOUNDED"))
    return before + text_constant(b"BOUNDED") + after
