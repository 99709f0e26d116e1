"""format_3/ has a dropped source, deleted samples, an added feature and expired versions.

It is never written again: every later release must open it.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from beam_jobs.cli.main import main
from beam_jobs.convert import convert
from shardwright import open_dataset
from tests.without_beam import without_beam


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_3"), tmp_path / "copy")


def assert_holds(folder, files, without=()):
    rows = pd.concat([pd.read_csv(folder / f"sources/{n}.csv").assign(file=f"{n}.csv") for n in files])
    rows, dataset = rows[~rows.id.isin(without)], open_dataset(folder / "dataset")
    samples = dataset.random_access("train")
    found = [
        (s["id"], s["kind"], Path((o := samples.origin(n)).path).name, o[1]) for n, s in enumerate(samples)
    ]
    assert found == list(zip(rows.id, rows.kind, rows.file, rows.index, strict=True))
    assert dataset.class_counts("train") == rows.kind.value_counts().to_dict()
    energy = dataset.statistics("train")["energy"]
    assert (energy.mean, energy.missing) == (rows.energy.mean(), rows.energy.isna().sum())
    assert main(["verify", str(folder / "dataset")]) == 0


def test_it_opens_whole_and_deleted_samples_stay_out(folder):
    assert_holds(folder, [3, 4, 5], without=[31])
    (folder / "sources/6.csv").write_text("id,kind\n60,pion\n")
    for rebuild in (False, True):
        with without_beam():
            convert(None, folder / "dataset", recipe=folder / "recipe.yaml", rebuild=rebuild)
        assert_holds(folder, [3, 4, 5, 6], without=[31])


def test_its_last_delete_can_be_undone(folder):
    assert main(["rollback", str(folder / "dataset"), "--to", "5"]) == 0
    assert_holds(folder, [3, 4, 5])
