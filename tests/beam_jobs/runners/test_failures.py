import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from beam_jobs.runners.failures import JobError, mark, permanent_failure, to_user_error

PYTHON_TRACE = """java.util.concurrent.ExecutionException: java.lang.RuntimeException: Error received from SDK
Traceback (most recent call last):
  File "errors.py", line 81, in mark_user_errors
    raise RuntimeError(f"[[shardwright]]{{error_text(error)}}[[/shardwright]]") from error
{} [while running 'Describe']

\tat java.base/java.util.concurrent.CompletableFuture.reportGet(CompletableFuture.java:396)
"""


@pytest.fixture(autouse=True)
def logs_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@given(st.text())
def test_a_marked_message_comes_through_whole(message):
    assert permanent_failure(PYTHON_TRACE.format(f"RuntimeError: {mark(message)}")) == message


@pytest.mark.parametrize(
    ("trace", "summary"),
    [
        (PYTHON_TRACE.format("KeyError: 'x'"), "the job failed: KeyError: 'x'"),
        (
            "Job failed\nCaused by: a.B: outer\nCaused by: java.io.IOException: No space",
            "IOException: No space",
        ),
        (PYTHON_TRACE.format("OSError: no disk\nsecond line"), "the job failed: OSError: no disk"),
        (
            PYTHON_TRACE.format("RuntimeError: java.lang.OutOfMemoryError: Java heap space\n\tat a.B"),
            "a JVM ran out of memory (Java heap space). Raise taskmanager.memory.process.size",
        ),
        ("java.lang.IllegalStateException: CANCELLED: client cancelled", "a worker died. The usual cause"),
    ],
)
def test_other_failures_give_one_line_and_a_log(trace, summary):
    first, second = str(to_user_error(JobError(trace))).splitlines()
    assert summary in first
    assert trace in Path(second.removeprefix("The details are in ")).read_text()


@pytest.mark.parametrize(
    ("trace", "message"),
    [
        (PYTHON_TRACE.format("ModuleNotFoundError: No module named 'transforms'"), "missing on the workers"),
        ("java.io.InvalidClassException: org.apache.spark.rdd.RDD; local class", "versions do not match"),
    ],
)
def test_setup_errors_are_named(trace, message):
    assert message in str(to_user_error(JobError(trace)))
