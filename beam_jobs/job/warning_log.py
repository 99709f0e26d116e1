"""Collects the warnings of one run for its summary, and refuses them under --strict."""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from contextvars import ContextVar

from beam_jobs.wording import counted, itemised
from shardwright.errors import ShardwrightError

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

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Also collect the warnings that other code logs in this thread, such as the runner's."""
        token = _listener.set(self)
        try:
            yield
        finally:
            _listener.reset(token)


def _note(record: logging.LogRecord) -> bool:
    if record.levelno >= logging.WARNING and (listener := _listener.get()):
        listener.texts[record.getMessage()] = None
    return True


_listener: ContextVar[WarningLog | None] = ContextVar("listener", default=None)
_log.addFilter(_note)


def strict_error(warnings: Sequence[str]) -> ShardwrightError:
    return ShardwrightError(
        f"--strict allows no warning about the data, and this run has {counted(len(warnings), 'warning')}:"
        f"{itemised(warnings)}\nNothing was committed."
    )
