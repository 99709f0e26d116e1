"""Leaves word of what a user's code is reading, since a segfault or `os._exit` raises no exception."""

import contextlib
import subprocess
from collections.abc import Callable, Iterator

_listener: Callable[[str], None] | None = None


def report_to(listener: Callable[[str], None]) -> None:
    """Tell `listener` of each activity as it begins, and give it "" when that ends."""
    global _listener
    _listener = listener


@contextlib.contextmanager
def named_if_it_crashes(activity: str) -> Iterator[None]:
    """Have `activity` reported if this process dies within the block."""
    if _listener:
        _listener(activity)
        try:
            yield
        finally:
            _listener("")
        return
    # Nobody watches this process, so a shell does. It speaks if its input closes without a line.
    message = f"error: the process died while {activity}."
    command = ["/bin/sh", "-c", 'read -r _ || printf "%s\\n" "$0" >&2', message]
    try:
        watcher = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    except OSError:  # An image without a shell can still convert.
        watcher = None
    try:
        yield
    finally:
        if watcher:
            watcher.communicate(b"\n")
