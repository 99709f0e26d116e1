"""Keeps what a run logs: its warnings for the summary, and the trace of a crash in the dataset's folder."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

from beam_jobs.runners.failures import log_folder
from shardwright.format.folder import Folder

_log = logging.getLogger("shardwright")


class WarningLog:
    def __init__(self, already_shown: Sequence[str] = ()) -> None:
        self.texts = dict.fromkeys(already_shown)

    def warn(self, *texts: str) -> None:
        """Log each warning once. It reaches the summary whatever the logger's level."""
        for text in texts:
            if text not in self.texts:
                self.texts[text] = None
                _log.warning("%s", text)

    def listening(self) -> contextlib.AbstractContextManager[None]:
        """Also collect the warnings that other code logs in this thread, such as the runner's."""
        return _setting(_listener, self)


def crash_logs_in(folder: Folder) -> contextlib.AbstractContextManager[None]:
    """Keep the details of a pipeline's failure with the dataset, where they outlive a container."""
    return _setting(log_folder, folder.logs)


@contextlib.contextmanager
def _setting(variable: ContextVar[Any], value: object) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _note(record: logging.LogRecord) -> bool:
    if record.levelno >= logging.WARNING and (listener := _listener.get()):
        listener.texts[record.getMessage()] = None
    return True


_listener: ContextVar[WarningLog | None] = ContextVar("listener", default=None)
_log.addFilter(_note)
