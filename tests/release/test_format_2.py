"""format_2/ has partners, expressions, label options, folds, lists of sources and a rollback.

It is never written again: every later release must open it.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.utils.class_weight import compute_class_weight

from beam_jobs.cli.main import main
from beam_jobs.convert import convert
from shardwright import open_dataset
from tests.without_beam import without_beam


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_2"), tmp_path / "copy")


def assert_holds(folder, runs):
    """Check the dataset against the sources of these runs, and return each sample's fold by its id."""
    tables = []
    for run in runs:
        (path,) = folder.glob(f"sources/*/events_{run}.csv")
        x = np.load(path.with_name(f"x_{run}.npy"))
        tables.append(pd.read_csv(path).assign(site=path.parent.name, x=list(x))[x.sum(axis=1) > 0])
    rows, dataset = pd.concat(tables).set_index("id"), open_dataset(folder / "dataset")
    folds = [(sample["id"], split) for split in dataset.splits for sample in dataset.samples(split)]
    assert sorted(number for number, _ in folds) == sorted(rows.index)
    for sample in dataset.samples(dataset.splits):
        row = rows.loc[sample["id"]]
        assert (sample["kind"], sample["weight"], sample["site"]) == (row.kind, row.weight, row.site)
        assert sample["scaled"] == pytest.approx(row.x / row.x.sum())
    train = rows.loc[[number for number, split in folds if split == "fold1"]].query("kind != 'unknown'")
    seen = np.array(["pion", "muon"])
    weights = compute_class_weight("balanced", classes=seen, y=train.kind, sample_weight=train.weight)
    assert list(dataset.fold(0).class_weights().values()) == pytest.approx([*weights, 1])
    assert "x_" in dataset.random_access("fold0").origin(0).path
    assert main(["verify", str(folder / "dataset")]) == 0
    return dict(folds)


def test_it_opens_whole_and_takes_an_append(folder):
    before = assert_holds(folder, [1, 2, 3, 4])
    with without_beam():
        assert convert(None, folder / "dataset", recipe=folder / "recipe.yaml").action == "nothing"
        np.save(folder / "sources/north/x_6.npy", np.array([[2, 5]], "int16"))
        (folder / "sources/north/events_6.csv").write_text("id,kind,weight\n60,pion,1.5\n")
        assert convert(None, folder / "dataset", recipe=folder / "recipe.yaml").files_added == 1
    assert before.items() < assert_holds(folder, [1, 2, 3, 4, 6]).items()


def test_its_rollback_can_be_undone(folder):
    assert main(["rollback", str(folder / "dataset"), "--to", "3"]) == 0
    assert_holds(folder, [1, 2, 3, 4, 5])
