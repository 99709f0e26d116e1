"""Stopping the launcher, and killing workers, in the middle of a shard."""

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
            assert "Traceback" not in launcher.stderr.read()
    wait_for(lambda: not running_jobs(cluster) and not any(map(is_alive, started + writers)), seconds=45)

    convert(recipe, "-o", out)
    convert(recipe, "-o", tmp_path / "direct")
    assert shards(out) == shards(tmp_path / "direct")
    assert file_names(out) == file_names(tmp_path / "direct")


def test_a_killed_worker_changes_nothing(cluster, running_clusters, spy, tmp_path):
    """The JVM that is killed is a TaskManager on Flink, and an executor on Spark."""
    recipe, out = tile_job(tmp_path), tmp_path / "out"
    convert(recipe, "-o", tmp_path / "direct")
    spy.hold()
    try:
        with launched(recipe, "-o", out, *cluster.flags, *spy.flags) as launcher:
            wait_for(spy.writers, launcher)
            python, jvm = map(psutil.Process, spy.writers().popitem())
            assert jvm in cluster.processes()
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
