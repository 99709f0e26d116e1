import threading

import numpy as np
import pytest

from beam_jobs.convert import convert
from shardwright import ShardwrightError, open_dataset
from tests.helpers import save_text, values

LOADER = """
import numpy as np
from neighbour_of_loader import SCALE

def load(path, offset):
    for line in open(path):
        yield {"x": np.float32([int(line) * SCALE + offset])}
    return {"files read": 1}
"""


@pytest.fixture
def source(tmp_path):
    return save_text(tmp_path / "a.txt", "1\n2\n")


def test_a_loader_beside_the_recipe_reaches_worker_processes(tmp_path, source):
    save_text(tmp_path / "my_loader.py", LOADER)
    save_text(tmp_path / "neighbour_of_loader.py", "SCALE = 10")
    text = "version: 1\nsource: {path: '*.txt', loader: 'my_loader:load', loader_options: {offset: 5}}"
    flags = ["--direct_running_mode=multi_processing"]
    summary = convert(
        None, tmp_path / "out", recipe=save_text(tmp_path / "r.yaml", text), workers=2, beam_args=flags
    )
    assert values(open_dataset(tmp_path / "out"), "x") == [[15], [25]]
    assert summary.counters == {"files read": 1}


def test_each_recipe_gets_its_own_neighbours(tmp_path, source):
    text = "version: 1\nsource: {loader: 'my_loader:load', loader_options: {offset: 0}}"
    for number, scale in enumerate((2, 3, 2)):
        folder = tmp_path / f"times{scale}"
        folder.mkdir(exist_ok=True)
        save_text(folder / "my_loader.py", LOADER)
        save_text(folder / "neighbour_of_loader.py", f"SCALE = {scale}")
        convert(source, tmp_path / f"out{number}", recipe=save_text(folder / "r.yaml", text))
        assert values(open_dataset(tmp_path / f"out{number}"), "x") == [[scale], [2 * scale]]


def test_a_loader_that_cannot_be_pickled_keeps_the_job_on_threads(source, run, monkeypatch):
    monkeypatch.setattr("beam_jobs.pipeline._FILES_WORTH_PROCESSES", 0)
    lock = threading.Lock()

    def load(path):
        with lock:
            return [{"x": 7}]

    assert values(run(source, workers=2, source={"loader": load}), "x") == [7]


def test_a_loader_runs_once_and_may_reuse_its_buffer(source, run, small_blocks):
    calls = []

    def load(path):
        calls.append(path)
        sample = {"x": np.zeros(2, "i2")}
        for number in range(20):
            sample["x"][:] = number
            yield sample

    dataset = run(source, source={"loader": load}, output={"samples_per_shard": 2})
    assert values(dataset, "x") == [[n, n] for n in range(20)]
    assert calls == [str(source)]


def test_types_and_shapes_may_come_out_only_late_in_a_stream(source, run, small_blocks):
    samples = [{"n": n, "hits": []} for n in range(7)]
    samples += [{"n": 0.5, "hits": np.ones((n, 2), "f4"), "note": "é"} for n in (2, 2, 2, 2, 3)]
    dataset = run(source, source={"loader": lambda path: iter(samples)})
    assert values(dataset, "n") == [sample["n"] for sample in samples]
    assert values(dataset, "hits") == [np.asarray(sample["hits"]).tolist() for sample in samples]
    assert [sample.get("note") for sample in dataset.samples("train")] == [None] * 7 + ["é"] * 5


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([{"x": np.float32(1)}] * 3 + [{"x": np.float64(1)}], "float32.*float64"),
        ([{"x": 2**53 + 1}] * 3 + [{"x": 0.5}], "exactly"),
        ([{"x": 1, "thing": object()}], "'thing'"),
        ([(1, 2)], "yielded tuple"),
    ],
)
def test_what_a_loader_yields_is_never_changed_or_dropped_quietly(
    source, run, small_blocks, samples, message
):
    with pytest.raises(ShardwrightError, match=rf"a\.txt: .*{message}"):
        run(source, source={"loader": lambda path: iter(samples)})


def test_a_loaders_exception_names_the_file_and_the_line(source, run):
    def load(path):
        yield {"x": 1}
        raise KeyError("energy")

    with pytest.raises(
        ShardwrightError, match=r"a\.txt: sample 1: .*KeyError: 'energy'.*test_user_code.py, line"
    ):
        run(source, source={"loader": load})


def test_a_loaders_volume_can_be_tiled(source, run):
    dataset = run(
        source, source={"loader": lambda path: [{"v": np.arange(4).reshape(2, 2)}]}, explode={"tiles": [1, 2]}
    )
    assert values(dataset, "v") == [[[0, 1]], [[2, 3]]]


def test_handlers_make_features_of_a_row(tmp_path, run):
    handlers = {"a": lambda row: {"sum": row["a"] + row["b"], "a": row["a"]}, "b": {"delegate_to": "a"}}
    dataset = run(save_text(tmp_path / "a.csv", "a,b,c\n1,2,x\n3,4,y\n"), source={"handlers": handlers})
    assert list(dataset.samples("train")) == [{"sum": 3, "a": 1}, {"sum": 7, "a": 3}]


def test_a_loaders_secrets_stay_out_of_the_manifest(tmp_path, source, run):
    options = {"scale": 7, "api_token": "hunter2", "db": {"url": "postgres://me:hunter2@db/x"}}
    run(source, source={"loader": lambda path, **_: [{"x": 1}], "loader_options": options})
    manifest = (tmp_path / "out0/_shardwright/manifest-000001.json").read_text()
    assert '"scale":"sha256:' in manifest and "hunter2" not in manifest
