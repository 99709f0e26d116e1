"""Small trees of source files, and what a dataset makes of them."""

import numpy as np

from beam_jobs.job.plan.recipe_record import record_of
from shardwright import open_dataset
from tests.beam_jobs.job.nightly import aged
from transforms.read.list_files import list_sources
from transforms.recipe.load import load_recipe


def save(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.save(path, array)
    return aged(path)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("a,b\n1,2\n")


def rows(dataset, *names, split="train"):
    dataset = dataset if hasattr(dataset, "samples") else open_dataset(dataset)
    return [tuple(np.asarray(sample[name]).tolist() for name in names) for sample in dataset.samples(split)]


def recipe_of(path=None, source=(), **recipe):
    source = dict(source) | ({"path": path} if path else {})
    return load_recipe({"version": 1, "source": source, **recipe})


def keys(path, **recipe):
    return [file.key for file in list_sources(recipe_of(path, **recipe)).files]


def record(path=None, **recipe):
    return record_of(recipe_of(path, **recipe))
