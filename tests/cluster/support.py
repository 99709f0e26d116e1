"""Inputs, commands and observations that the cluster tests share."""

import contextlib
import io
import ipaddress
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import psutil
import yaml

from beam_jobs.cli.main import main
from beam_jobs.cluster.daemons import Daemons

SECRET = "secret-that-must-not-leak-7f3a"
COMMAND = [sys.executable, "-c", "from beam_jobs.cli.main import run; run()"]


@dataclass
class Cluster:
    engine: str
    folder: Path
    flags: list[str]
    page: str

    @classmethod
    def start(cls, engine, folder, slots=1):
        arguments = [
            "cluster",
            "start",
            engine,
            "--port=0",
            f"--slots={slots}",
            "--memory=1500MiB",
            f"--dir={folder}",
        ]
        done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return cls(engine, folder, done.stdout.split(), re.search(r"http://[\d.]+:\d+", done.stderr)[0])

    def stop(self):
        assert main(["cluster", "stop", self.engine, f"--dir={self.folder}"]) == 0

    def processes(self):
        leaders = Daemons(self.folder / f"{self.engine}-cluster").running().values()
        return [process for process in psutil.process_iter() if process_group(process) in leaders]

    def logs(self):
        files = [*self.folder.rglob("*.log"), *self.folder.rglob("stderr")]
        return "".join(file.read_text(errors="replace") for file in files)


class Spy:
    """The launcher's side of plugins/spy.py."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        self.flags = ["--beam_plugin=spy", f"--experiments=spy={folder}"]

    def hold(self):
        (self.folder / "hold").touch()

    def release(self):
        (self.folder / "hold").unlink(missing_ok=True)

    def writers(self):
        """For each Python worker that has written, the id of its TaskManager or Spark worker."""
        return dict(map(int, file.name.split("-")[1:]) for file in self.folder.glob("writer-*"))


def convert(*arguments, code=0):
    """Run the command in this process, and return what it printed to stderr."""
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        assert main(["convert", *map(str, arguments)]) == code, printed.getvalue()
    return printed.getvalue()


@contextlib.contextmanager
def launched(*arguments):
    with subprocess.Popen(
        [*COMMAND, "convert", *map(str, arguments)], stderr=subprocess.PIPE, text=True
    ) as run:
        try:
            yield run
        finally:
            run.kill()


def wait_for(condition, launcher=None, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert launcher is None or launcher.poll() is None, launcher.stderr.read()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


def family(process):
    return [process, *process.children(recursive=True)]


def process_group(process):
    with contextlib.suppress(ProcessLookupError):
        return os.getpgid(process.pid)


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def listening(processes):
    """The addresses on which these processes accept connections."""
    hosts = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            hosts |= {
                link.laddr.ip for link in process.net_connections() if link.status == psutil.CONN_LISTEN
            }
    return {getattr(address, "ipv4_mapped", None) or address for address in map(ipaddress.ip_address, hosts)}


def shards(folder):
    found = {file.name: file.read_bytes() for file in Path(folder).glob("*.tfrecord*")}
    assert found
    return found


def file_names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def write_recipe(folder, **recipe):
    folder.mkdir(exist_ok=True)
    path = folder / "recipe.yaml"
    path.write_text(yaml.safe_dump({"version": 1, **recipe}, sort_keys=False))
    return f"--recipe={path}"


def write_volumes(folder, numbers):
    folder.mkdir(parents=True, exist_ok=True)
    for number in numbers:
        random = np.random.default_rng(number)
        with h5py.File(folder / f"volume-{number}.h5", "w") as file:
            file["density"] = random.random((32, 32, 32), dtype=np.float32)
            file["mask"] = random.choice(3, (32, 32, 32), p=[0.8, 0.15, 0.05]).astype(np.uint8)


def tile_job(folder, **changes):
    write_volumes(folder / "raw", range(6))
    recipe = {
        "source": {"path": "raw"},
        "explode": {"tiles": [16, 16, 16]},
        "splits": {"fractions": {"train": 0.7, "test": 0.3}, "by": "sample"},
        "weights": {"label": "mask", "feature": "w"},
        "output": {"samples_per_shard": 5, "compression": "gzip"},
    }
    return write_recipe(folder, **{**recipe, **changes})


def table_job(folder):
    (folder / "raw").mkdir(parents=True)
    for number in range(16):
        random = np.random.default_rng(number)
        columns = {"x": random.random(500), "n": random.integers(0, 99, 500)}
        kinds = random.choice(["muon", "pion", "kaon"], 500, p=[0.7, 0.2, 0.1])
        pd.DataFrame({**columns, "kind": kinds}).to_csv(folder / f"raw/table-{number:02}.csv", index=False)
    return write_recipe(
        folder,
        source={"path": "raw"},
        splits={"fractions": {"train": 0.8, "validation": 0.1, "test": 0.1}},
        weights={"label": "kind", "feature": "w"},
        output={"samples_per_shard": 150},
    )
