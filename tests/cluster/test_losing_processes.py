"""Stopping the launcher, and killing workers, in the middle of a shard."""

import re
import signal

import psutil
import pytest

from beam_jobs.cluster.rest import request_json
from tests.cluster.support import (
    convert,
    family,
    file_names,
    is_alive,
    launched,
    listening,
    shards,
    tile_job,
    wait_for,
)

pytestmark = pytest.mark.cluster


def running_jobs(cluster):
    if cluster.engine == "spark":
        return request_json(f"{cluster.page}/json/")["activeapps"]
    jobs = request_json(f"{cluster.page}/jobs/overview")["jobs"]
    return [job for job in jobs if job["state"] not in ("FINISHED", "FAILED", "CANCELED")]


@pytest.mark.parametrize(
    ("cluster", "stop"),
    [("flink", signal.SIGTERM), ("spark", signal.SIGTERM), ("flink", signal.SIGKILL)],
    indirect=["cluster"],
)
def test_a_stopped_launcher_takes_its_job_along(cluster, stop, spy, tmp_path):
    recipe, out = tile_job(tmp_path), tmp_path / "out"
    spy.hold()
    with launched(recipe, "-o", out, *cluster.flags, *spy.flags) as launcher:
        wait_for(spy.writers, launcher)
        started = family(psutil.Process(launcher.pid))
        addresses = listening([*started, *cluster.processes()])
        assert addresses and all(address.is_loopback for address in addresses)
        assert running_jobs(cluster)
        writers = [psutil.Process(pid) for pid in spy.writers()]

        launcher.send_signal(stop)
        assert launcher.wait(120) == (-stop if stop == signal.SIGKILL else 128 + stop)
        if stop == signal.SIGTERM:
            assert not any(map(is_alive, started))
            printed = launcher.stderr.read()
            assert "Traceback" not in printed
            assert re.search(r"^(Flink job \w{32}|Spark job app-[\d-]+): http://127.0.0.1:\d+", printed, re.M)
    wait_for(lambda: not running_jobs(cluster) and not any(map(is_alive, started + writers)), seconds=45)

    convert(recipe, "-o", out)
    convert(recipe, "-o", tmp_path / "direct")
    assert shards(out) == shards(tmp_path / "direct")
    assert file_names(out) == file_names(tmp_path / "direct")


@pytest.mark.parametrize("cluster", ["spark"], indirect=True)
def test_a_killed_executor_changes_nothing(cluster, running_clusters, spy, tmp_path, monkeypatch):
    """The job also shows that spark-defaults.conf is read, and that flags win over it."""
    (tmp_path / "spark-defaults.conf").write_text("spark.executor.memory 600m\nspark.executorEnv.SITE ours\n")
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    recipe, out = tile_job(tmp_path), tmp_path / "out"
    convert(recipe, "-o", tmp_path / "direct")
    spy.hold()
    try:
        with launched(recipe, "-o", out, *cluster.flags, *spy.flags) as launcher:
            wait_for(spy.writers, launcher)
            python, worker = map(psutil.Process, spy.writers().popitem())
            (jvm,) = (child for child in worker.children() if child.name() == "java")
            assert jvm in cluster.processes()
            assert "-Xmx1500M" in jvm.cmdline() and jvm.environ()["SITE"] == "ours"
            jvm.kill()
            wait_for(lambda: not is_alive(python), seconds=30)
            spy.release()
            assert launcher.wait(600) == 0, launcher.stderr.read()
    finally:
        processes = cluster.processes()
        running_clusters.pop(cluster.engine).stop()

    assert shards(out) == shards(tmp_path / "direct")
    assert file_names(out) == file_names(tmp_path / "direct")
    wait_for(lambda: not any(map(is_alive, processes)), seconds=10)
