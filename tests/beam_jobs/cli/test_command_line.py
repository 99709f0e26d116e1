import json
import logging
import subprocess
import sys
import time
from importlib.resources import files

import h5py
import jsonschema
import numpy as np
import pytest
import yaml

from beam_jobs.cli.main import main
from shardwright import open_dataset
from tests.helpers import save_h5, save_npz, save_text, values
from transforms.recipe.model import Recipe
from transforms.write import run_task

SCHEMA = json.loads((files("transforms") / "recipe.schema.json").read_text())

WATCHED_RUN = """
import runpy, sys
from beam_jobs.cli import main as cli
sockets = []
watched = ("socket.connect", "socket.getaddrinfo")
sys.addaudithook(lambda event, args: event in watched and sockets.append(args))
def main(argv, real=cli.main):
    code = real(argv)
    print("tensorflow" in sys.modules, sockets)
    return code
cli.main = main
runpy.run_module("beam_jobs.convert", run_name="__main__")
"""


@pytest.fixture
def source(tmp_path):
    return str(save_h5(tmp_path / "a.h5", x=np.ones((10, 3)), y=np.arange(10) % 2))


def test_the_module_runs_quietly_without_tensorflow_or_network(tmp_path, source):
    command = [sys.executable, "-c", WATCHED_RUN, source, "-o", tmp_path / "out", "--label", "y"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.endswith("False []\n") and "open_dataset" in result.stdout
    assert not [
        line
        for line in result.stderr.splitlines()
        if not line.startswith("reading ") and "samples" not in line
    ]
    assert open_dataset(tmp_path / "out").class_counts("train") == {0: 5, 1: 5}


def test_a_dry_run_shows_the_plan_and_writes_nothing(tmp_path, source, capsys):
    assert (
        main(["convert", source, "-o", str(tmp_path / "out"), "--dry-run", "--samples-per-shard", "4"]) == 0
    )
    text = capsys.readouterr().out
    assert (
        "10 samples" in text and "3 shards" in text and "float64" in text and "train-00002.tfrecord" in text
    )
    assert not (tmp_path / "out").exists()


def test_flags_override_the_recipe_and_keep_the_rest(tmp_path, source, capsys):
    text = "version: 1\nsource: {path: a.h5}\nsplits: {fractions: {a: 1}, by: y}\noutput: {num_shards: 9}"
    flags = ["--split", "train=0.5,test=0.5", "--samples-per-shard", "5", "--float32", "--json"]
    assert (
        main(
            [
                "convert",
                "--recipe",
                str(save_text(tmp_path / "r.yaml", text)),
                "-o",
                str(tmp_path / "out"),
                *flags,
            ]
        )
        == 0
    )
    summary = json.loads(capsys.readouterr().out)
    assert (summary["samples"], summary["shards"], summary["features"][0]["dtype"]) == (10, 2, "float32")
    assert all(
        count == 5
        for split in summary["splits"]
        for count in np.unique(values(open_dataset(tmp_path / "out"), "y", split), return_counts=True)[1]
    )


@pytest.mark.parametrize(
    ("flags", "code", "message"),
    [
        (["--lab", "y"], 2, "--lab"),
        (["--split", "train=0.5,test=0.2"], 2, "add up to 0.7"),
        (["--workers", "0"], 2, "--workers"),
        (["--weights", "count"], 2, "label"),
        (["--label", "z"], 1, "x, y"),
    ],
)
def test_mistakes_give_one_error_and_no_output(tmp_path, source, capsys, flags, code, message):
    assert main(["convert", source, "-o", str(tmp_path / "out"), *flags]) == code
    error = capsys.readouterr().err
    assert error.startswith("error: ") and message in error and "Traceback" not in error
    assert not (tmp_path / "out").exists()


def test_a_slow_run_logs_its_progress(tmp_path, caplog, monkeypatch):
    np.savez(tmp_path / "a.npz", x=np.arange(10))

    def slow_encode(*arguments, real=run_task.encode_piece, **options):
        deadline = time.monotonic() + 30
        while arguments[1].first and "5 of 10 samples" not in caplog.text and time.monotonic() < deadline:
            time.sleep(0.02)
        return real(*arguments, **options)

    monkeypatch.setattr("beam_jobs.progress._LOG_SECONDS", 0.02)
    monkeypatch.setattr("transforms.explode.grid._BLOCK_SAMPLES", 5)
    monkeypatch.setattr(run_task, "encode_piece", slow_encode)
    with caplog.at_level(logging.INFO, "shardwright"):
        assert (
            main(
                [
                    "convert",
                    f"{tmp_path}/a.npz",
                    "-o",
                    f"{tmp_path}/out",
                    "--workers=1",
                    "--samples-per-shard=5",
                ]
            )
            == 0
        )
    assert any("5 of 10 samples" in line and "/s" in line and "left" in line for line in caplog.messages)


def awkward_table(folder):
    return save_text(folder / "a.csv", 'no;"a: #b\\";split;007;é x\n1,5;x;train;1;\n2,5;y;test;2;3\n'), [
        "train",
        "test",
    ]


def layout(folder):
    return save_npz(
        folder / "a.npz", x_train=np.ones((3, 2)), y_train=[0, 1, 1], x_test=np.ones((1, 2)), y_test=[0]
    ), ["train", "test"]


def unlike_files(folder):
    save_h5(folder / "a.h5", x=np.ones((3, 2), "f4"), only_here=np.ones(3), meta=[1.0])
    save_h5(folder / "b.h5", x=np.ones((2, 5), "f8"))
    return folder, ["train"]


@pytest.mark.parametrize("make", [awkward_table, layout, unlike_files])
def test_init_prints_a_recipe_that_runs_and_fits_the_schema(tmp_path, capsys, make):
    inputs, splits = make(tmp_path / "in")
    assert main(["init", str(inputs)]) == 0
    recipe = save_text(tmp_path / "elsewhere/recipe.yaml", capsys.readouterr().out)
    jsonschema.validate(yaml.safe_load(recipe.read_text()), SCHEMA)
    assert main(["convert", "--recipe", str(recipe), "-o", str(tmp_path / "out")]) == 0
    assert list(open_dataset(tmp_path / "out").splits) == splits


def test_init_proposes_tiles_where_a_row_is_too_large(tmp_path, capsys):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("x", (1, 1024, 1024, 520), "f4", chunks=(1, 64, 64, 64))
    assert main(["init", str(tmp_path / "a.h5")]) == 0
    assert yaml.safe_load(capsys.readouterr().out)["explode"]["tiles"] == [1, 128, 128, 128]


def test_the_json_schema_is_current_and_catches_a_typo():
    """To renew it, run `python -m docs.generate`."""
    assert Recipe.model_json_schema() == SCHEMA
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"version": 1, "output": {"shard_sise": 1}}, SCHEMA)
