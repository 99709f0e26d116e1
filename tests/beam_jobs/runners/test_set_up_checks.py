"""The checks that the launcher makes before it starts anything."""

import io
import json
import logging
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from beam_jobs.cli.main import main
from beam_jobs.cluster.programs import BEAM_LINE
from beam_jobs.runners import choose_runner
from beam_jobs.runners.choice import parse_flags
from beam_jobs.runners.cluster.expectations import expectation_flags, unmet_expectation
from beam_jobs.runners.cluster.portable import PortableRunner
from beam_jobs.runners.cluster.remote import RemoteRunner
from shardwright import kernel
from shardwright.errors import ShardwrightError


def failure(*flags):
    with pytest.raises(ShardwrightError) as error:
        choose_runner(flags, workers=None).run(lambda pipeline: pytest.fail("the job was built"))
    return str(error.value)


def write_java(home, version):
    (home / "bin").mkdir(parents=True, exist_ok=True)
    (home / "bin/java").write_text(f"#!/bin/sh\necho 'openjdk version \"{version}\"' >&2\n")
    (home / "bin/java").chmod(0o755)


@pytest.fixture(autouse=True)
def java_home(tmp_path, monkeypatch):
    write_java(tmp_path / "java", "17.0.2")
    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "java"))
    monkeypatch.setenv("SHARDWRIGHT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "java"


@pytest.fixture(autouse=True)
def beam_for_clusters(monkeypatch):
    monkeypatch.setattr("beam_jobs.cluster.programs.version", lambda name: f"{BEAM_LINE}.0")


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def master():
    """A web server that answers every request with its `overview`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(server.overview).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.overview = {"flink-version": "1.20.1", "slots-total": 12, "taskmanagers": 3}
        server.flags = ["--runner=FlinkRunner", f"--flink_master=127.0.0.1:{server.server_port}"]
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_another_beam(master, monkeypatch, capsys):
    monkeypatch.setattr("beam_jobs.cluster.programs.version", lambda name: "2.99.0")
    message = failure(*master.flags)
    assert "this is 2.99.0" in message and "\n" not in message
    assert message.endswith(f'pip install "apache-beam~={BEAM_LINE}.0"')
    assert main(["cluster", "start", "spark", "--port=0"]) == 1
    assert message in capsys.readouterr().err


def test_no_java(master, java_home, capsys):
    (java_home / "bin/java").unlink()
    assert "need Java" in failure(*master.flags)
    assert main(["cluster", "start", "spark", "--port=0"]) == 1
    assert "need Java" in capsys.readouterr().err


@pytest.mark.parametrize(("version", "major"), [("1.8.0_402", 8), ("25", 25)])
def test_a_java_that_does_not_fit(master, java_home, version, major):
    write_java(java_home, version)
    assert f"is Java {major}," in failure(*master.flags)


def test_no_master(closed_port):
    address = f"127.0.0.1:{closed_port}"
    assert "no Flink master answers" in failure("--runner=FlinkRunner", f"--flink_master={address}")
    assert "no Spark master answers" in failure(
        "--runner=SparkRunner", f"--spark_master_url=spark://{address}"
    )
    for mistake in (address, f"localhost:{closed_port}"):
        assert "takes spark://HOST:PORT" in failure("--runner=SparkRunner", f"--spark_master_url={mistake}")
    assert "needs --job_endpoint" in failure("--runner=PortableRunner")


def test_no_job_server(closed_port):
    runner = choose_runner(
        ["--runner=PortableRunner", f"--job_endpoint=127.0.0.1:{closed_port}"], workers=None
    )
    with pytest.raises(ShardwrightError, match="no job server answers at"):
        runner.run(lambda pipeline: None)


def test_yarn_without_hadoops_settings(monkeypatch):
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)
    monkeypatch.delenv("YARN_CONF_DIR", raising=False)
    assert "needs HADOOP_CONF_DIR" in failure("--runner=SparkRunner", "--spark_master_url=yarn")


@pytest.mark.parametrize("size", ["512MiB", "4", "much"])
def test_too_little_memory(size, capsys):
    with pytest.raises(SystemExit):
        main(["cluster", "start", "flink", f"--memory={size}"])
    assert "no size of at least 1GiB" in capsys.readouterr().err


def test_a_server_that_is_not_flink(master):
    master.overview = ["something else"]
    assert "no Flink master answers" in failure(*master.flags)


def test_flink_versions_that_do_not_match(master):
    assert "--flink_version is for Flink 2.0" in failure(*master.flags, "--flink_version=2.0")
    jar = "--flink_job_server_jar=beam-runners-flink-1.19-job-server-2.77.0.jar"
    assert "--flink_job_server_jar is for Flink 1.19" in failure(*master.flags, jar)
    master.overview["flink-version"] = "1.12.7"
    assert "runs Flink 1.12.7, and Beam" in failure(*master.flags)


def test_a_spark_that_does_not_match(tmp_path, monkeypatch):
    (tmp_path / "jars").mkdir()
    (tmp_path / "jars/spark-core_2.13-4.0.1.jar").touch()
    monkeypatch.setenv("SPARK_HOME", str(tmp_path))
    assert "is Spark 4.0.1 for Scala 2.13" in failure("--runner=SparkRunner")


def test_no_maven(master, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "Maven (mvn) is needed" in failure(*master.flags)


def test_flink_is_filled_by_default(master):
    assert choose_runner(master.flags, workers=None).parallelism == 12


def test_expectations_survive_beams_flag_parser(tmp_path):
    path = tmp_path / "a,b=c d"
    experiments = parse_flags(expectation_flags([str(path)]))["experiments"]
    assert f"cannot see {path}" in unmet_expectation(experiments)
    path.touch()
    assert unmet_expectation(experiments) is None


def test_a_port_that_is_taken(master, capsys):
    assert main(["cluster", "start", "flink", f"--port={master.server_port}"]) == 1
    assert f"port {master.server_port} cannot be used" in capsys.readouterr().err


def test_a_missing_kernel_is_named_once_and_is_no_warning(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(kernel, "native", None)
    runner = choose_runner([], workers=1)
    with caplog.at_level(logging.INFO, "shardwright"):
        for _ in range(2):
            runner.run(lambda pipeline: None)
    (record,) = caplog.records
    assert record.levelno == logging.INFO and "this machine lacks the native kernel" in record.message


@pytest.mark.parametrize("has_kernel", [True, False])
def test_a_worker_without_the_kernel_works_and_the_launcher_says_so(
    tmp_path, monkeypatch, caplog, has_kernel
):
    def be_the_worker(runner, build, flags):
        with monkeypatch.context() as worker:
            worker.setattr(kernel, "native", kernel.native if has_kernel else None)
            assert unmet_expectation(parse_flags(flags)["experiments"]) is None

    (tmp_path / "probe").touch()
    monkeypatch.setattr(RemoteRunner, "_submit", be_the_worker)
    with caplog.at_level(logging.INFO, "shardwright"):
        RemoteRunner([], {}, None).run(lambda pipeline: None, shared_paths=[str(tmp_path / "probe")])
    assert ("the worker on" in caplog.text and "lacks the native kernel" in caplog.text) != has_kernel


def test_the_users_flink_settings_do_not_displace_ours(master, tmp_path, monkeypatch):
    submitted = []
    monkeypatch.setattr(PortableRunner, "_start_server", lambda *_: io.BytesIO())
    monkeypatch.setattr(PortableRunner, "_submit_through", lambda *given: submitted.extend(given[-1]))
    flags = [*master.flags, "--flink_conf_dir", str(tmp_path), "--max_bundle_size=5"]
    choose_runner(flags, workers=1).run(lambda pipeline: None)
    assert "--max_bundle_size=5" in submitted
    assert not {"--flink_conf_dir", str(tmp_path)} & set(submitted)
