"""Setup errors that only a real cluster can show. Each ends in a plain message, and no work."""

import fcntl
import os
from contextlib import ExitStack
from functools import partial

import apache_beam as beam
import grpc
import pytest
from apache_beam.portability.api import beam_job_api_pb2, beam_job_api_pb2_grpc

from beam_jobs.cli.main import main
from beam_jobs.cluster.programs import find_java
from beam_jobs.runners import choose_runner
from beam_jobs.runners.choice import JAVA_FLAGS, parse_flags
from beam_jobs.runners.cluster import expectations
from shardwright.errors import ShardwrightError
from tests.cluster.support import convert, tile_job

pytestmark = pytest.mark.cluster
only_flink = pytest.mark.parametrize("cluster", ["flink"], indirect=True)


def touch(witness, pipeline):
    pipeline | beam.Impulse() | beam.Map(lambda _: witness.touch())


def failure_of_a_job(flags, witness, shared_paths=()):
    with pytest.raises(ShardwrightError) as failure:
        choose_runner(flags, workers=None).run(partial(touch, witness), shared_paths=shared_paths)
    assert not witness.exists()
    return str(failure.value)


@only_flink
def test_a_path_that_workers_cannot_see(cluster, tmp_path):
    # It is there for this process alone, as a file on the launcher's own disk would be.
    with open(__file__) as file, open(fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 900)) as only_here:
        path = f"/dev/fd/{only_here.fileno()}"
        assert os.path.exists(path)
        message = failure_of_a_job(cluster.flags, tmp_path / "ran", [path])
    assert f"cannot see {path}" in message
    assert "\n" not in message


def test_the_package_is_missing_on_the_workers(cluster, tmp_path):
    elsewhere = ["--environment_type=PROCESS", f"--environment_options=process_command={tmp_path}/worker"]
    message = convert(tile_job(tmp_path), "-o", tmp_path / "out", *cluster.flags, *elsewhere, code=1)
    assert f"Shardwright is missing on the workers: they cannot run {tmp_path}/worker." in message


@only_flink
def test_workers_with_another_python(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(expectations, "_versions", lambda: {"Python": "3.99"})
    message = failure_of_a_job(cluster.flags, tmp_path / "ran")
    assert message.startswith("versions do not match")
    assert "the launcher has 3.99" in message


@only_flink
def test_a_second_cluster_is_refused(cluster, capsys):
    assert main(["cluster", "start", "flink", f"--dir={cluster.folder}"]) == 1
    assert "running already" in capsys.readouterr().err


def test_a_running_job_server_takes_a_job_and_every_flag_that_it_knows(cluster, tmp_path):
    runner = choose_runner(cluster.flags, workers=None)
    runner._prepare(ExitStack())
    server = runner._start_server(find_java())
    try:
        server.wait_until_ready()
        with grpc.insecure_channel(server.endpoint) as channel:
            describe = beam_job_api_pb2_grpc.JobServiceStub(channel).DescribePipelineOptions
            options = describe(beam_job_api_pb2.DescribePipelineOptionsRequest()).options
        master = [flag for flag in cluster.flags if flag.startswith("--flink_master")]
        flags = ["--runner=PortableRunner", f"--job_endpoint={server.endpoint}", *master]
        choose_runner(flags, workers=2).run(partial(touch, tmp_path / "ran"))
    finally:
        server.close()

    assert (tmp_path / "ran").exists()
    ours = JAVA_FLAGS[cluster.engine]
    assert set(ours) <= {f"--{option.name}" for option in options}
    group = f".{cluster.engine.title()}PipelineOptions"
    theirs = [option.name for option in options if option.group.endswith(group)]
    assert len(theirs) > 5
    assert set(parse_flags([f"--{name}=1" for name in theirs], ours)) == set(theirs)
