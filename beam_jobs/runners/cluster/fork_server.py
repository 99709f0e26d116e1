"""Makes a worker by forking a process that has Beam loaded. Linux only.

A stock Flink starts its Python workers anew for each stage of a job, and importing Beam costs far more than
most stages do. So the first worker of a JVM leaves a server behind, and each worker asks that for a fork of
itself. A fork ends with the process that asked for it, and the server with the JVM or when it is idle.
"""

import gc
import hashlib
import json
import os
import signal
import socket
import struct
import sys
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

IDLE_SECONDS = 30
_KILLED = 128 + signal.SIGKILL

Work = Callable[..., int]


def run_in_fork(work: Work, arguments: Sequence[str], preload: Callable[[], None]) -> int:
    """Return the exit code of `work(*arguments)`, run in a fork of a process that has called `preload`."""
    address = _address()
    _ensure_server(address, work, preload)
    with socket.socket(socket.AF_UNIX) as server, suppress(OSError):
        server.connect(address)
        if _is_ours(server):
            server.sendall(json.dumps(list(arguments)).encode() + b"\n")
            if server.recv(1):
                code = server.recv(1)
                return code[0] if code else _KILLED
    # The server had just ended, could not load, or is not ours. Nothing has begun, so do without it.
    preload()
    return work(*arguments)


def _address() -> bytes:
    """Name a server by all that a fork inherits from it. An abstract socket leaves no file behind."""
    namespaces = [os.readlink(f"/proc/self/ns/{kind}") for kind in ("mnt", "pid")]
    installed = os.stat(__file__).st_ctime_ns
    inherited = (os.getuid(), os.getppid(), namespaces, sys.executable, installed, sorted(os.environ.items()))
    return b"\0shardwright-worker-" + hashlib.sha256(ascii(inherited).encode()).hexdigest().encode()


def _is_ours(peer: socket.socket) -> bool:
    """Tell whether the other end runs as our user, since an abstract socket has no permissions."""
    _, user, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.geteuid())


def _ensure_server(address: bytes, work: Work, preload: Callable[[], None]) -> None:
    jvm = os.getppid()
    with socket.socket(socket.AF_UNIX) as listener:
        try:
            listener.bind(address)
        except OSError:  # It is running already.
            return
        listener.listen(socket.SOMAXCONN)
        if not os.fork():
            try:
                preload()
                gc.freeze()  # Else a fork's first collection copies every page.
                _serve(listener, work, jvm)
            finally:
                os._exit(0)


def _serve(listener: socket.socket, work: Work, jvm: int) -> None:
    forks: set[int] = set()
    listener.settimeout(0.5)
    last_busy = time.monotonic()
    while forks or (time.monotonic() - last_busy < IDLE_SECONDS and os.path.exists(f"/proc/{jvm}")):
        with suppress(TimeoutError), listener.accept()[0] as client:
            if _is_ours(client):
                if not (fork := os.fork()):
                    listener.close()
                    _work_for(client, work)
                forks.add(fork)
        if forks:
            last_busy = time.monotonic()
        forks = {fork for fork in forks if not os.waitpid(fork, os.WNOHANG)[0]}


def _work_for(client: socket.socket, work: Work) -> NoReturn:
    """Send the client one byte as the work begins and its exit code as it ends. Exit if the client does."""

    def exit_with_client() -> None:
        with suppress(OSError):
            client.recv(1)
        os._exit(1)

    code = 1
    try:
        arguments = json.loads(client.makefile().readline())
        client.sendall(b".")
        threading.Thread(target=exit_with_client, daemon=True).start()
        code = work(*arguments)
    except BaseException:
        traceback.print_exc()
    finally:
        with suppress(OSError):
            client.sendall(bytes([code]))
        os._exit(code)
