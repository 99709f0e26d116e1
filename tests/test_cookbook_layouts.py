"""Runs the cookbook's layouts as a new user would, and judges each sample with its format's own library."""

import functools
import json
import runpy
import shutil
from collections import Counter
from collections.abc import Callable
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import pytest
import yaml

from shardwright import open_dataset
from shardwright.io import storage
from tests.beam_jobs.job.nightly import aged, succeed
from tests.without_beam import without_beam

COOKBOOK = Path(__file__).parents[1] / "examples/cookbook"


# Each judge lists the samples of one source, by the path that `origin` gives.
def photo(path):
    from PIL import Image

    Image.open(path).load()
    return [{"image": path.read_bytes(), "label": path.parent.name}]


def tiles(case, **arrays):
    padded = {name: np.pad(array, [(0, -len(array) % 64), (0, 0), (0, 0)]) for name, array in arrays.items()}
    return [{"case": case} | {name: a[start : start + 64] for name, a in padded.items()} for start in (0, 64)]


def volume(path):
    import nibabel

    case = path.name.removesuffix("_0000.nii.gz")
    files = {"image": path, "label": path.parents[1] / f"labelsTr/{case}.nii.gz"}
    return tiles(case, **{name: np.asarray(nibabel.load(file).dataobj) for name, file in files.items()})


def stack(path):
    from tifffile import imread

    return tiles(path.stem, image=imread(path), mask=imread(path.parents[1] / "masks" / path.name))


def rows(columns, **constants):
    return [dict(zip(columns, row, strict=True)) | constants for row in zip(*columns.values(), strict=True)]


def x_and_y(path):
    return rows({"x": np.load(path), "y": np.load(path.with_name(f"y{path.name[1:]}"))})


def steps(path):
    location, group = str(path).split("#")
    with h5py.File(location) as file:
        return rows({name: file[group][name][()] for name in ("actions", "obs/joints")}, demo=path.name)


def jets(path):
    with h5py.File(path) as file:
        return rows({name: file[name][()] for name in file}, label=path.name[: -len("_001.h5")])


def visits(path):
    import pyarrow.dataset

    table = pyarrow.dataset.dataset(path.parents[2], partitioning="hive", exclude_invalid_files=True)
    (part,) = (part for part in table.get_fragments() if part.path == str(path))
    return part.to_table(schema=table.schema).to_pylist()


def cells(path):
    import anndata

    found = anndata.read_h5ad(path)
    return rows({"X": found.X.toarray(), "obs/cell_type": found.obs.cell_type, "obs/_index": found.obs_names})


def sorted_cells(path):
    from scipy.sparse import csc_matrix

    with h5py.File(path) as file:
        data, indices, indptr, shape = (file["matrix"][n][()] for n in ("data", "indices", "indptr", "shape"))
        counts = csc_matrix((data, indices, indptr), shape).T.toarray()
        return rows({"matrix": counts, "matrix/barcodes": file["matrix/barcodes"][()]}, label=path.stem[:-2])


def weather(path):
    import xarray

    with xarray.open_dataset(path) as found:
        return rows({"t2m": found.t2m.values})


def parsed(*paths):
    import tensorflow as tf

    features = {
        "image/encoded": tf.io.FixedLenFeature((), tf.string),
        "image/class/label": tf.io.FixedLenFeature((), tf.int64),
        "boxes": tf.io.FixedLenSequenceFeature((), tf.float32, allow_missing=True),
    }
    records = tf.data.TFRecordDataset(list(map(str, paths)))
    return [{n: v.numpy() for n, v in tf.io.parse_single_example(r, features).items()} for r in records]


class Job(NamedTuple):
    folder: str
    judge: Callable
    samples: int
    late: str  # The files that arrive after the first run.
    bad: str  # A name that the recipe matches, for a damaged file.
    number: str | None  # A feature that has statistics.


JOBS = {
    "image_folder": Job("photos", photo, 12, "*/cat/3.png", "train/dog/broken.jpg", None),
    "volumes_and_masks": Job("scans", volume, 16, "*/liver_7*", "imagesTr/liver_9_0000.nii.gz", None),
    "tiff_stacks": Job("stacks", stack, 16, "*/well7.tif", "images/well9.tif", None),
    "x_and_y": Job("arrays", x_and_y, 42, "?_test.npy", "X_val.npy", "x"),
    "episodes": Job("robot", steps, 54, "", "", "actions"),
    "class_in_name": Job("raw", jets, 30, "qcd_002.h5", "top_009.h5", "pt"),
    "partitioned_parquet": Job(
        "visits", visits, 36, "site=south/*/*", "site=north/year=2024/x.parquet", "dose"
    ),
    "anndata_cells": Job("cells", cells, 24, "donor1.h5ad", "donor9.h5ad", "X"),
    "tenx_cells": Job("sorted", sorted_cells, 24, "monocytes_2.h5", "b_cells_9.h5", "matrix"),
    "packed_netcdf": Job("weather", weather, 10, "2024.nc", "2025.nc", "t2m"),
    "foreign_tfrecords": Job("old", parsed, 36, "part-2.tfrecord", "part-9.tfrecord", None),
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    @functools.cache
    def made(name):
        folder = tmp_path_factory.mktemp(name)
        with chdir(folder):
            runpy.run_path(str(COOKBOOK / name / "make_input.py"))
        shutil.copy(COOKBOOK / name / "recipe.yaml", folder)
        for path in folder.rglob("*"):
            aged(path)
        return folder

    with without_beam():
        yield made


def convert(recipe, output, *flags):
    return json.loads(succeed("convert", "--recipe", recipe, "-o", output, "--json", "--skip-bad=1", *flags))


def check(output, job, local=Path):
    """Compare each sample with the one that its origin names, and the counts and statistics with all."""
    dataset, seen = open_dataset(output), []
    judge = functools.cache(lambda path: job.judge(local(path)))
    for split in dataset.splits:
        samples, wanted = dataset.random_access(split), []
        for index, sample in enumerate(samples):
            path, position = samples.origin(index)
            seen.append((path, position))
            wanted.append(judge(path)[position])
            np.testing.assert_equal(dict(sample), wanted[-1])
        if job.number and wanted:
            mean = np.nanmean([sample[job.number] for sample in wanted])
            assert np.mean(dataset.statistics(split)[job.number].mean) == pytest.approx(mean, 1e-3, 1e-5)
        label = next((name for name in dataset.features if name.endswith(("label", "y", "type"))), None)
        if label and wanted and np.ndim(wanted[0][label]) == 0:
            assert dataset.class_counts(split) == Counter(sample[label] for sample in wanted)
    assert len(seen) == len(set(seen)) == job.samples
    return seen


@pytest.mark.parametrize("name", JOBS)
def test_init_proposes_the_recipe_and_it_runs_as_printed(made, name, tmp_path):
    folder, job = made(name), JOBS[name]
    text = succeed("init", folder / job.folder / ("demos.hdf5" if name == "episodes" else ""))
    assert len([line for line in text.splitlines() if line.strip()[:1] not in ("", "#")]) <= 8
    assert yaml.safe_load(text.replace(f"{folder}/", "")) == yaml.safe_load(
        (folder / "recipe.yaml").read_text()
    )
    (tmp_path / "recipe.yaml").write_text(text)
    with chdir(tmp_path):
        summary = json.loads(succeed(*text.splitlines()[2].split()[2:], "--json"))
    assert [warning for warning in summary["warnings"] if "broken.jpg" not in warning] == []
    check(tmp_path / "OUT", job)


@pytest.mark.parametrize("name", [name for name, job in JOBS.items() if job.late])
def test_a_shuffled_append_past_a_bad_file_on_an_object_store(made, name, tmp_path):
    folder, job, store = made(name), JOBS[name], f"memory://{tmp_path.name}"
    late = set((folder / job.folder).glob(job.late))

    def upload(paths):
        for path in filter(Path.is_file, paths):
            storage.write_bytes(f"{store}/{path.relative_to(folder)}", path.read_bytes())

    upload(set(folder.rglob("*")) - late)
    assert convert(f"{store}/recipe.yaml", f"{store}/out", "--shuffle")["action"] == "created"
    upload(late)
    if not (folder / job.folder / job.bad).exists():
        storage.write_bytes(f"{store}/{job.folder}/{job.bad}", b"\0damaged" * 9)
    summary = convert(f"{store}/recipe.yaml", f"{store}/out", "--shuffle")
    assert summary["action"] == "appended" and job.bad in json.dumps(summary["skipped"])
    seen = check(f"{store}/out", job, lambda path: Path(path.replace(store, str(folder))))
    assert seen != sorted(seen)


@pytest.mark.parametrize("on_store", [False, True])
@pytest.mark.parametrize("explode", ["rows", "file"])
def test_an_episode_is_appended_past_a_bad_one(made, tmp_path, explode, on_store):
    folder = shutil.copytree(made("episodes"), tmp_path / "in")
    recipe, demos = folder / "recipe.yaml", folder / "robot/demos.hdf5"
    recipe.write_text(recipe.read_text().replace("explode: rows", f"explode: {explode}"))
    place = f"memory://{tmp_path.name}" if on_store else str(folder)

    def run():
        for path in (recipe, demos) if on_store else ():
            storage.write_bytes(f"{place}/{path.relative_to(folder)}", path.read_bytes())
        return convert(f"{place}/recipe.yaml", f"{place}/out", "--shuffle")

    def episode(path):
        found = steps(path)
        return [{name: [step[name] for step in found] for name in found[0]} | {"demo": path.name}]

    run()
    with h5py.File(demos, "a") as file:
        file["data/demo_12/obs/joints"], file["data/demo_12/actions"] = np.ones((9, 7)), np.ones((9, 2))
        file["data/demo_13/actions"] = np.ones((2, 2))
    summary = run()
    assert summary["action"] == "appended" and "demo_13" in json.dumps(summary["skipped"])
    job = JOBS["episodes"]
    job = job._replace(samples=63) if explode == "rows" else Job("", episode, 13, "", "", None)
    check(f"{place}/out", job, lambda path: Path(path.replace(place, str(folder))))


def test_the_old_parser_reads_the_new_shards(made, tmp_path):
    folder = made("foreign_tfrecords")
    convert(folder / "recipe.yaml", tmp_path / "out", "--samples-per-shard=10")
    old, new = (parsed(*place.rglob("*.tfrecord")) for place in (folder, tmp_path / "out"))
    np.testing.assert_equal(
        *(sorted(each, key=lambda sample: sample["image/encoded"]) for each in (old, new))
    )
    assert len(new) == 36
