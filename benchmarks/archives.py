"""The cases for tar archives, with their inputs."""

import io
import tarfile
from pathlib import Path

from numpy.random import Generator
from PIL import Image

from benchmarks import inputs
from benchmarks.case import Case, Contender
from benchmarks.cases import PICTURES_IN_2_GIB, best, faster, growth, memory
from benchmarks.inputs import Input

_RECIPE = """
version: 1
source: {files: {image: "t-{shard}.tar/{key}.jpg", label: "t-{shard}.tar/{key}.cls"}}
features: [image, label]
weights: {label: label}
"""


def tars_of_thumbnails(folder: Path, rng: Generator, samples: int) -> int:
    """JPEGs as in the case photos: 64 to 192 pixels a side, and about 4 KB."""
    stock = [_jpeg(rng, 16, size) for size in rng.integers(64, 193, (64, 2)).tolist()]
    return _web_dataset(folder, stock, samples, per_shard=5000)


def tars_of_photos(folder: Path, rng: Generator, samples: int) -> int:
    """JPEGs as large as ImageNet's: 500 x 375 pixels, and about 100 KB."""
    return _web_dataset(folder, [_jpeg(rng, 230, (500, 375)) for _ in range(16)], samples, per_shard=1000)


def _jpeg(rng: Generator, detail: int, size: tuple[int, int]) -> bytes:
    encoded = io.BytesIO()
    Image.fromarray(rng.integers(256, size=(detail, detail, 3), dtype="u1")).resize(size).save(
        encoded, "JPEG"
    )
    return encoded.getvalue()


def _web_dataset(folder: Path, stock: list[bytes], samples: int, per_shard: int) -> int:
    """Write each JPEG after its .cls file. They recur, each time with another comment."""
    (folder / "recipe.yaml").write_text(_RECIPE)
    for shard, first in enumerate(range(0, samples, per_shard)):
        with tarfile.open(folder / f"t-{shard:04}.tar", "w") as tar:
            for number in range(first, min(samples, first + per_shard)):
                jpeg = stock[number % len(stock)]
                jpeg = jpeg[:20] + b"\xff\xfe\x00\x0a%08d" % number + jpeg[20:]  # After JFIF's segment.
                for suffix, data in (("cls", b"%d" % (number % 10)), ("jpg", jpeg)):
                    member = tarfile.TarInfo(f"{number:08}.{suffix}")
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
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
            "100,000 JPEGs of 4 KB and their classes in WebDataset tars",
            Input(tars_of_thumbnails, 100_000),
            [_OURS, best("tar")],
            [faster(0.8, than="best"), memory()],
        ),
        Case(
            "tar-photos",
            "20,000 JPEGs of 100 KB and their classes in WebDataset tars",
            Input(tars_of_photos, 20_000),
            [_OURS, best("tar")],
            [faster(0.8, than="best"), memory()],
        ),
        growth("tar", "an HDF5 file of 0.2 and 2 GiB in a tar", Input(tar_of_arrays, PICTURES_IN_2_GIB)),
    ]
}
