"""The cases for tar archives, with their inputs."""

import io
import tarfile
import tempfile
from pathlib import Path

from numpy.random import Generator

from benchmarks import inputs
from benchmarks.case import Case, Contender
from benchmarks.cases import PICTURES_IN_2_GIB, best, faster, growth, memory
from benchmarks.inputs import Input

_PER_SHARD = 5000
_RECIPE = """
version: 1
source: {files: {image: "t-{shard}.tar/{key}.jpg", label: "t-{shard}.tar/{key}.cls"}}
features: [image, label]
weights: {label: label}
"""


def web_dataset(folder: Path, rng: Generator, samples: int) -> int:
    """The JPEGs of the case photos, each with a .cls file, in tars of 5,000."""
    (folder / "recipe.yaml").write_text(_RECIPE)
    for first in range(0, samples, _PER_SHARD):
        with (
            tempfile.TemporaryDirectory(dir=folder) as loose,
            tarfile.open(folder / f"t-{first // _PER_SHARD:04}.tar", "w", format=tarfile.USTAR_FORMAT) as tar,
        ):
            inputs.photos(Path(loose), rng, min(_PER_SHARD, samples - first))
            for number, path in enumerate(
                sorted(Path(loose).rglob("*.jpg"), key=lambda path: path.name), first
            ):
                jpeg = path.read_bytes().replace(path.stem.encode(), b"%08d" % number, 1)
                for suffix, data in (
                    ("cls", path.parent.name.removeprefix("class_").encode()),
                    ("jpg", jpeg),
                ):
                    info = tarfile.TarInfo(f"{number:08}.{suffix}")
                    info.size = len(data)
                    tar.addfile(info, io.BytesIO(data))
    return samples


def tar_of_arrays(folder: Path, rng: Generator, rows: int) -> int:
    """One large HDF5 file as the only member of a tar."""
    inputs.one_hdf5(folder, rng, rows)
    (path,) = folder.iterdir()
    with tarfile.open(folder / "data.tar", "w") as tar:
        tar.add(path, path.name)
    path.unlink()
    return rows


_OURS = Contender("shardwright", "shardwright convert -o {out} --recipe {in}/recipe.yaml")

CASES = {
    case.name: case
    for case in [
        Case(
            "tar",
            "100,000 JPEGs and their classes in WebDataset tars",
            Input(web_dataset, 100_000),
            [_OURS, best("tar")],
            [faster(0.8, than="best"), memory()],
        ),
        growth("tar", "an HDF5 file of 0.2 and 2 GiB in a tar", Input(tar_of_arrays, PICTURES_IN_2_GIB)),
    ]
}
