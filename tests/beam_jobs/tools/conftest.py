import json
import logging
import shutil
from typing import NamedTuple

import numpy as np
import pytest

from beam_jobs.cli.main import main
from tests.beam_jobs.tools.files import example, write


class Result(NamedTuple):
    code: int
    out: str
    err: str  # With what was logged.

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)

    @property
    def lines(self):
        assert self.code == 0, self.err
        return self.out.splitlines()


@pytest.fixture
def cli(capsys, caplog):
    def run(*arguments):
        capsys.readouterr()
        caplog.clear()
        with caplog.at_level(logging.INFO, "shardwright"):
            code = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return Result(code, out, err + caplog.text)

    return run


@pytest.fixture(scope="session")
def convert(tmp_path_factory):
    def run(arrays, **recipe):
        folder = tmp_path_factory.mktemp("converted")
        np.savez(folder / "source.npz", **arrays)
        (folder / "recipe.yaml").write_text(
            json.dumps({"version": 1, "source": {"path": "source.npz"}, **recipe})
        )
        assert (
            main(
                [
                    "convert",
                    "--recipe",
                    str(folder / "recipe.yaml"),
                    "-o",
                    str(folder / "out"),
                    "--workers",
                    "1",
                ]
            )
            == 0
        )
        return folder / "out"

    return run


@pytest.fixture(scope="session")
def arrays():
    rows = np.arange(100)
    return {
        "id": rows + 10**15,
        "image": (rows[:, None, None] * np.arange(6).reshape(2, 3)).astype(np.int16),
        "energy": rows / 7,
        "label": np.minimum(rows % 10, 2),
    }


@pytest.fixture(scope="session")
def converted(convert, arrays):
    splits = {"ordered": {"train": 80, "test": 20}}
    return convert(arrays, splits=splits, weights={"label": "label"}, output={"samples_per_shard": 30})


@pytest.fixture
def dataset(converted, tmp_path):
    """A copy that a test may damage: train has shards of 30, 30 and 20 records, and test one of 20."""
    return shutil.copytree(converted, tmp_path / "dataset")


@pytest.fixture
def tfds_folder(tmp_path):
    """Laid out as TFDS does it, with 3 + 2 records in the split `fit` and 4 in `holdout`."""
    folder, lengths, number = tmp_path / "tfds", {"fit": [3, 2], "holdout": [4]}, 0
    for split, shards in lengths.items():
        for index, count in enumerate(shards):
            numbers = range(number, number := number + count)
            records = [
                example({"id": [n], "inner/x": [np.full((2, 2), n, "<i2").tobytes()]}) for n in numbers
            ]
            write(folder / f"toy-{split}.tfrecord-{index:05d}-of-{len(shards):05d}", records)

    def node(module, name, **content):
        return {"pythonClassName": f"tensorflow_datasets.core.features.{module}.{name}", **content}

    def tensor(dtype, encoding, *shape):
        details = {"shape": {"dimensions": shape}, "dtype": dtype, "encoding": encoding}
        return node("tensor_feature", "Tensor", tensor=details)

    def group(**features):
        return node("features_dict", "FeaturesDict", featuresDict={"features": features})

    features = group(id=tensor("int32", "none"), inner=group(x=tensor("int16", "bytes", "2", "2")))
    splits = [{"name": split, "shardLengths": list(map(str, shards))} for split, shards in lengths.items()]
    (folder / "features.json").write_text(json.dumps(features))
    (folder / "dataset_info.json").write_text(
        json.dumps({"name": "toy", "version": "1.0.0", "splits": splits})
    )
    return folder
