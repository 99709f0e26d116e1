"""TensorFlow Datasets builders, which store raw bytes. The third argument names one."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# With the switch below, this keeps TFDS off the network.
os.environ["NO_GCE_CHECK"] = "true"

import numpy as np
import tensorflow_datasets as tfds
from common import TILE, tiles
from tensorflow_datasets.core.utils import gcs_utils
from wire import folders

gcs_utils._is_gcs_disabled = True
source, output = folders()
Keyed = Iterator[tuple[int | str, dict[str, Any]]]


def keyed_tiles(path: Path) -> Keyed:
    for number, (tile, label) in enumerate(tiles(path)):
        yield f"{path.stem}-{number}", {"x": tile, "y": label}


class Images(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _features(self) -> dict[str, Any]:
        return {"x": tfds.features.Tensor(shape=(28, 28), dtype=np.uint8, encoding="bytes"), "y": np.int64}

    def _info(self) -> Any:
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(self._features()))

    def _split_generators(self, manager: Any) -> dict[str, Any]:
        return {"train": self._generate_examples()}

    def _generate_examples(self) -> Keyed:
        with np.load(source / "images.npz") as file:
            for number, (image, label) in enumerate(zip(file["x"], file["y"], strict=True)):
                yield number, {"x": image, "y": label}


class Cubes(Images):
    def _features(self) -> dict[str, Any]:
        return {
            "x": tfds.features.Tensor(shape=(TILE, TILE, TILE, 4), dtype=np.int16, encoding="bytes"),
            "y": tfds.features.Tensor(shape=(4,), dtype=np.float32),
        }

    def _generate_examples(self) -> Keyed:
        for path in sorted(source.iterdir()):
            yield from keyed_tiles(path)


class CubesOnBeam(Cubes):
    def _generate_examples(self) -> Any:
        import apache_beam as beam

        return beam.Create(sorted(source.iterdir())) | beam.FlatMap(keyed_tiles)


class Photos(Images):
    """Given paths, TFDS stores the files' bytes without decoding them."""

    def _features(self) -> dict[str, Any]:
        return {"image": tfds.features.Image(encoding_format="jpeg"), "label": tfds.features.Text()}

    def _split_generators(self, manager: Any) -> dict[str, Any]:
        return {split.name: self._generate_examples(split) for split in source.iterdir()}

    def _generate_examples(self, split: Path) -> Keyed:
        for path in split.glob("*/*.jpg"):
            yield path.name, {"image": str(path), "label": path.parent.name}


builder = {"images": Images, "photos": Photos, "cubes": Cubes, "cubes-on-beam": CubesOnBeam}[sys.argv[3]]
config = tfds.download.DownloadConfig(try_download_gcs=False)
if builder is CubesOnBeam:
    from in_process import on_one_thread

    # With more workers, TFDS fails as it writes its final shards.
    config.beam_runner, config.beam_options = on_one_thread()
tfds.disable_progress_bar()
builder(data_dir=output).download_and_prepare(download_config=config)
