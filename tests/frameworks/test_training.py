"""Trains with the real PyTorch, Grain and Keras, on the CPU. Each runs in processes of its own."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from beam_jobs.convert import convert
from shardwright import open_dataset
from tests.without_beam import without_beam

pytestmark = pytest.mark.frameworks

SAMPLES = 129
ENVIRONMENT = {"GLOO_SOCKET_IFNAME": "lo", "JAX_PLATFORMS": "cpu", "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A dataset in which `x[0]` is each sample's number, with the lines that `convert` printed for it."""
    folder, numbers = tmp_path_factory.mktemp("frameworks"), np.arange(SAMPLES)
    x = np.stack([numbers, numbers % 3], axis=1).astype(np.float32)
    np.savez(folder / "a.npz", x=x, y=np.minimum(numbers % 3, 1), day=numbers.astype("datetime64[D]"))
    recipe = {"version": 1, "inputs": ["x"], "weights": {"label": "y"}, "output": {"samples_per_shard": 50}}
    with without_beam():
        summary = convert([folder / "a.npz"], folder / "out", recipe=recipe)
    (folder / "lines.py").write_text("\n".join(summary.load_with))
    return folder / "out"


@pytest.fixture
def start(root):
    started = []

    def start(job, *arguments, backend="tensorflow"):
        command = [sys.executable, Path(__file__).with_name("jobs.py"), job, root, *map(str, arguments)]
        environment = os.environ | ENVIRONMENT | {"KERAS_BACKEND": backend}
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def result(process):
    output = process.communicate(timeout=240)[0]
    assert process.returncode == 0
    return json.loads(output.splitlines()[-1])


def steps(root, batch_size, **options):
    batches = open_dataset(root).batches("train", batch_size, shuffle=True, **options)
    return [batch["x"][:, 0].tolist() for batch in batches]


def test_pytorchs_data_loader_with_worker_processes(root, start):
    found = result(start("data_loader"))
    assert found["fork"] == found["spawn"] == steps(root, 16, epoch=2)
    assert sorted(found["random_access"]) == [*range(SAMPLES)]
    assert found["losses"][-1] < found["losses"][0]


def test_two_ranks_are_killed_and_three_go_on(root, start, tmp_path):
    killed = [start("distributed", tmp_path, rank, 2, 4) for rank in range(2)]
    assert [process.wait(240) for process in killed] == [-signal.SIGKILL] * 2
    resumed = [start("distributed", tmp_path, rank, 3, -1) for rank in range(3)]
    first, *others = map(result, resumed)
    assert first["steps"] == steps(root, 12, epoch=1) and others == [first] * 2
    np.testing.assert_allclose(first["model"], first["model_of_one_process"], 1e-4, 1e-6)


def test_grain_resumes_from_its_checkpoint(root, start):
    found = result(start("grain"))
    assert found["batches"] == steps(root, 16) and sorted(found["random_access"]) == [*range(SAMPLES)]


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_keras_takes_batches_as_they_are(start, backend):
    found = result(start("keras", backend=backend))
    assert found["seen"] == [[1] * SAMPLES] * 2 and found["next_epoch"] == 1


def test_keras_on_jax_with_two_processes_sees_each_sample_once(start):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    for found in map(result, [start("keras_on_two", port, rank, backend="jax") for rank in range(2)]):
        assert found["seen"] == [[1] * SAMPLES] * 3
        assert len(found["refusals"]) == 2 and all("auto_shard_dataset=False" in r for r in found["refusals"])
