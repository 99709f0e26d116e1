"""Starts processes of our own, and keeps them reachable."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

_NO_PROXY = "no_grpc_proxy"  # Beam opens its channels itself, so only the environment reaches them.
_lock = threading.Lock()
_open_blocks: list[str | None] = []  # For each, the variable as the first of them found it.


def start_module(
    module: str, arguments: Sequence[str], environment: Mapping[str, str], **popen: Any
) -> subprocess.Popen[bytes]:
    """Run a module on our import path. Its stdin closes when we end, and Ctrl-C does not reach it."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        env={**os.environ, **environment, "PYTHONPATH": path},
        start_new_session=True,
        **popen,
    )


@contextmanager
def bypass_proxy_for_loopback() -> Iterator[None]:
    """Keep local gRPC calls away from `http_proxy`, until the last of any overlapping blocks has ended."""
    with _lock:
        before = _open_blocks[0] if _open_blocks else os.environ.get(_NO_PROXY)
        _open_blocks.append(before)
        others = before or os.environ.get("no_proxy")
        os.environ[_NO_PROXY] = ",".join(filter(None, ["localhost", "127.0.0.1", others]))
    try:
        yield
    finally:
        with _lock:
            _open_blocks.pop()
            if not _open_blocks:
                del os.environ[_NO_PROXY]
                os.environ.update({} if before is None else {_NO_PROXY: before})
