"""format_1/ was written by the first release. It is never written again: every release must open it."""

import csv
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from beam_jobs.cli.main import main
from beam_jobs.convert import convert
from shardwright import open_dataset


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(Path(__file__).with_name("format_1"), tmp_path / "copy")


def rows_of(*paths):
    return {int(row["id"]): row for path in paths for row in csv.DictReader(path.read_text().splitlines())}


def assert_holds(dataset, rows, folder):
    samples = [sample for split in dataset.splits for sample in dataset.samples(split)]
    assert sorted(sample["id"] for sample in samples) == sorted(rows)
    for sample in samples:
        row = rows[sample["id"]]
        assert (sample["kind"], sample.get("mass")) == (
            row["kind"],
            float(row["mass"]) if row["mass"] else None,
        )
        assert np.array_equal(sample["hits"], np.load(folder / "sources" / row["hits"]))
    counts = sum((Counter(dataset.class_counts(split)) for split in dataset.splits), Counter())
    assert counts == Counter(row["kind"] for row in rows.values())


def test_both_versions_open_whole(folder):
    first, second = folder / "sources/1.csv", folder / "sources/2.csv"
    assert_holds(open_dataset(folder / "dataset", version=1), rows_of(first), folder)
    dataset = open_dataset(folder / "dataset")
    assert_holds(dataset, rows_of(first, second), folder)
    assert main(["verify", str(folder / "dataset")]) == 0
    ids = [sample["id"] for sample in dataset.samples("train")]
    assert [sample["id"] for sample in dataset.random_access("train")] == ids
    assert [sample["id"] for sample in dataset.to_tf("train").as_numpy_iterator()] == ids


def test_it_takes_an_append_and_matches_a_fresh_run(folder):
    recipe = folder / "recipe.yaml"
    assert convert(None, folder / "dataset", recipe=recipe).action == "nothing"
    (folder / "sources/3.csv").write_text("id,kind,mass,hits\n100,pion,0.25,a.npy\n101,kaon,,b.npy\n")
    summary = convert(None, folder / "dataset", recipe=recipe)
    assert (summary.version, summary.files_added, summary.samples) == (3, 1, 2)
    appended = open_dataset(folder / "dataset")
    assert_holds(appended, rows_of(*folder.glob("sources/*.csv")), folder)
    convert(None, folder / "fresh", recipe=recipe)
    # The new rows load the same files as old ones, and join the earliest of those.
    old, new = (
        {s["id"]: split for split in ds.splits for s in ds.samples(split) if s["id"] >= 100}
        for ds in (appended, open_dataset(folder / "fresh"))
    )
    assert len(old) == 2 and old == new
