"""Starting processes of our own, and reaching them."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from typing import Any


def start_module(
    module: str, arguments: Sequence[str], environment: Mapping[str, str], **popen: Any
) -> subprocess.Popen[bytes]:
    """The child imports from where we do. Its stdin closes when we end, and Ctrl-C does not reach it."""
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        env={**os.environ, **environment, "PYTHONPATH": path},
        start_new_session=True,
        **popen,
    )


def bypass_proxy_for_loopback() -> None:
    """gRPC sends even local calls through `http_proxy`, which most compute centres set."""
    others = os.environ.get("no_grpc_proxy") or os.environ.get("no_proxy")  # noqa: SIM112
    hosts = ["localhost", "127.0.0.1", *(others.split(",") if others else [])]
    os.environ["no_grpc_proxy"] = ",".join(dict.fromkeys(hosts))  # noqa: SIM112
