"""Inputs that lie close to a known mistake: each gives the right dataset, or a stop whose lines work."""

import pickle
import shutil

import h5py
import netCDF4
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image

from tests.transforms.checks.readings import converted, noise, save_h5, save_pictures, sizes, stop, total
from tests.transforms.read.trees import rows, save

HALVES = {"fractions": {"train": 0.5, "test": 0.5}}
Y = {"label": "y"}


def table(count, start=0):
    ids = np.arange(start, start + count)
    return pd.DataFrame({"id": ids, "x": np.sin(ids).astype("f4"), "y": ids % 2})


def save_tables(job, *names):
    for number, name in enumerate(names):
        (job.raw / name).parent.mkdir(parents=True, exist_ok=True)
        table(2, 2 * number).to_csv(job.raw / name, index=False)


def test_the_offered_pattern_takes_later_files(job):
    save_tables(job, "train/day1.csv", "test/day1.csv")
    error, _ = stop(job)
    assert "raw/{split}/*.csv" in error
    save_tables(job, "train_day1.csv", "test_day1.csv")
    assert "raw/{split}_day*.csv" in stop(job, source={"path": "raw/*.csv"})[0]


@pytest.mark.parametrize("names", ["s1_rest.csv s1_test.csv", "ctrl.csv test.csv", "TRA.csv TRB.csv"])
def test_a_condition_is_no_split(job, names):
    save_tables(job, *names.split())
    assert sizes(converted(job)) == {"train": 4}


def test_one_table_in_two_formats(job):
    table(4).to_csv(job.raw / "a.csv", index=False)
    table(4).astype({"x": "f8"}).to_parquet(job.raw / "a.parquet")
    assert [total(each) for each in stop(job)[1]] == [4, 4, 8]


def test_a_mask_that_differs_from_its_photo_only_in_suffix(job):
    save_pictures(job.raw, *(f"{n}.{suffix}" for n in range(4) for suffix in ("jpg", "png")))
    assert [total(each) for each in stop(job)[1]] == [4, 4, 4, 8]
    save_pictures(job.raw, *(f"other{n}.jpg" for n in range(5)), shape=(6, 6, 3))
    assert total(converted(job)) == 13


@pytest.mark.parametrize(("split", "count"), [("test", 9), ("test", 4), ("val", 4)])
def test_arrays_without_a_split_beside_test_arrays_are_for_training(job, split, count):
    save_h5(job.raw / "a.h5", {"x": (9, 2), "y": (9,), f"x_{split}": (count, 2), f"y_{split}": (count,)})
    dataset = converted(job, weights=Y)
    assert sizes(dataset) == {"train": 9, split: count} and set(dataset.features) == {"x", "y"}


@pytest.mark.parametrize(
    ("shapes", "features"),
    [
        ({"x": (9, 2), "x_valid": (9, 2)}, {"x", "x_valid"}),
        ({"a": (9,), "b": (9,), "a_test": (9,), "b_test": (9,)}, {"a", "b", "a_test", "b_test"}),
        ({"tensor": (10, 21, 64), "t-coordinate": (22,), "x-coordinate": (64,)}, {"tensor"}),
        ({"u": (20, 32, 32), "t": (20,), "x": (32,), "y": (32,)}, {"u", "t"}),
        ({"x": (500, 6), "cluster_centers": (5, 6)}, {"x"}),
        ({"band1": (9, 2), "band2": (9, 2), "band3": (9, 2)}, {"band1", "band2", "band3"}),
        ({"inputs/v": (9, 2), "targets/v": (9, 2)}, {"inputs/v", "targets/v"}),
    ],
)
def test_arrays_with_one_reading(job, shapes, features):
    save_h5(job.raw / "a.h5", shapes)
    dataset = converted(job)
    assert set(dataset.features) == features and sizes(dataset) == {"train": next(iter(shapes.values()))[0]}


@pytest.mark.parametrize(
    ("names", "samples"),
    [("alice/x alice/z bob/x bob/z carol/x carol/z", 30), ("cat/x dog/x", 20)],
)
def test_groups_of_equal_length_are_not_put_side_by_side(job, names, samples):
    save_h5(job.raw / "a.h5", dict.fromkeys(names.split(), (10, 3)))
    assert [total(each) for each in stop(job)[1]] == [samples, 10]


@pytest.mark.parametrize("names", ["demo_0/x demo_1/x demo_1/extra", "img_0 img_1", "arr_0 arr_1 arr_2"])
def test_a_few_numbered_arrays_are_not_put_side_by_side(job, names):
    save_h5(job.raw / "a.h5", dict.fromkeys(names.split(), (10, 3)))
    job.use_recipe()
    assert "side by side" in job.refused()


@pytest.mark.parametrize(
    ("shapes", "lost"),
    [({"background": (1000, 4), "signal": (10, 4)}, "signal"), ({"X": (100, 5), "X2": (3, 5)}, "X2")],
)
def test_a_few_more_samples_are_not_left_out(job, shapes, lost):
    save_h5(job.raw / "a.h5", shapes)
    assert f"'{lost}' {shapes[lost]} would be left out" in stop(job)[0]


def test_a_variable_that_ends_early_on_the_samples_dimension(job):
    with netCDF4.Dataset(job.raw / "a.nc", "w") as file:
        file.createDimension("n", None)
        for name, count in (("x", 100), ("q", 30)):
            file.createVariable(name, "f4", ("n",))[:count] = noise(count)
    assert "'q' (30,) would be left out" in stop(job)[0]


@pytest.mark.parametrize(
    ("shape", "recipe"),
    [
        ((32, 48, 3), {"splits": HALVES}),
        ((32, 48, 3), {"source": {"path": "raw/{y}/*"}, "target": "y"}),
        ((32, 48), {"source": {"path": "raw/{y}/*"}, "weights": Y}),
        ((100,), {"source": {"path": "raw/{y}/*"}, "weights": Y}),
    ],
)
def test_an_array_for_each_sample_is_not_cut_into_rows(job, shape, recipe):
    for n in range(4):
        save(job.raw / "ab"[n % 2] / f"{n}.npy", noise(shape, n, "f4"))
    assert [total(each) for each in stop(job, **recipe)[1]] == [4, 4 * shape[0]]


def test_a_column_of_splits_is_not_divided_anew(job):
    table(40).assign(split=["train"] * 30 + ["test"] * 10).to_csv(job.raw / "a.csv", index=False)
    _, (kept, anew) = stop(job, splits=HALVES)
    assert sizes(kept) == {"train": 30, "test": 10} != sizes(anew)


def test_a_planar_mask_in_colour(job):
    save_pictures(job.raw, "a.png", shape=(6, 8, 3))
    colours = np.array([[0, 0, 0], [128, 0, 0], [0, 128, 0]], "u1")[np.arange(48).reshape(6, 8) % 3]
    tifffile.imwrite(
        job.raw / "a.tif", np.moveaxis(colours, 2, 0), photometric="rgb", planarconfig="separate"
    )
    source = {"files": {"image": "raw/{case}.png", "mask": "raw/{case}.tif"}}
    _, (by_colour, *_) = stop(job, code=2, source=source, weights={"label": "mask"})
    assert by_colour.class_counts("train") == {0: 16, 0x800000: 16, 0x8000: 16}


def test_loaded_masks_in_colour_of_several_sizes(job):
    for n in (6, 7):
        tifffile.imwrite(job.raw / f"{n}.tif", noise((3, n, n), 0, "u1"), photometric="rgb")
    job.add_text("t.csv", "y\n6.tif\n7.tif\n")
    recipe = {"source": {"path": "raw/t.csv"}, "features": {"y": {"load": "array"}}, "weights": Y}
    error, (by_value,) = stop(job, code=2, **recipe)
    assert "like a picture in colour" in error and sum(by_value.class_counts("train").values()) == 3 * 85


def test_a_jpeg_mask(job):
    save_pictures(job.raw, "a.png", shape=(16, 16, 3))
    Image.fromarray(255 * np.tri(16, dtype="u1")).save(job.raw / "a.jpg")
    source = {"files": {"image": "raw/{case}.png", "mask": "raw/{case}.jpg"}}
    _, (two, shades) = stop(job, source=source, weights={"label": "mask"})
    assert two.class_counts("train") == {0: 120, 1: 136} and len(shades.classes) > 2
    job.add_text("t.csv", "y\na.jpg\n")
    _, (loaded,) = stop(job, source={"path": "raw/t.csv"}, features={"y": {"load": "array"}}, weights=Y)
    assert loaded.classes == shades.classes


def test_lists_of_the_rows_in_each_split_are_no_samples(job):
    save_h5(job.raw / "a.h5", {"x": (100, 3), "train_idx": (80,), "test_idx": (20,)})
    error, (without, *_) = stop(job)
    assert "'test_idx' (20,)" in error and sizes(without) == {"train": 100}


@pytest.mark.parametrize("key", ["gt", "label", "annotation", "lesion_mask", "roiMask"])
def test_a_mask_under_another_key_must_fit(job, key):
    save_pictures(job.raw, "a.jpg", shape=(20, 30, 3))
    save_pictures(job.raw, "a.png", shape=(10, 15))
    error, (ignored,) = stop(job, source={"files": {"image": "raw/{c}.jpg", key: "raw/{c}.png"}})
    assert "is 10 x 15" in error and total(ignored) == 1


def test_a_sharper_picture_is_no_mask(job):
    save_pictures(job.raw, "a.jpg", shape=(10, 15, 3))
    save_pictures(job.raw, "a.png", shape=(20, 30, 3))
    assert total(converted(job, source={"files": {"image": "raw/{c}.jpg", "gt": "raw/{c}.png"}})) == 1


@pytest.mark.parametrize("is_tiled", [False, True])
def test_a_mask_with_a_plane_for_each_class(job, is_tiled):
    classes = (np.arange(2 * 6 * 6).reshape(2, 6, 6) % 4 % 3)[0 if is_tiled else ...]
    np.savez(job.raw / "a.npz", y=np.moveaxis(np.eye(3, dtype="u1")[classes], -1, -3))
    explode = {"tiles": [None, 3, 3]} if is_tiled else "rows"
    _, (by_plane, by_value) = stop(job, code=2, weights=Y, explode=explode)
    assert by_plane.class_counts("train") == dict(enumerate(np.bincount(classes.ravel())))
    assert by_value.classes == [0, 1]


def test_a_ragged_array_with_other_rows_is_not_left_out(job):
    tokens = [np.arange(1 + n % 3) for n in range(29)]
    (job.raw / "a.pkl").write_bytes(pickle.dumps({"x": noise((30, 50)), "tokens": tokens}))
    assert "'tokens' (29, None) would be left out" in job.refused()


@pytest.mark.parametrize("names", ["data data_test", "a b test/c", "day1 day2 holdout"])
def test_a_lone_test_file_is_not_put_in_train(job, names):
    save_tables(job, *(f"{name}.csv" for name in names.split()))
    assert [total(each) for each in stop(job)[1]] == [2 * len(names.split()), 2 * len(names.split()) - 2]


@pytest.mark.parametrize("format", ["zip", "gztar"])
def test_an_archive_beside_the_sources(job, format):
    save_tables(job, "jan.csv", "../new/feb.csv")
    shutil.make_archive(job.raw / "more", format, job.base / "new")
    assert [total(each) for each in stop(job)[1]] == [2, 4]
    shutil.copy(job.base / "new/feb.csv", job.raw)
    assert total(converted(job)) == 4


def test_archives_named_like_splits(job):
    save_tables(job, "../train/a.csv", "../test/b.csv")
    for split in ("train", "test"):
        shutil.make_archive(job.raw / split, "zip", job.base / split)
    assert sizes(stop(job, source={"path": "raw/*.zip"})[1][0]) == {"train": 2, "test": 2}


def test_a_day_of_a_table_in_a_format_of_notes(job):
    table(2).to_parquet(job.raw / "day1.parquet")
    table(3, 2).to_json(job.raw / "day2.json", orient="records")
    assert [total(each) for each in stop(job)[1]] == [2, 3]


def test_the_splits_of_nnunet(job):
    save_pictures(job.raw, "imagesTr/c1.png", "imagesTr/c2.png", "imagesTs/c3.png")
    assert [sizes(each) for each in stop(job)[1]] == [{"Tr": 2, "Ts": 1}, {"train": 3}]


def test_ordered_splits_do_not_take_day_10_before_day_9(job):
    splits = {"ordered": {"train": 0.5, "test": 0.5}}
    for day in (9, 10):
        job.add_text(f"day_{day}.csv", f"day,v\n{day},1\n")
    error, (by_alphabet,) = stop(job, splits=splits)
    assert "day_10.csv comes before" in error and next(by_alphabet.samples("test"))["day"] == 9
    (job.raw / "day_9.csv").rename(job.raw / "day_09.csv")
    assert next(converted(job, splits=splits).samples("test"))["day"] == 10


@pytest.mark.parametrize(
    ("names", "stops"),
    [
        ("jan feb", True),
        ("sst_March_2020 sst_April_2020", True),
        ("2020_sep 2020_oct", True),
        ("31Jan2020 01Feb2020", True),
        ("31-01-2020 01-02-2020", True),
        ("12.31.2019 01.01.2020", True),
        ("12_2019 01_2020", True),
        ("02-01-2020 01-02-2020", True),
        ("dec_2019 jan_2020", False),
        ("01-31-2020 02-01-2020", False),
        ("01-05-2020 02-05-2020", False),
        ("2020_01_05_2030 2020_01_06_2000", False),
        ("decay_1 marker_1", False),
    ],
)
def test_ordered_splits_do_not_test_on_an_earlier_date(job, names, stops):
    splits = {"ordered": {"train": 0.5, "test": 0.5}}
    for time, name in enumerate(names.split()):
        job.add_text(f"{name}.csv", f"time,v\n{time},1\n")
    dataset = stop(job, splits=splits)[1][0] if stops else converted(job, splits=splits)
    assert next(dataset.samples("test"))["time"] == (0 if stops else 1)


def test_a_stray_array_does_not_push_class_folders_aside(job):
    save_pictures(job.raw, "cat/1.png", "dog/1.png", "dog/2.png")
    save(job.raw / "mean.npy", noise((4, 5, 3)))
    assert [total(each) for each in stop(job)[1]] == [4, 3]


def test_a_caption_that_is_a_number(job):
    captions = ["a cat, sitting", "42", "a dog"]
    save_pictures(job.raw, *(f"{n}.png" for n in range(3)))
    for n, caption in enumerate(captions):
        job.add_text(f"{n}.txt", caption)
    dataset = converted(job, source={"files": {"image": "raw/{c}.png", "text": "raw/{c}.txt"}})
    assert [sample["text"] for sample in dataset.samples("train")] == captions


@pytest.mark.parametrize(
    ("name", "values", "agree"),
    [
        ("units", ("m s-1", "m/s"), True),
        ("units", ("kg m**-2 s**-1", "kg/m2/s"), True),
        ("units", ("kelvin", "K"), True),
        ("units", ("m s-1", "ms-1"), False),
        ("units", ("m/s", "m s"), False),
        ("units", ("mm", "Mm"), False),
        ("UNITS", ("MeV", "GeV"), False),
        ("Slope", (0.01, 0.02), False),
        ("ScaleFactor", (0.01, np.float32(0.01)), True),
    ],
)
def test_attributes_that_say_what_numbers_mean(job, name, values, agree):
    for n, value in enumerate(values):
        with h5py.File(job.raw / f"{n}.h5", "w") as file:
            file.create_dataset("v", data=noise(3, n)).attrs[name] = value
    dataset = converted(job) if agree else stop(job)[1][0]
    assert total(dataset) == 6


def test_ids_that_part_late(job):
    table(3000).to_csv(job.raw / "x.csv", index=False)
    table(3001).drop(2500)[["id", "y"]].to_csv(job.raw / "y.csv", index=False)
    assert "line 2502" in stop(job, source={"files": {"a": "raw/x.csv", "b": "raw/y.csv"}})[0]


@pytest.mark.parametrize(
    ("key", "with_line", "without"),
    [
        ("skip_footer", "name,v\na,1\nb,2\nc,4\nTotal,7\n", "name,v\nq,1\nr,2\nt,5\n"),
        ("skip_after_header", "t,v\ns,m/s\n1,2\n3,4\n5,6\n", "t,v\n7,8\n9,10\n11,12\n"),
        ("skip_lines", "title\n1,2.5\n3,4.5\n5,6.5\n", "7,8.5\n9,1.5\n2,2.5\n"),
    ],
)
def test_a_line_that_only_some_files_have_is_not_skipped_in_all(job, key, with_line, without):
    job.add_text("a.csv", with_line)
    job.use_recipe(source={"csv": {key: 1}})
    assert job.run()["samples"] == 3
    job.add_text("b.csv", without)
    assert f"`source.csv.{key}` leaves out a line like its samples" in job.refused()
    assert [total(each) for each in stop(job, source={"csv": {key: 1}})[1]] == [5]


def test_units_in_a_skipped_row_must_agree(job):
    for n, unit in enumerate(("m", "km")):
        job.add_text(f"{n}.csv", f"d,t\n{unit},s\n{n},2\n3,4\n")
    assert "has the units 'km'" in stop(job, source={"csv": {"skip_after_header": 1}})[0]


@pytest.mark.parametrize(
    ("footer", "lines"),
    [("All,15,10\n", 1), (",15,10\n", 1), ("Yhteensä,15,10\n", 1), ("Mean,3,2\nSD,1.58,0\n", 2)],
)
def test_rows_that_sum_up_the_table(job, footer, lines):
    job.add_text("a.csv", "name,v,w\n" + "".join(f"s{n},{n},2\n" for n in range(1, 6)) + footer)
    assert f"`source.csv.skip_footer: {lines}`" in job.refused()
    assert total(converted(job, source={"csv": {"skip_footer": lines}})) == 5


@pytest.mark.parametrize(
    ("text", "name", "expected"),
    [
        ("name,age\nAnn,30\nBob,41\nSum,25\n", "name", ["Ann", "Bob", "Sum"]),
        ("gene,a,b\nTP53,1,2\nEGFR,3,4\nMAX,4,6\n", "gene", ["TP53", "EGFR", "MAX"]),
        ('"id","state"\n1,"CA"\n2,NA\n3,"NY"\n', "state", ["CA", None, "NY"]),
        ("id,smoker\n1,YES\n2,NO\n3,NA\n", "smoker", ["YES", "NO", None]),
        ("id,snp\n1,AA\n2,NA\n3,AG\n", "snp", ["AA", None, "AG"]),
        ("id,quality\n1,Gd\n2,NA\n3,TA\n", "quality", ["Gd", None, "TA"]),
        ("chrom,pos\n" + "1,5\n22,7\n" * 5 + "X,5\n", "chrom", ["1", "22"] * 5 + ["X"]),
        ("ham\tGo until the point, crazy\nspam\tFree entry\nham\tOk\n", "column_1", ["ham", "spam", "ham"]),
    ],
)
def test_ordinary_tables(job, text, name, expected):
    job.add_text("a.csv", text)
    assert [sample.get(name) for sample in converted(job).samples("train")] == expected


@pytest.mark.parametrize("files", [["NA EMEA APAC"], ["US DE", "NA NA"], ["1E5 2E3"]])
def test_codes_that_read_as_something_else(job, files):
    for n, cells in enumerate(files):
        job.add_text(f"{n}.csv", "code,n\n" + "".join(f"{cell},1\n" for cell in cells.split()))
    assert "source.csv.types" in job.refused()
    dataset = converted(job, source={"csv": {"types": {"code": "text"}}})
    assert [sample["code"] for sample in dataset.samples("train")] == " ".join(files).split()


def test_a_key_with_a_last_zero_that_collides_with_nothing(job):
    job.add_text("a.csv", "dose,n\n2.50,1\n1.25,2\n")
    job.add_text("b.csv", "dose,n\n2.50,3\n")
    dataset = converted(job, splits={"fractions": {"train": 1}, "by": "dose"})
    assert rows(dataset, "dose") == [(2.5,), (1.25,), (2.5,)]
