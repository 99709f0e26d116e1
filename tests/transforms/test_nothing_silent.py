"""What could change or lose values unnoticed is refused, or reported."""

import logging

import h5py
import numpy as np
import pytest
import yaml

from beam_jobs.cli.main import main
from beam_jobs.convert import convert
from shardwright import ShardwrightError
from tests.helpers import save_h5, save_npz, save_text, values

COUNTS = {"t": {"dtype": "int64"}}
HANDLED = {"source": {"handlers": {"x": lambda row: row["x"]}}}


def test_counts_of_different_time_units_are_never_mixed(tmp_path, run):
    seconds, nanos = (save_npz(tmp_path / f"{u}.npz", t=np.array(["2020"], f"M8[{u}]")) for u in ("s", "ns"))
    with pytest.raises(ShardwrightError, match="one unit of time"):
        run([seconds, nanos], features=COUNTS)
    recipe = {"version": 1, "features": COUNTS}
    convert(seconds, tmp_path / "out", recipe=recipe)
    with pytest.raises(ShardwrightError, match="one unit of time"):
        convert([seconds, nanos], tmp_path / "out", recipe=recipe)
    more = save_npz(tmp_path / "more.npz", t=np.array(["2021"], "M8[s]"))
    assert convert([seconds, more], tmp_path / "out", recipe=recipe).action == "appended"


def test_not_a_time_has_no_count(tmp_path, run):
    with pytest.raises(ShardwrightError, match="row 1: 't' holds NaT"):
        run(save_npz(tmp_path / "a.npz", t=np.array(["2020", "NaT"], "M8[s]")), features=COUNTS)


def test_init_writes_only_exact_casts(tmp_path, capsys):
    columns = {"small": ("i2", "f4"), "id": ("i8", "u8"), "big": ("i8", "f4"), "t": ("M8[s]", "M8[ns]")}
    for n in range(2):
        save_npz(tmp_path / f"{n}.npz", **{name: np.zeros(1, types[n]) for name, types in columns.items()})
    assert main(["init", str(tmp_path)]) == 0
    text = capsys.readouterr().out
    assert yaml.safe_load(text)["features"] == {"small": {"dtype": "float32"}}
    assert "# id is left out: it is int64 or uint64" in text


@pytest.fixture(params=["handlers", "load"])
def indirectly(request, tmp_path):
    """The input and recipe that reach a file's array through a handler, or through a column of paths."""
    if request.param == "handlers":
        return lambda path: (path, HANDLED)
    features = {"features": {"x": {"load": "array"}}}
    return lambda path: (save_text(tmp_path / "index.csv", f"x\n{path.name}\n"), features)


def test_an_inner_source_keeps_its_warnings_and_links(tmp_path, run, indirectly, caplog):
    with h5py.File(save_h5(tmp_path / "data.h5", x=np.uint16([1, 2])), "a") as file:
        file["x"].attrs["MATLAB_class"] = np.bytes_("char")
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["x"] = h5py.ExternalLink("data.h5", "x")
    path, recipe = indirectly(tmp_path / "link.h5")
    convert(path, tmp_path / "out", recipe={"version": 1, **recipe})
    assert "MATLAB text" in caplog.text
    save_h5(tmp_path / "data.h5", x=np.int16([7, 8]))
    with pytest.raises(ShardwrightError, match="not an append"):
        convert(path, tmp_path / "out", recipe={"version": 1, **recipe})


def test_an_inner_source_is_verified(tmp_path, run, indirectly):
    damaged = save_npz(tmp_path / "a.npz", x=np.full((2, 10_000), 65, "u1"))
    damaged.write_bytes(damaged.read_bytes().replace(b"AAAA", b"AABA", 1))
    path, recipe = indirectly(damaged)
    with pytest.raises(ShardwrightError, match=r"CRC|damaged|checksum"):
        run(path, **recipe)


def test_text_among_the_numbers_of_other_files_is_refused(tmp_path, run):
    with pytest.raises(ShardwrightError, match=r"b\.csv: line 2: 'x' holds 'oops'"):
        run([save_text(tmp_path / "a.csv", "x\n1.5\n"), save_text(tmp_path / "b.csv", "x\noops\n")])


def test_dropped_edges_are_counted(tmp_path, caplog):
    paths = [save_h5(tmp_path / "a.h5", x=np.ones((9, 8))), save_h5(tmp_path / "b.h5", x=np.ones((3, 8)))]
    recipe = {"version": 1, "explode": {"tiles": [4, 4], "edge": "drop"}}
    assert list(convert(paths, tmp_path / "out", recipe=recipe).counters.values()) == [8 + 24]
    assert "b.h5: it is smaller than a tile" in caplog.text


def test_the_tile_flags_keep_the_rest_of_explode(tmp_path, capsys):
    path = str(save_h5(tmp_path / "a.h5", x=np.ones((8, 8))))
    recipe = str(save_text(tmp_path / "r.yaml", "version: 1\nexplode: {tiles: [4, 4], edge: pad}"))
    command = ["convert", path, "-o", str(tmp_path / "out"), "--dry-run", "--tiles", "6,6"]
    assert main([*command, "--recipe", recipe]) == 0 and "4 samples" in capsys.readouterr().out
    assert main([*command, "--edge", "drop"]) == 0 and "1 sample " in capsys.readouterr().out


def test_one_volume_cannot_fill_two_splits(tmp_path, run, caplog):
    splits = {"fractions": {"train": 0.5, "test": 0.5}}
    run(save_h5(tmp_path / "a.h5", x=np.ones(4)), explode={"tiles": [2]}, splits=splits)
    assert "Tiles go by file" in caplog.text


def test_a_file_without_samples_is_no_fault_of_user_code(tmp_path, run, caplog):
    def load(path):
        return [{"x": 1, "z": None}] if path.endswith("b.csv") else []

    paths = [save_text(tmp_path / "a.csv", "x\n"), save_text(tmp_path / "b.csv", "x\n1\n")]
    assert values(run(paths, **HANDLED), "x") == values(run(paths, source={"loader": load}), "x") == [1]
    assert "'z' is left out: it is None" in caplog.text
    with pytest.raises(ShardwrightError, match="give no samples"):
        run(paths[0], source={"loader": load})


def test_data_inside_the_output_is_counted_as_left_out(tmp_path, caplog):
    save_text(tmp_path / "a.csv", "x\n1\n")
    save_text(tmp_path / "out/b.csv", "x\n2\n")
    with caplog.at_level(logging.INFO, "shardwright"):
        assert convert(tmp_path, tmp_path / "out").samples == 1
    assert "left out 1 file" in caplog.text and "b.csv" in caplog.text


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--split-by", "x"], "--split-by needs --split"),
        (["--weights", "count"], "--weights needs --label"),
        (["--edge", "pad"], "--edge needs --tiles"),
        (["--label", "y", "--weight-feature", "x"], "error: two values of a record"),
    ],
)
def test_bad_usage_exits_with_2_wherever_it_is_found(tmp_path, capsys, flags, message):
    path = save_npz(tmp_path / "a.npz", x=[1], y=[1])
    assert main(["convert", str(path), "-o", str(tmp_path / "out"), *flags]) == 2
    assert message in capsys.readouterr().err
