"""Keeps Beam's and gRPC's own logs off the terminal unless the user asks, and secrets out of all logs."""

import logging
import os
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_LOGGERS = ("apache_beam", "grpc")
_JAVA_SECRET = re.compile(
    r"((?:-D|\bspark\.)[\w.-]*(?:password|secret|token|key\b)[\w.-]*=)\S+", re.IGNORECASE
)
_LOGIN_IN_URL = re.compile(r"(?<=://)[^\s/]+@")


def hide_secrets(text: str) -> str:
    """Blank out passwords in Java's properties and in URLs."""
    return _LOGIN_IN_URL.sub("***@", _JAVA_SECRET.sub(r"\1***", text))


def is_verbose() -> bool:
    return logging.getLogger("shardwright").isEnabledFor(logging.DEBUG)


@contextmanager
def quiet_beam() -> Iterator[None]:
    """Silence Beam, even its import, within the block. This affects all threads: no library call uses it."""
    with ExitStack() as undo:
        if not is_verbose():
            # gRPC's C core reads this once, when it starts.
            os.environ.setdefault("GRPC_VERBOSITY", "NONE")
            undo.enter_context(warnings.catch_warnings())
            warnings.filterwarnings("ignore", module="apache_beam")
            for name in _LOGGERS:
                logger = logging.getLogger(name)
                undo.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL + 1)
            # Much of Beam logs straight to the root logger.
            not_beam = _NotFromBeam()
            logging.root.addFilter(not_beam)
            undo.callback(logging.root.removeFilter, not_beam)
        yield


class _NotFromBeam(logging.Filter):
    def filter(self, record: logging.LogRecord) -> bool:
        return f"{os.sep}apache_beam{os.sep}" not in record.pathname
