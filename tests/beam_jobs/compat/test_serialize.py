import numpy as np
import pytest

from beam_jobs.convert import convert
from tests.beam_jobs.compat.judge import RECIPES, column, names, records, shards

SERIALIZE = "compat serialize --record-dir out --samples-per-record 5"


@pytest.fixture
def table(tmp_path):
    rows = "".join(f"r{n},{2**63 - 1 - n},{n}\n" for n in range(10))
    (tmp_path / "t.csv").write_text(f"id,big,n\n{rows}")


@pytest.mark.parametrize(
    ("kind", "source", "sizes", "compression"),
    [
        ("csv", "meta.csv", "test=4,eval=4,train=15", ""),
        ("npz", "data.npz", "train=23,eval=0,test=7", "GZIP"),
    ],
)
def test_command_and_recipe_give_the_originals_records(cli, reference, kind, source, sizes, compression):
    source, original = f"serialize/in/{source}", shards(reference / f"serialize/out-{kind}", compression)
    out = cli(SERIALIZE, source, "--split-to-size", sizes, "--compression", compression or "NONE").out
    assert shards(reference / "out", compression) == original
    assert names(reference / "out") == list(original)
    assert f"train_0.tfrecord, has {(reference / 'out/train_0.tfrecord').stat().st_size} bytes" in out
    cli("convert -o by_recipe --recipe", RECIPES / f"serialize_{kind}.yaml", source)
    assert shards(reference / "by_recipe", compression) == original


def test_a_named_index_is_left_out_and_big_integers_stay_exact(cli, table, tmp_path):
    out = cli(SERIALIZE, "t.csv", "--split-to-size", "train=0.6,eval=0,test=0.2", "--compression", "ZLIB").out
    rows = [{"big": ("int64_list", [2**63 - 1 - n]), "n": ("int64_list", [n])} for n in range(10)]
    assert shards(tmp_path / "out", "ZLIB") == {
        "train_0.tfrecord": rows[:5],
        "train_1.tfrecord": rows[5:6],
        "test_0.tfrecord": rows[6:8],
    }
    assert "left over after the splits: 2" in out


def test_a_rerun_leaves_no_stale_shard_and_a_failed_one_changes_nothing(cli, table, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    for name in ("train-07.rec", "train-notes.rec"):
        (out / name).write_text("of the original")
    command = f"{SERIALIZE} t.csv --record-pattern {{split}}-{{idx:02d}}.rec --split-to-size"
    cli(command, "train=7,test=3")
    assert names(out) == ["test-00.rec", "train-00.rec", "train-01.rec", "train-notes.rec"]
    assert "ask for 11 samples, and the sources have 10" in cli(command, "train=7,test=4", code=1).err
    assert column(records(out / "test-00.rec"), "n") == [7, 8, 9]
    cli(command, "train=2")
    assert names(out) == ["train-00.rec", "train-notes.rec"]


def test_arrays_under_other_keys(cli, tmp_path):
    x, y = np.arange(24.0).reshape(6, 2, 2) / 7, np.arange(6) / 7
    np.savez(tmp_path / "d.npz", train_in=x, train_out=y, test_in=x[:2], test_out=y[:2])
    command = f"{SERIALIZE} d.npz --xy-to-key x={{split}}_in,y={{split}}_out --split-to-size"
    assert "it has 6" in cli(command, "train=7", code=1).err
    assert "eval_in" in cli(command, "train=3,eval=1", code=1).err
    assert "counts" in cli(command, "train=0.5", code=2).err
    assert not shards(tmp_path / "out")
    assert "left over after the splits: 5" in cli(command, "train=3,eval=0,test=0").out
    assert shards(tmp_path / "out") == {
        "train_0.tfrecord": [
            {"X": ("bytes_list", [x[n].tobytes()]), "y": ("float_list", [np.float32(y[n])])} for n in range(3)
        ]
    }


def test_handlers_in_a_recipe(cli, reference):
    cli("convert serialize/in/meta.csv -o out --recipe", RECIPES / "serialize_handlers.yaml")
    assert shards(reference / "out") == {
        name: [
            {
                "folder": ("bytes_list", [b"img"]),
                "name": ("bytes_list", [row["path"][1][0].removeprefix(b"img/")]),
                "label": row["label"],
                "is_confident": ("int64_list", [row["score"][1][0] > 0.5]),
            }
            for row in rows
        ]
        for name, rows in shards(reference / "serialize/out-csv").items()
    }


def test_handlers_in_python(table, tmp_path):
    for n in range(10):
        (tmp_path / f"r{n}").write_bytes(bytes([255, n]))

    def load(row):
        return {"image": (tmp_path / row["id"]).read_bytes(), "twice": 2 * row["n"]}

    def number(row):
        raise AssertionError("a handler that delegates is not called")

    number.delegate_to = "id"
    recipe = {"version": 1, "source": {"handlers": {"id": load, "n": number}}}
    convert(tmp_path / "t.csv", tmp_path / "out", recipe=recipe)
    assert records(tmp_path / "out/train-00000.tfrecord") == [
        {"image": ("bytes_list", [bytes([255, n])]), "twice": ("int64_list", [2 * n])} for n in range(10)
    ]


def test_leave_out_by_name_and_position(cli, table, tmp_path):
    def run(*unwanted, code):
        (tmp_path / "r.yaml").write_text(f"{{version: 1, leave_out: {list(unwanted)}}}")
        return cli("convert t.csv -o out --recipe r.yaml", code=code).err

    assert "Did you mean" in run("bigg", code=1)
    assert "the last is 2" in run(3, code=1)
    assert "left out" not in run("big", 0, code=0)
    assert records(tmp_path / "out/train-00000.tfrecord") == [{"n": ("int64_list", [n])} for n in range(10)]


@pytest.mark.parametrize(
    ("flags", "code", "text"),
    [
        ("t.csv --split-to-size train=0", 2, "no sample"),
        ("t.csv --split-to-size train=3,test=0.2", 2, "all counts"),
        ("t.csv --split-to-size train=3 --record-pattern {split}.rec", 2, "{idx}"),
        ("t.csv --split-to-size train=3 --record-pattern ../{idx}.rec", 2, "below the output"),
        ("t.csv --split-to-size train=3 --xy-to-key x=a", 2, "x=x_{split}"),
        ("none.csv --split-to-size train=3", 1, "none.csv"),
    ],
)
def test_bad_usage(cli, table, tmp_path, flags, code, text):
    assert text in cli(f"{SERIALIZE} {flags}", code=code).err
    assert not (tmp_path / "out").exists()
