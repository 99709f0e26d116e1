"""Finds, in whatever a runner throws, the sentence that a user needs."""

import logging
import re
import tempfile
import traceback

from beam_jobs.runners.noise import is_verbose
from shardwright.errors import ShardwrightError

# The innermost pair: a traceback may quote the source line that builds the marks.
_MARKED = re.compile(r"\[\[shardwright\]\]((?:(?!\[\[shardwright\]\]).)*?)\[\[/shardwright\]\]", re.DOTALL)
_PYTHON_ERROR = re.compile(r"^(?:\w+\.)*(\w+(?:Error|Exception)\b.*?) \[while running ", re.MULTILINE)
_JAVA_CAUSE = re.compile(r"^Caused by: (?:[\w$]+\.)*(.+)$", re.MULTILINE)
_LOST_WORKER = re.compile(
    r"Channel closed prematurely|Multiplexer hanging up|Multiplexer has been closed|client cancelled"
    r"|Process died with exit code|ExecutorLostFailure|is no longer reachable|Heartbeat of TaskManager"
    r"|TaskExecutor is shutting down|Connection unexpectedly closed by remote task manager"
)
LOST_WORKER_ADVICE = (
    "The usual cause is too little memory; another is a crash in a loader's native code. "
    "Run the same command again, with fewer --workers if memory is short: finished shards are kept."
)


class JobError(Exception):
    """A job's failure as a cluster reported it, usually a Java trace."""


def explain(failure: Exception) -> Exception:
    """The error to show for `failure`, which is `failure` itself if that is already fit to show."""
    chain = _chain(failure)
    text = "\n".join(str(link) for link in reversed(chain))
    if (message := marked_message(text)) is not None:
        return ShardwrightError(message)
    if isinstance(failure, ShardwrightError):
        return failure
    return ShardwrightError(f"{_summary(failure, text)}{_keep_details(failure)}")


def marked_message(text: str) -> str | None:
    """The message that a step of the job meant for the user, if `text` holds one."""
    found = [match for match in _MARKED.finditer(text) if not _in_quoted_source(text, match.start())]
    return found[0].group(1) if found else None


def _in_quoted_source(text: str, position: int) -> bool:
    """A traceback indents the source lines that it quotes, and nothing else that we look for."""
    return text.startswith("    ", text.rfind("\n", 0, position) + 1)


def _chain(failure: BaseException) -> list[BaseException]:
    chain = [failure]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) is not None and cause not in chain:
        chain.append(cause)
    return chain


def _summary(failure: Exception, text: str) -> str:
    if not isinstance(failure, JobError):
        text = f"{type(failure).__name__}: {failure}\n{text}"
    if in_step := _PYTHON_ERROR.findall(text):
        return f"the job failed: {in_step[-1][:500]}"
    if _LOST_WORKER.search(text):
        return f"a worker died. {LOST_WORKER_ADVICE}"
    causes = _JAVA_CAUSE.findall(text) or text.strip().splitlines()[:1] or ["no reason was given"]
    return f"the job failed: {causes[-1][:500]}"


def _keep_details(failure: Exception) -> str:
    details = "".join(traceback.format_exception(failure))
    if is_verbose():
        logging.getLogger("shardwright").debug("%s", details)
        return ""
    try:
        with tempfile.NamedTemporaryFile(
            "w", prefix="shardwright-", suffix=".log", delete=False, errors="backslashreplace"
        ) as log:
            log.write(details)
    except OSError:
        return "\nAdd --verbose for the details."
    return f"\nThe details are in {log.name}"
