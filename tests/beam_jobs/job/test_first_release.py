"""What an append says where the first release saw other files."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwright import open_dataset
from tests.beam_jobs.job.nightly import Nightly, ids_of
from tests.helpers import save_text, values
from tests.without_beam import without_beam


@pytest.fixture(autouse=True)
def quickly():
    with without_beam():
        yield


def test_the_samples_of_a_file_that_is_no_longer_data_can_be_dropped_as_advised(tmp_path):
    job = Nightly(tmp_path)
    pq.write_table(pa.table({"x": [1]}), job.raw / "a.parquet")
    (job.raw / "_temporary").mkdir()
    pq.write_table(pa.table({"x": [2]}), job.raw / "_temporary/a.parquet")
    job.run(inputs=[job.raw, job.raw / "_temporary/a.parquet"])
    assert "no longer counts as data" in job.refused()
    assert "--drop-gone" in job.refused("--overwrite")
    job.run("--rebuild", "--drop-gone")
    assert values(open_dataset(job.out), "x") == [1]


@pytest.fixture(params=["0" * 32 + "-2", "0" * 32], ids=["multipart", "KMS"])
def known_by_etag(tmp_path, request):
    """A dataset of the first release, which kept only an etag that no content gives."""
    job = Nightly(tmp_path)
    job.add(1)
    job.run()
    (path,) = (job.out / "_shardwright").glob("manifest-*")
    manifest = json.loads(path.read_text())
    del manifest["checksum"], manifest["reading_rules"], manifest["sources"][0]["stamp"]["fingerprint"]
    manifest["sources"][0]["stamp"]["etag"] = request.param
    path.write_text(json.dumps(manifest))
    return job


def test_a_moved_source_without_a_fingerprint_is_not_converted_twice(known_by_etag):
    job = known_by_etag
    (job.raw / "done").mkdir()
    (job.raw / "01.npz").rename(job.raw / "done/01.npz")
    assert f"done/01.npz may be {job.raw}/01.npz" in job.refused()
    assert "--drop-gone" in job.refused("--overwrite")
    job.run("--overwrite", "--drop-gone")
    assert job.ids() == ids_of(1)


def test_a_file_that_may_be_a_renamed_multipart_object_stops_the_run(known_by_etag):
    job = known_by_etag
    (job.raw / "01.npz").rename(job.raw / "02.npz")
    assert f"02.npz may be {job.raw}/01.npz" in job.refused()


def test_a_dataset_of_a_table_with_removals_is_rebuilt_as_advised(tmp_path):
    job = Nightly(tmp_path)
    pq.write_table(pa.table({"x": [1, 2]}), job.raw / "a.parquet")
    job.run()
    save_text(job.raw / "_delta_log/0.json", json.dumps({"remove": {"path": "a.parquet"}}))
    assert "--rebuild --drop-gone" in job.refused()
    pq.write_table(pa.table({"x": [2]}), tmp_path / "export.parquet")
    job.run("--rebuild", "--drop-gone", inputs=[tmp_path / "export.parquet"])
    assert values(open_dataset(job.out), "x") == [2]
