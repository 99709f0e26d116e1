"""Outputs as TensorFlow reads them."""

from pathlib import Path

import tensorflow as tf

RECIPES = Path(__file__).parents[3] / "examples/recipes"


def records(path, compression=""):
    return [
        {
            name: (kind := feature.WhichOneof("kind"), list(getattr(feature, kind).value))
            for name, feature in tf.train.Example.FromString(record).features.feature.items()
        }
        for record in tf.compat.v1.io.tf_record_iterator(str(path), compression)
    ]


def shards(folder, compression=""):
    """The records of every file below a folder, by name."""
    return {
        str(path.relative_to(folder)): records(path, compression)
        for path in sorted(folder.rglob("*"))
        if path.is_file() and "_shardwright" not in path.parts and ".tfrec" in path.name
    }


def names(folder):
    return sorted(path.name for path in folder.iterdir() if path.name != "_shardwright")


def column(some_records, name):
    return [value for record in some_records for value in record[name][1]]
