import h5py
import numpy as np
import pytest

from beam_jobs.convert import convert
from shardwright import ShardwrightError
from tests.helpers import save_h5
from tests.without_beam import without_beam


def unwritten(path, shape):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", shape, "float32", chunks=True, fillvalue=1)
    return path


@pytest.fixture
def free_100_mb(monkeypatch):
    monkeypatch.setattr("shardwright.io.storage.free_bytes", lambda path: 100_000_000)


def test_a_trillion_rows_are_past_the_limit(tmp_path, run):
    with pytest.raises(ShardwrightError, match=r"a\.h5: the sources make 1,000,000,000,000 samples"):
        run(unwritten(tmp_path / "a.h5", (10**12,)))


def test_overlapping_tiles_that_cannot_fit_are_refused_with_both_sizes(tmp_path, run, free_100_mb):
    source = save_h5(tmp_path / "a.h5", x=np.zeros((1000, 1000), "float32"))
    with pytest.raises(
        ShardwrightError, match=r"251,001 samples would take at least 233\.8 GiB.* 95\.4 MiB free"
    ):
        run(source, explode={"tiles": [500, 500], "stride": 1})


def test_a_shuffle_needs_room_for_its_spills(tmp_path, run, free_100_mb):
    with pytest.raises(ShardwrightError, match=r"spills of their shuffle, would take at least 152\.6 MiB"):
        run(unwritten(tmp_path / "a.h5", (20, 10**6)), output={"shuffle": True})


def test_a_dry_run_without_room_still_gives_its_plan(tmp_path, free_100_mb, caplog):
    with without_beam():
        summary = convert(unwritten(tmp_path / "a.h5", (50, 10**6)), tmp_path / "out", dry_run=True)
    assert summary.samples == 50
    assert "would take at least 190.7 MiB" in caplog.text


def test_a_decoded_copy_that_cannot_fit_is_refused(tmp_path, run, free_100_mb):
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((120, 10**6), "uint8"))
    with pytest.raises(ShardwrightError, match=r"decoded copy of .*a\.npz would take at least 114\.4 MiB"):
        run(tmp_path / "a.npz")


def test_a_run_that_where_may_make_fit_only_warns(tmp_path, free_100_mb):
    source = unwritten(tmp_path / "a.h5", (50, 10**6))
    with h5py.File(source, "a") as file:
        file["n"] = np.arange(50)
    with without_beam():
        summary = convert(source, tmp_path / "out", recipe={"version": 1, "where": "n < 3"})
    assert (summary.samples, summary.filtered) == (3, 47)
    assert "unless `where` drops enough" in [text.partition(":")[0] for text in summary.warnings]
