"""Follows the recipe lines that a stop offers, as a user would."""

import itertools
import re

import h5py
import numpy as np
import yaml
from PIL import Image

from shardwright import open_dataset

_outputs = itertools.count()


def lines_in(error):
    """The recipe keys of each reading."""
    readings = re.findall(r"write ((?:`\w+: [^`]+`(?: and )?)+)", error)
    return [yaml.safe_load("\n".join(re.findall("`([^`]+)`", each))) for each in dict.fromkeys(readings)]


def converted(job, **recipe):
    job.use_recipe(**with_source(recipe))
    out = job.base / f"out{next(_outputs)}"
    job.run(inputs=[], out=out)
    return open_dataset(out)


def with_source(recipe):
    source = recipe.get("source", {})
    source = {"path": "raw"} | source
    return recipe | {"source": {k: v for k, v in source.items() if k != "path" or "files" not in source}}


def stop(job, *, code=1, **recipe):
    """The error of a run that must stop, and the dataset that each of its readings gives."""
    job.use_recipe(**with_source(recipe))
    error = job.refused(inputs=[], code=code)
    datasets = []
    for keys in lines_in(error):
        sections = {
            k: recipe[k] | keys[k] for k in ("source", "splits", "weights") if k in keys and k in recipe
        }
        datasets.append(converted(job, **recipe | keys | sections))
    return error, datasets


def sizes(dataset):
    return {split: len(list(dataset.samples(split))) for split in dataset.splits}


def total(dataset):
    return sum(sizes(dataset).values())


def noise(shape, seed=0, dtype="i2"):
    return np.random.default_rng(seed).integers(0, 100, shape).astype(dtype)


def save_h5(path, shapes):
    with h5py.File(path, "w") as file:
        for seed, (name, shape) in enumerate(shapes.items()):
            file[name] = noise(shape, seed)


def save_pictures(folder, *names, shape=(4, 5, 3), **options):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(shape, seed, "u1")).save(folder / name, **options)
