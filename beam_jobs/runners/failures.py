"""Finds, in whatever a runner throws, the sentence that a user needs."""

import contextlib
import logging
import re
import tempfile
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

from beam_jobs.runners.noise import is_verbose
from shardwright.errors import USAGE_MARK, ShardwrightError, UsageError
from shardwright.io import storage

# Where a failure's details are kept. A run names a folder in its output, which outlives a container.
log_folder: ContextVar[str | None] = ContextVar("log_folder", default=None)

# The innermost pair: a traceback may quote the source line that builds the marks.
_MARKED = re.compile(r"\[\[shardwright\]\]((?:(?!\[\[shardwright\]\]).)*?)\[\[/shardwright\]\]", re.DOTALL)
_PYTHON_ERROR = re.compile(r"^(?:\w+\.)*(\w+(?:Error|Exception)\b.*?) \[while running ", re.MULTILINE)
# The first line at the margin after a traceback's frames.
_END_OF_TRACEBACK = re.compile(r'^  File ".*\n(?: .*\n)*(?:\w+\.)*(\w.*)', re.MULTILINE)
_JAVA_OUT_OF_MEMORY = re.compile(r"java\.lang\.OutOfMemoryError: ([\w ]+\w)")
_JAVA_CAUSE = re.compile(r"^Caused by: (?:[\w$]+\.)*(.+)$", re.MULTILINE)
_LOST_WORKER = re.compile(
    r"Channel closed prematurely|Multiplexer hanging up|Multiplexer has been closed|client cancelled"
    r"|Process died with exit code|ExecutorLostFailure|is no longer reachable|Heartbeat of TaskManager"
    r"|TaskExecutor is shutting down|Connection unexpectedly closed by remote task manager"
)
_SETUP_ERRORS = {
    r'Cannot run program "docker"': (
        "the workers cannot start Docker. Leave out the --environment flags to run without it."
    ),
    r'Cannot run program "([^"]+)"': (
        "Shardwright is missing on the workers: they cannot run {0}. Install it at that path on every "
        "worker, or name theirs: --environment_type=PROCESS --environment_options=process_command=PATH"
    ),
    r"No module named '(?:beam_jobs|shardwright|transforms)\b": (
        "Shardwright is missing on the workers. Install the launcher's version in their Python or image."
    ),
    r"Process died with exit code (1|2|126|127)\b": (
        "Shardwright is missing or broken on the workers: their worker program ends at once, with exit "
        "code {0}. To see why, run `shardwright-worker --help` on one of them."
    ),
    r"No client connected within timeout": (
        "a worker started but took no work. Most often Shardwright is missing in its Python or image."
    ),
    r"InvalidClassException: ([\w.$]+)": (
        "versions do not match: the cluster and Beam's job server differ in the class {0}. "
        "For Spark, set SPARK_HOME to a copy of the cluster's own Spark."
    ),
    r"All masters are unresponsive": (
        "the Spark master did not answer. Name it exactly as its web page does, and set SPARK_HOME to a "
        "copy of the cluster's own Spark, since the versions must match."
    ),
}
_WORKER_DIED = "a worker died"
LOST_WORKER_ADVICE = (
    "The usual cause is too little memory; another is a crash in a loader's native code. "
    "Run the same command again, with fewer --workers if memory is short: finished shards are kept."
)


class JobError(Exception):
    """Carries a job's failure as its runner reported it, usually a Java trace."""


def to_user_error(failure: Exception) -> Exception:
    """Turn a runner's failure into a short error. One that is already fit to show is returned as it is."""
    chain = chain_of(failure)
    text = "\n".join(str(link) for link in reversed(chain))
    # A cluster reports only the innermost cause. The notes hold the job server's log, with the rest.
    notes = "\n".join(getattr(failure, "__notes__", ()))
    if (message := permanent_failure(f"{text}\n{notes}")) is not None:
        kind = UsageError if message.startswith(USAGE_MARK) else ShardwrightError
        return kind(message.removeprefix(USAGE_MARK))
    if isinstance(failure, ShardwrightError):
        return failure
    # What ran out of memory is often not the part that the cluster blames.
    summary = out_of_memory(f"{text}\n{notes}") or _summary(failure, text)
    if summary.startswith(_WORKER_DIED) and "NoRestartBackoffTimeStrategy" in notes:
        summary += (
            " For Flink to recover by itself, set restart-strategy.type in the cluster's configuration."
        )
    return ShardwrightError(f"{summary}{_keep_details(failure)}")


def mark(message: str) -> str:
    """Wrap `message` so that `to_user_error` finds it in any trace."""
    return f"[[shardwright]]{message}[[/shardwright]]"


def permanent_failure(trace: str) -> str | None:
    """Return the message for a failure that a retry would not cure, if `trace` shows one."""
    for marked in _MARKED.finditer(trace):
        if not _in_quoted_source(trace, marked.start()):
            return marked[1]
    for sign, message in _SETUP_ERRORS.items():
        if found := re.search(sign, trace):
            return message.format(*found.groups())
    return None


def out_of_memory(trace: str) -> str | None:
    """Return the message for a JVM that ran out of memory, if `trace` shows one."""
    if "Insufficient number of network buffers" in trace:
        return (
            "Flink ran out of network buffers. Use fewer --workers, or in the cluster's config.yaml set "
            "`taskmanager.network.sort-shuffle.min-buffers: 32` or a larger "
            "taskmanager.memory.network.min and .max."
        )
    found = _JAVA_OUT_OF_MEMORY.search(trace)
    return found and (
        f"a JVM ran out of memory ({found[1]}). Raise taskmanager.memory.process.size on Flink, "
        "spark.executor.memory on Spark, or --memory for `shardwright cluster start`."
    )


def reason_in(trace: str) -> str:
    """Pick the one line of a Python or Java trace that says most."""
    if message := out_of_memory(trace):
        return message
    if in_step := _PYTHON_ERROR.findall(trace):
        return str(in_step[-1][:500])
    if _LOST_WORKER.search(trace):
        return _WORKER_DIED
    causes = _END_OF_TRACEBACK.findall(trace) or _JAVA_CAUSE.findall(trace)
    causes = causes or trace.strip().splitlines()[:1] or ["no reason was given"]
    return str(causes[-1][:500])


def _in_quoted_source(text: str, position: int) -> bool:
    """Tell whether `position` is in a source line that a traceback quotes, which is indented."""
    return text.startswith("    ", text.rfind("\n", 0, position) + 1)


def chain_of(failure: BaseException) -> list[BaseException]:
    chain = [failure]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def _summary(failure: Exception, text: str) -> str:
    if not isinstance(failure, JobError):
        text = f"{type(failure).__name__}: {failure}\n{text}"
    reason = reason_in(text)
    return f"{reason}. {LOST_WORKER_ADVICE}" if reason == _WORKER_DIED else f"the job failed: {reason}"


def _keep_details(failure: Exception) -> str:
    details = "".join(traceback.format_exception(failure))
    if is_verbose():
        logging.getLogger("shardwright").debug("%s", details)
        return ""
    if folder := log_folder.get():
        path = storage.join(folder, f"{datetime.now(UTC):%Y%m%dT%H%M%S.%fZ}.log")
        with contextlib.suppress(OSError):  # The output may be what has failed.
            storage.write_bytes(path, details.encode(errors="backslashreplace"))
            return f"\nThe details are in {path}"
    try:
        with tempfile.NamedTemporaryFile(
            "w", prefix="shardwright-", suffix=".log", delete=False, errors="backslashreplace"
        ) as log:
            log.write(details)
    except OSError:
        return "\nAdd --verbose for the details."
    return f"\nThe details are in {log.name}"
