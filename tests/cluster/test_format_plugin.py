import os
import subprocess

import numpy as np
import pytest

import shardwright
from tests.cluster.support import COMMAND, Cluster
from tests.format_plugin import install, save_mrc

pytestmark = pytest.mark.cluster


def test_flink_reads_a_format_of_another_package(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(install(tmp_path)), prepend=os.pathsep)
    stacks = np.random.default_rng(0).random((3, 5, 4, 6), np.float32)
    for number, stack in enumerate(stacks):
        save_mrc(tmp_path / "in" / f"{number}.mrcs", stack)
    cluster = Cluster.start("flink", tmp_path / "flink")  # Its own, since workers inherit its path.
    try:
        subprocess.run(
            [*COMMAND, "convert", tmp_path / "in", "-o", tmp_path / "out", *cluster.flags], check=True
        )
    finally:
        cluster.stop()
    samples = shardwright.open_dataset(tmp_path / "out").samples("train")
    np.testing.assert_array_equal([sample["sections"] for sample in samples], stacks.reshape(15, 4, 6))
