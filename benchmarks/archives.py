"""The cases for tar archives, with their inputs."""

import io
import tarfile
import tempfile
from pathlib import Path

from numpy.random import Generator

from benchmarks import inputs
from benchmarks.case import Contender

_PER_SHARD = 5000


def web_dataset(folder: Path, rng: Generator, samples: int) -> int:
    """The JPEGs of the case photos, each with a .cls file, in tars of 5,000."""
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
