"""What only a look at several files shows: rows that come twice, and labels that differ."""

import pickle

import h5py
import netCDF4
import numpy as np
import pytest

from tests.transforms.checks.readings import converted, noise, stop, total
from tests.transforms.checks.test_variants import Y, table


@pytest.mark.parametrize(
    ("write", "count"),
    [
        (lambda raw: table(50).to_csv(raw / "b (1).csv", index=False, lineterminator="\r\n"), 50),
        (lambda raw: table(55).to_csv(raw / "grown.csv", index=False), 55),
        (lambda raw: table(300).to_csv(raw / "long.tsv", index=False, sep="\t"), 300),
        (lambda raw: table(50).astype({"x": "f8"}).to_parquet(raw / "export.parquet"), 50),
    ],
)
def test_the_same_rows_in_other_bytes(job, write, count):
    table(50).to_csv(job.raw / "a.csv", index=False)
    job.run()
    write(job.raw)
    assert "starts with the same rows as" in job.refused()
    assert [total(each) for each in stop(job)[1]] == [50, 50 + count]
    job.out = job.base / "new"
    assert sorted(total(each) for each in stop(job)[1]) == [50, count, 50 + count]


def test_an_array_that_was_renamed_and_has_grown(job):
    np.save(job.raw / "a.npy", noise((31, 3))[:30])
    job.run()
    (job.raw / "a.npy").unlink()
    np.save(job.raw / "b.npy", noise((31, 3)))
    assert "--overwrite --drop-gone" in job.refused()
    job.run("--overwrite", "--drop-gone", "--rebuild")
    assert job.run()["action"] == "nothing" and total(converted(job)) == 31


def test_files_that_only_begin_alike(job):
    for n in range(2):
        table(100).assign(x=lambda t, n=n: t.x + n * (t.id > 20)).to_csv(job.raw / f"{n}.csv", index=False)
    assert total(converted(job)) == 200


@pytest.mark.parametrize(("alike", "rows"), [(10, 13), (600, 900), (40_000, 60_000)])
def test_recordings_with_one_warm_up(job, alike, rows):
    def add(number):
        own = noise((rows - alike + number, 2), number + 1)
        np.save(job.raw / f"{number}.npy", np.concatenate([noise((alike, 2)), own]))

    add(0), add(1)
    assert job.run()["samples"] == 2 * rows + 1
    add(2)
    assert job.run()["action"] == "appended" and total(converted(job)) == 3 * rows + 3


def test_a_copy_that_was_corrected_in_one_place(job):
    table(100).to_csv(job.raw / "a.csv", index=False)
    table(100).assign(x=lambda t: t.x.mask(t.id == 80, 5)).to_csv(job.raw / "fixed.csv", index=False)
    assert "starts with the same rows as" in job.refused()


def test_a_split_that_is_a_copy_of_another(job):
    for split in ("train", "test"):
        table(20).to_csv(job.raw / f"{split}.csv", index=False)
    error, (kept,) = stop(job, source={"path": f"{job.raw}/{{split}}.csv"})
    assert "the same samples would be in" in error and total(kept) == 40


def test_a_joined_file_after_many_parts(job, monkeypatch):
    monkeypatch.setattr("transforms.read.first_rows._FIRST_FILES", 2)
    for number, part in enumerate(np.split(noise((200, 3)), 20)):
        np.save(job.raw / f"part{number:02}.npy", part)
    np.save(job.raw / "total.npy", noise((200, 3)))
    assert "total.npy starts with the same rows as" in job.refused()


def test_recordings_that_are_silent_at_first(job):
    for n in range(2):
        job.add_text(f"{n}.csv", "t,v\n" + "".join(f"{t},{(n + 1) * (t > 90)}\n" for t in range(100)))
    assert total(converted(job)) == 200


@pytest.mark.parametrize(
    ("name", "values"),
    [("feature_names", list("abc")), ("classes", list("ab")), ("wavelength", [4, 5, 6]), ("lat", [1, 2, 3])],
)
def test_lookup_arrays_must_agree(job, name, values):
    def add(number, step):
        np.savez(
            job.raw / f"{number}.npz", x=noise((9, 3), number), y=np.arange(9) % 2, **{name: values[::step]}
        )

    add(0, 1), add(1, 1)
    job.use_recipe(weights=Y)
    assert job.run()["samples"] == 18
    add(2, -1)
    assert f"for {name}, and the dataset has" in job.refused()
    assert [total(each) for each in stop(job, weights=Y)[1]] == [27]


def test_class_names_in_attributes_must_agree(job):
    for n, names in enumerate((["cat", "dog"], ["dog", "cat"])):
        with h5py.File(job.raw / f"{n}.h5", "w") as file:
            file["y"], file.attrs["class_names"] = np.arange(3 + n) % 2, names
    error, (ignored,) = stop(job, weights=Y)
    assert "for @class_names" in error and total(ignored) == 7


def test_one_line_answers_for_all_arrays_of_pickles_in_a_row(job):
    batches = (pickle.dumps({"x": noise((3, 2), n), "y": noise(3, n)}) for n in range(4))
    (job.raw / "a.pkl").write_bytes(b"".join(batches))
    assert [total(each) for each in stop(job)[1]] == [12, 4]


def test_the_line_for_times_in_two_units_names_the_other_features(job):
    for n, units in enumerate(("days since 2020-01-01", "hours since 2021-01-01")):
        with netCDF4.Dataset(job.raw / f"{n}.nc", "w") as file:
            file.createDimension("obs", 1)
            for name in ("t", "v"):
                file.createVariable(name, "i4", "obs")[:] = 1
            file["t"].units = units
    dates = [(str(each["t"])[:13], each["v"]) for each in stop(job)[1][0].samples("train")]
    assert dates == [("2020-01-02T00", 1), ("2021-01-01T01", 1)]


def test_settings_of_each_file_may_differ(job):
    for n, step in enumerate((1, -1)):
        np.savez(job.raw / f"{n}.npz", x=noise((9, 3), n), mean=[1, 2, 3][::step], lon=np.arange(3) + n)
    assert total(converted(job)) == 18


def test_windows_within_codes_that_are_one_number(job):
    job.add_text("a.csv", "x,run\n1,1.1\n2,1.10\n")
    job.use_recipe(explode={"tiles": [1], "within": "run"})
    assert "different codes" in job.refused()
