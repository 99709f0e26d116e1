"""Carries what a cluster's job is waiting for from the runner to the progress line."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Status:
    waiting: str | None = None


_watched: ContextVar[Status] = ContextVar("status")


@contextmanager
def watched_status() -> Iterator[Status]:
    """Give the status of the job that this thread runs within the block."""
    status = Status()
    token = _watched.set(status)
    try:
        yield status
    finally:
        _watched.reset(token)


def report_waiting(waiting: str | None) -> None:
    """Say what holds the job up, or with None that it is at work."""
    _watched.get(Status()).waiting = waiting
