"""A table of ids beside the files that they stand for."""

import numpy as np
import pandas as pd
import pytest
import scipy.io

from shardwright import ShardwrightError, UsageError
from tests.helpers import save_text, values


def test_ids_keep_their_spelling_and_each_split_has_its_folder(tmp_path, run):
    save_text(tmp_path / "train.csv", "id,y\n007,0\n8,1\n")
    save_text(tmp_path / "test.csv", "id\n8\n")
    for name in ("train_images/007", "train_images/8", "test_images/8"):
        save_text(tmp_path / f"{name}.png", name)
    image = {"from": "id", "path": "{split}_images/{}.png", "load": "bytes"}
    dataset = run(tmp_path / "{split}.csv", features={"image": image}, weights={"label": "y"})
    assert values(dataset, "image") == [b"train_images/007", b"train_images/8"]
    assert values(dataset, "image", "test") == [b"test_images/8"]


def test_whole_numbers_of_parquet_name_matlab_files_of_version_4(tmp_path, run):
    pd.DataFrame({"id": [3, 12]}).to_parquet(tmp_path / "records.parquet")
    for number in (3, 12):
        scipy.io.savemat(tmp_path / f"A{number}.mat", {"val": np.arange(number, dtype="int16")}, format="4")
    dataset = run(
        tmp_path / "records.parquet", features={"x": {"from": "id", "path": "A{}.mat", "load": "array"}}
    )
    assert values(dataset, "x") == [[list(range(3))], [list(range(12))]]


def test_an_id_cannot_lead_out_of_the_source_folder(tmp_path, run):
    save_text(tmp_path / "secret.txt", "x")
    table = save_text(tmp_path / "in/a.csv", "id\n../../secret\n")
    with pytest.raises(ShardwrightError, match="leads outside the source folders"):
        run(
            table,
            source={"csv": {"header": True}},
            features={"x": {"from": "id", "path": "files/{}.txt", "load": "bytes"}},
        )


def test_a_path_needs_a_place_for_the_id(tmp_path, run):
    with pytest.raises(UsageError, match=r"needs \{\} where"):
        run(tmp_path, features={"x": {"path": "images/id.png", "load": "bytes"}})
