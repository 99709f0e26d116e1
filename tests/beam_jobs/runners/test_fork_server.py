import subprocess
import sys

import psutil
import pytest

from tests.cluster.support import is_alive, wait_for

WORKER = """
import os, sys, time
from beam_jobs.runners.cluster import fork_server

def work(seconds, code):
    os.symlink(f"{os.getpid()} {os.getppid()}", os.environ["LOADS"] + "-worker")
    time.sleep(float(seconds))
    return int(code)

def preload():
    with open(os.environ["LOADS"], "a") as loads:
        loads.write(".")

fork_server.IDLE_SECONDS = 3
os._exit(fork_server.run_in_fork(work, sys.argv[1:], preload))
"""


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("LOADS", str(tmp_path / "loads"))

    def start(seconds, code=0):
        command = [sys.executable, "-c", WORKER, str(seconds), str(code)]
        client, sign = subprocess.Popen(command), tmp_path / "loads-worker"
        wait_for(sign.is_symlink, seconds=60)
        fork, server = map(int, str(sign.readlink()).split())
        sign.unlink()
        return client, psutil.Process(fork) if seconds else None, psutil.Process(server)

    return start


def test_workers_share_one_load_and_end_with_their_clients(start, tmp_path):
    stopped, stopped_fork, server = start(60)
    killed, killed_fork, _ = start(60)
    assert start(0, code=7)[0].wait() == 7
    assert (tmp_path / "loads").read_text() == "."

    stopped.kill()
    stopped.wait()
    wait_for(lambda: not is_alive(stopped_fork), seconds=20)
    assert is_alive(killed_fork)
    killed_fork.kill()
    assert killed.wait() == 137
    wait_for(lambda: not is_alive(server), seconds=20)


def test_the_worker_program_itself_loads_nothing_heavy():
    code = "import sys, beam_jobs.runners.cluster.boot; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"apache_beam", "numpy", "pydantic", "fsspec"}.isdisjoint(loaded.split())
