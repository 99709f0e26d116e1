"""Users' code has a process to itself for each file: one thread, its own random numbers, its own modules."""

import builtins
import os
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import netCDF4
import numpy as np
import pytest

from beam_jobs.convert import convert
from shardwright import ShardwrightError, open_dataset
from tests.helpers import save_text, values
from tests.without_beam import without_beam
from transforms.user_code import shadowing
from transforms.user_code.functions import UserFunction

THREADS = ["--direct_running_mode=multi_threading"]


@pytest.fixture
def files(tmp_path):
    return [save_text(tmp_path / f"{number}.csv", f"n\n{number}\n") for number in range(3)]


def converted(inputs, output, source, **options):
    convert(inputs, output, recipe={"version": 1, "source": source}, **options)
    return open_dataset(output)


def test_netcdf4_reads_every_sample_where_the_job_has_threads(tmp_path):
    for number in range(3):
        with netCDF4.Dataset(tmp_path / f"{number}.nc", "w") as file:
            file.createDimension("time", 200)
            file.createVariable("t", "i4", ["time"], zlib=True)[:] = np.arange(200) + 200 * number

    def load(path):
        with netCDF4.Dataset(path) as file:
            yield from ({"t": int(file["t"][row])} for row in range(200))

    dataset = converted(tmp_path / "*.nc", tmp_path / "out", {"loader": load}, workers=3, beam_args=THREADS)
    assert values(dataset, "t") == list(range(600))


def test_a_connection_made_by_the_caller_works_with_many_workers(tmp_path, files):
    database = sqlite3.connect(":memory:")  # It cannot be pickled, and refuses every other thread.
    handlers = {"n": lambda row: database.execute("select 2 * ?", [int(row["n"])]).fetchone()[0]}
    assert values(converted(files, tmp_path / "out", {"handlers": handlers}, workers=3), "n") == [0, 2, 4]


def test_overlapping_calls_share_one_thread_and_finish_each_file_first(tmp_path, files):
    steps, lock = [], threading.Lock()

    def load(path):
        for _ in range(2):
            with lock:
                steps.append((threading.get_ident(), path))
            time.sleep(0.01)
            yield {"x": 1}

    with ThreadPoolExecutor() as threads:
        jobs = [threads.submit(converted, files, tmp_path / n, {"loader": load}, workers=3) for n in "ab"]
        assert [values(job.result(), "x") for job in jobs] == [[1] * 6] * 2
    assert len({thread for thread, _ in steps}) == 1
    assert steps[::2] == steps[1::2]


@pytest.mark.parametrize("seeds_itself", [True, False])
def test_random_crops_do_not_depend_on_the_workers(tmp_path, files, seeds_itself):
    def load(path):
        if seeds_itself:
            np.random.seed(0)
        for _ in range(3):
            time.sleep(0.002)
            yield {"x": np.random.randint(1 << 30)}

    np.random.seed(1)
    with without_beam():
        alone = values(converted(files, tmp_path / "one", {"loader": load}, workers=1), "x")
    np.random.seed(1)
    beam_args = THREADS if seeds_itself else ["--direct_running_mode=multi_processing"]
    dataset = converted(files, tmp_path / "two", {"loader": load}, workers=2, beam_args=beam_args)
    assert values(dataset, "x") == alone
    assert len(set(alone)) == (3 if seeds_itself else 9)
    assert not seeds_itself or alone[:3] == np.random.RandomState(0).randint(1 << 30, size=3).tolist()


def test_a_crash_in_a_worker_names_the_file(tmp_path, files):
    handlers = {"n": lambda row: os.kill(os.getpid(), signal.SIGABRT) if row["n"] == 1 else 0}
    beam_args = ["--direct_running_mode=multi_processing"]
    with pytest.raises(ShardwrightError, match=r"died \(signal 6.* was reading .*/1\.csv\. "):
        converted(files, tmp_path / "out", {"handlers": handlers}, workers=1, beam_args=beam_args)


def test_a_crash_in_the_launcher_names_the_file():
    script = (
        "import os; from transforms.core.crashes import named_if_it_crashes as named\n"
        "with named('reading a'): pass\n"
        "with named('reading $b %s'): os._exit(3)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (3, "error: the process died while reading $b %s.\n")


def wrapped_reset():
    error = RuntimeError("the client gave up")
    error.__cause__ = ConnectionResetError()
    return error


@pytest.mark.parametrize("kind", ["loader", "handlers"])
@pytest.mark.parametrize(
    ("error", "tried_again"),
    [
        (ConnectionResetError(), True),
        (FileNotFoundError(2, "No such file", "mask.npy"), True),
        (wrapped_reset(), True),
        (OSError(-51, "NetCDF: Unknown file format"), False),
        (SystemExit(1), False),
    ],
)
def test_a_passing_error_is_tried_in_every_run(tmp_path, files, kind, error, tried_again):
    outage = save_text(tmp_path / "outage", "")

    def handle(row):
        if row["n"] == 1 and outage.exists():
            raise error
        return {"n": row["n"]}

    source = {kind: {"n": handle} if kind == "handlers" else lambda path: [handle({"n": int(path[-5])})]}
    with without_beam():
        for _ in range(2):
            assert values(converted(files, tmp_path / "out", source, skip_bad=1), "n") == [0, 2]
        outage.unlink()
        dataset = converted(files, tmp_path / "out", source, skip_bad=1)
    assert values(dataset, "n") == ([0, 2, 1] if tried_again else [0, 2])


@pytest.fixture
def own_transforms(tmp_path, monkeypatch):
    monkeypatch.setattr(builtins, "__import__", builtins.__import__)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(shadowing, "_aliases", {})
    return save_text(tmp_path / "transforms.py", "def double(n):\n    return 2 * n\n")


def test_a_loader_gets_the_users_own_transforms(tmp_path, files, own_transforms):
    save_text(tmp_path / "helps_reader.py", "from transforms import double")
    save_text(
        tmp_path / "reader.py",
        "import transforms, helps_reader\n"
        "def load(path):\n"
        "    from transforms import double\n"
        "    yield {'x': transforms.double(helps_reader.double(double(int(path[-5]))))}\n",
    )
    source, beam_args = {"loader": f"{tmp_path}/reader.py:load"}, ["--direct_running_mode=multi_processing"]
    assert values(converted(files, tmp_path / "out", source, workers=1, beam_args=beam_args), "x") == [
        0,
        8,
        16,
    ]


def test_a_call_leaves_import_as_it_found_it(tmp_path, files, own_transforms):
    save_text(
        tmp_path / "reader.py",
        "def load(path):\n    import transforms\n    yield {'x': transforms.double(2)}\n",
    )
    before = builtins.__import__
    with without_beam():
        dataset = converted(files, tmp_path / "out", {"loader": f"{tmp_path}/reader.py:load"})
    assert values(dataset, "x") == [4, 4, 4]
    assert builtins.__import__ is before


@pytest.mark.parametrize("beam_args", [THREADS, ["--direct_running_mode=multi_processing"]])
def test_a_loader_imports_a_neighbour_late_and_the_path_stays_as_it_was(tmp_path, files, beam_args):
    save_text(tmp_path / "late_neighbour.py", "X = 7")
    save_text(tmp_path / "reader.py", "def load(path):\n    from late_neighbour import X\n    yield {'x': X}")
    source, before = {"loader": f"{tmp_path}/reader.py:load"}, list(sys.path)
    assert values(converted(files, tmp_path / "out", source, workers=1, beam_args=beam_args), "x") == [7] * 3
    assert sys.path == before


def test_a_script_gets_its_own_transforms_and_the_job_gets_ours(tmp_path, own_transforms):
    script = save_text(
        tmp_path / "train.py",
        "import transforms as before\n"
        "from beam_jobs.convert import convert\n"
        "import numpy, transforms as after, tests.without_beam\n"
        "numpy.save('a.npy', [1, 2, 3])\n"
        "with tests.without_beam.without_beam():\n"
        "    print(convert('a.npy', 'out').samples, before.double(1), after.double(2))\n",
    )
    environment = {**os.environ, "PYTHONPATH": str(Path(shadowing.__file__).parents[2])}
    assert subprocess.check_output([sys.executable, script], cwd=tmp_path, env=environment) == b"3 2 4\n"


def test_an_edit_is_seen_in_a_loader_that_is_named_like_our_package(own_transforms):
    before = UserFunction(f"{own_transforms}:double")
    save_text(own_transforms, "def double(n):\n    return 3 * n\n")
    assert UserFunction(f"{own_transforms}:double").reads != before.reads
