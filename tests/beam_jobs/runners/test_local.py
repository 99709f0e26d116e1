"""DirectRunner, on threads and on processes."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import apache_beam as beam
import psutil
import pytest

from beam_jobs.runners import choose_runner
from beam_jobs.runners.failures import mark
from beam_jobs.runners.local import own_process, pools
from shardwright.errors import ShardwrightError
from tests.cluster.support import family, is_alive, listening, wait_for

ENDLESS_JOB = """
import pathlib, signal, sys, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background shell has it ignored.
from beam_jobs.runners import choose_runner
from beam_jobs.runners.local import own_process
from beam_jobs.runners.noise import quiet_beam

def work(number, folder):
    pathlib.Path(folder, f"started-{number}").touch()
    while True:
        time.sleep(0.01)

def build(pipeline):
    import apache_beam as beam
    pipeline | beam.Create([0, 1]) | beam.Map(work, sys.argv[1])

try:
    if sys.argv[2] == "forked":
        own_process.claim()
    with quiet_beam(), choose_runner(sys.argv[3:], workers=2).with_forked_workers(2) as runner:
        runner.run(build)
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.fixture(autouse=True)
def logs_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def run_on_two(work, **how):
    """Calls `work(number, total)` for 0 to 3, with their total as a side input."""

    def build(pipeline):
        numbers = pipeline | beam.Create(range(4), reshuffle=False) | beam.Reshuffle()
        numbers | beam.Map(work, beam.pvalue.AsSingleton(numbers | beam.CombineGlobally(sum)))

    choose_runner([], workers=2).run(build, **how)


@pytest.mark.parametrize("gil_bound", [False, True])
def test_work_is_dealt_evenly_and_runs_at_once(gil_bound, tmp_path):
    folder = tmp_path / "done"
    folder.mkdir()

    def work(number, total):
        (folder / f"{number} {total} {os.getpid()} {threading.get_ident()}").touch()
        deadline = time.monotonic() + 60
        while len(os.listdir(folder)) < 2 and time.monotonic() < deadline:
            time.sleep(0.01)

    run_on_two(work, gil_bound=gil_bound)
    done = sorted(tuple(map(int, name.split())) for name in os.listdir(folder))
    assert [row[:2] for row in done] == [(number, 6) for number in range(4)]
    workers = [row[2:] for row in done]
    assert [workers.count(worker) for worker in workers] == [2, 2, 2, 2]
    assert (os.getpid() in {pid for pid, _ in workers}) != gil_bound


@pytest.mark.parametrize("gil_bound", [False, True])
def test_a_failure_stops_the_other_workers(gil_bound, tmp_path):
    ticks, message = tmp_path / "ticks", mark("a.csv: line 3 is bad.\nFix it.")

    def work(number, total):
        while number == 0:
            with open(ticks, "a") as file:
                file.write(".")
            time.sleep(0.01)
        while not ticks.exists():
            time.sleep(0.01)
        raise RuntimeError(message)

    with pytest.raises(ShardwrightError) as failure:
        run_on_two(work, gil_bound=gil_bound)
    assert str(failure.value) == "a.csv: line 3 is bad.\nFix it."
    at_the_end = ticks.read_text()
    time.sleep(0.1)
    assert ticks.read_text() == at_the_end


def test_an_unexpected_failure_is_short():
    with pytest.raises(
        ShardwrightError, match=r"^the job failed: ZeroDivisionError: division by zero\n"
    ) as error:
        run_on_two(lambda number, total: total / 0)
    assert isinstance(error.value.__cause__, ZeroDivisionError)


def test_ctrl_c_inside_a_lone_worker_stays_ctrl_c(tmp_path):
    def interrupt(_):
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(30)

    def build(pipeline):
        pipeline | beam.Impulse() | beam.Map(interrupt)

    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            choose_runner([], workers=1).run(build)
    finally:
        signal.signal(signal.SIGINT, handler)
    assert not list(tmp_path.glob("*.log"))


def test_a_dead_worker_is_named():
    with pytest.raises(ShardwrightError, match=r"worker process died \(signal 9.*too little memory"):
        run_on_two(lambda number, total: os.kill(os.getpid(), signal.SIGKILL), gil_bound=True)


@pytest.mark.parametrize(
    ("mode", "start", "stop"),
    [
        ("in_memory", "anew", signal.SIGINT),
        ("multi_processing", "anew", signal.SIGKILL),
        ("multi_processing", "forked", signal.SIGKILL),
    ],
)
def test_nothing_listens_is_printed_or_outlives_the_launcher(mode, start, stop, tmp_path):
    (tmp_path / "my env").symlink_to(sys.prefix)
    python = tmp_path / "my env" / Path(sys.executable).relative_to(sys.prefix)
    command = [
        python,
        "-c",
        ENDLESS_JOB,
        tmp_path,
        start,
        "--runner=DirectRunner",
        f"--direct_running_mode={mode}",
    ]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as launcher:
        try:
            wait_for(lambda: len(list(tmp_path.glob("started-*"))) == 2, launcher)
            processes = family(psutil.Process(launcher.pid))
            assert len(processes) == (1 if mode == "in_memory" else 3)
            assert sum(ENDLESS_JOB in each.cmdline() for each in processes) == (3 if start == "forked" else 1)
            assert not listening(processes)
            launcher.send_signal(stop)
            assert launcher.wait(30) in (130, -signal.SIGKILL)
        finally:
            launcher.kill()
        wait_for(lambda: not any(map(is_alive, processes)), seconds=30)
        assert launcher.stderr.read() == ""


def test_idle_workers_get_no_bundles(monkeypatch):
    bundles, run = [], pools.Threads.run
    monkeypatch.setattr(
        pools.Threads, "run", lambda pool, bundle: bundles.append(bundle) or run(pool, bundle)
    )

    def count(workers):
        bundles.clear()
        choose_runner([], workers=workers).run(
            lambda pipeline: pipeline | beam.Create([1, 2]) | beam.Map(abs)
        )
        return len(bundles)

    assert count(64) == count(2) > count(1)


def test_no_more_processes_start_than_the_job_can_keep_busy(monkeypatch):
    started = []
    monkeypatch.setattr(
        "beam_jobs.runners.local.runner.Processes", lambda count, _: started.append(count) or pools.Threads()
    )
    for most in (1, 3, 100):
        runner = choose_runner([], workers=64)
        runner.run(lambda pipeline: pipeline | beam.Impulse(), gil_bound=True, most_workers=most)
    assert started == [1, 3, 64]


@pytest.mark.skipif(sys.platform != "linux", reason="workers are forked only on Linux")
def test_no_worker_is_forked_once_the_hdfs_client_is_loaded(monkeypatch):
    monkeypatch.setattr(own_process, "_is_ours", True)
    monkeypatch.setattr(threading, "active_count", lambda: 1)
    monkeypatch.delitem(sys.modules, "hdfs_native", raising=False)
    assert own_process.can_fork()
    monkeypatch.setitem(sys.modules, "hdfs_native", None)
    assert not own_process.can_fork()
