"""The cluster that `cluster start flink` gives a machine with 8 cores."""

from pathlib import Path

import pytest

from tests.cluster.support import Cluster, convert, shards

pytestmark = pytest.mark.cluster
QUICKSTART = f"--recipe={Path(__file__).parents[2] / 'examples/quickstart/recipe.yaml'}"


def test_the_quickstart_runs_on_all_of_eight_slots_without_a_restart(s3, tmp_path):
    convert(QUICKSTART, "-o", tmp_path / "direct")
    cluster = Cluster.start("flink", tmp_path, slots=4)
    try:
        convert(QUICKSTART, "-o", tmp_path / "flink", *cluster.flags)
        logs = cluster.logs()
    finally:
        cluster.stop()
    assert shards(tmp_path / "flink") == shards(tmp_path / "direct")
    assert "(8/8)" in logs
    assert "Insufficient number of network buffers" not in logs
