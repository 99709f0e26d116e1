"""Someone else's cluster: a stock Flink on four hosts, behind TLS. STOCK_FLINK=1.20.3 chooses the version."""

import os
import re
import subprocess

import psutil
import pytest

from beam_jobs.cluster.flink import RESTARTS
from beam_jobs.cluster.programs import QUICK_START
from tests.cluster.hosts import KEY_STORE_PASSWORD, TASK_MANAGERS, stock_flink
from tests.cluster.support import COMMAND, convert, file_names, is_alive, shards, tile_job, wait_for

pytestmark = pytest.mark.cluster
VERSION = os.environ.get("STOCK_FLINK", "2.0.1")
# Only to spare the test's time.
QUICK = {
    "heartbeat.interval": "2 s",
    "cluster.registration.error-delay": "500 ms",
    **dict.fromkeys(["env.java.opts.jobmanager", "env.java.opts.taskmanager"], " ".join(QUICK_START)),
}


def test_stock_flink_loses_a_taskmanager_and_writes_the_same_bytes(s3, spy, tmp_path, tmp_path_factory):
    recipe = tile_job(tmp_path, output={"samples_per_shard": 5, "compression": "gzip", "shuffle": True})
    out, printed = tmp_path / "out", tmp_path / "printed"
    convert(recipe, "-o", tmp_path / "direct")
    settings = {**QUICK, **(RESTARTS if VERSION.startswith("1.") else {})}
    spy.hold()
    with stock_flink(VERSION, tmp_path_factory.mktemp("hosts"), tmp_path, settings, tls=True) as hosts:
        secret = f"--job_server_jvm_properties=-Djavax.net.ssl.keyStorePassword={KEY_STORE_PASSWORD}"
        flags = [secret, f"--flink_conf_dir={hosts.environment.pop('FLINK_CONF_DIR')}", *hosts.flags]
        command = hosts.on("launcher", *COMMAND, "convert", recipe, "-o", out, "-v", *flags, *spy.flags)
        with (
            open(printed, "w") as log,
            subprocess.Popen(command, stderr=log, env=hosts.environment) as launcher,
        ):
            try:
                running = hosts.daemons.running()
                jvms = {running[host] for host in TASK_MANAGERS}
                wait_for(lambda: set(spy.writers().values()) == jvms or launcher.poll() is not None)
                assert launcher.poll() is None, printed.read_text()
                (settings_of_job,) = (hosts.folder / "launcher").glob("shardwright-job-server-*/config.yaml")
                assert KEY_STORE_PASSWORD not in settings_of_job.read_text()
                python, jvm = map(psutil.Process, spy.writers().popitem())
                jvm.kill()
                wait_for(lambda: not is_alive(python), seconds=30)
                spy.release()
                # Only a batch job can finish on the one slot that is left.
                assert launcher.wait(600) == 0, printed.read_text()
            finally:
                launcher.kill()

    assert shards(out) == shards(tmp_path / "direct")
    assert file_names(out) == file_names(tmp_path / "direct")
    text = printed.read_text()
    logs = "".join(file.read_text() for file in hosts.folder.glob("*.log"))
    job = re.search(r"^Flink job (\w{32}): https://jobmanager:8081/#/job/running/\1$", text, re.MULTILINE)[1]
    assert f"Job {job} reached terminal state FINISHED" in logs
    assert "Flink is running part of the job again: a worker died" in text
    assert re.search("^job server: .*Submitting job", text, re.MULTILINE)
    assert "Pipeline_options" in logs
    assert KEY_STORE_PASSWORD not in text + logs
