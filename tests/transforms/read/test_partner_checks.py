"""Partner files that fit together in shape, and would still make a wrong dataset."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from shardwright import open_dataset
from tests.beam_jobs.job.nightly import Nightly
from tests.helpers import values
from tests.without_beam import without_beam


@pytest.fixture
def job(tmp_path):
    with without_beam():
        yield Nightly(tmp_path)


@pytest.mark.parametrize("ids", [np.arange(1500), np.char.add("p", np.arange(3).astype(str))])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_tables_with_the_same_ids_in_another_order_are_refused(job, ids, suffix):
    labels = pd.DataFrame({"id": ids, "y": np.arange(len(ids)) % 2})
    pd.DataFrame({"id": ids, "a": 0.5}).to_csv(job.raw / "x.csv", index=False)
    job.use_recipe(source={"files": {"x": "raw/x.csv", "y": f"raw/y.{suffix}"}})
    getattr(labels[::-1], f"to_{suffix}")(job.raw / f"y.{suffix}", index=False)
    code, _, error = job.attempt(inputs=[])
    assert code == 1 and "same values of 'id' in another order" in error
    getattr(labels, f"to_{suffix}")(job.raw / f"y.{suffix}", index=False)
    job.run(inputs=[])
    assert values(open_dataset(job.out), "y/y") == labels["y"].tolist()


def test_measurements_of_one_name_may_differ(job):
    job.add_text("a.csv", "x,on\n1,0\n2,1\n3,1\n")
    job.add_text("b.csv", "x,on\n3,1\n4,1\n5,0\n")
    job.use_recipe(source={"files": {"a": "raw/a.csv", "b": "raw/b.csv"}})
    assert job.run("--strict", inputs=[])["samples"] == 3


@pytest.mark.parametrize("explode", [{}, {"explode": "file"}, {"explode": {"tiles": [2, 2]}}])
def test_a_mask_in_colour_draws_a_warning_that_its_advice_ends(job, explode):
    Image.new("RGB", (4, 4), 9).save(job.raw / "a.png")
    Image.new("RGB", (4, 4), (7, 7, 7)).save(job.raw / "a_mask.png")
    source = {"files": {"image": "raw/{case}.png", "mask": "raw/{case}_mask.png"}}
    job.use_recipe(source=source, weights={"label": "mask"}, **explode)
    assert "picture in colour" in job.attempt("--strict", inputs=[])[2]
    features = {"image": {}, "mask": {"expr": "mask[..., 0]"}}
    job.use_recipe(source=source, weights={"label": "mask"}, features=features, **explode)
    job.run("--strict", inputs=[])
    assert open_dataset(job.out).class_counts("train") == {7: 16}
