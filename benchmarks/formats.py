"""The cases for Zarr, ROOT, FITS, TIFF and NIfTI, with their inputs. They need those formats' extras."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow.parquet
from numpy.random import Generator

from benchmarks import inputs
from benchmarks.case import Case, Contender
from benchmarks.cases import best, convert, faster, growth, memory
from benchmarks.inputs import Input

_CHUNK, _SIDE, _TILE = 128, 512, 64


def zarr_cube(folder: Path, rng: Generator, layers: int) -> int:
    """Counts in zstd chunks of 128 on each side. A layer of chunks holds 64 MiB, and all are alike."""
    import zarr

    shape = (layers * _CHUNK, _SIDE, _SIDE)
    array = zarr.create_group(folder / "cube.zarr").create_array(
        "x", shape=shape, chunks=(_CHUNK,) * 3, dtype="i2"
    )
    array[:_CHUNK] = rng.poisson(40, 1 << 16).astype("i2")[
        rng.integers(1 << 16, size=(_CHUNK, *shape[1:]), dtype="u2")
    ]
    for layer in range(1, layers):
        shutil.copytree(folder / "cube.zarr/x/c/0", folder / f"cube.zarr/x/c/{layer}")
    return int(np.prod(shape)) // _TILE**3


def root_jets(folder: Path, rng: Generator, count: int) -> int:
    """The jets of the Parquet case as TTrees, in zstd baskets of 5,000 entries."""
    import awkward
    import uproot

    def plain(column: pyarrow.Array) -> awkward.Array:
        if not pyarrow.types.is_list(column.type):
            return awkward.Array(column.to_numpy())
        return awkward.unflatten(column.flatten().to_numpy(), column.value_lengths().to_numpy())

    passed = inputs.jets(folder, rng, count)
    for path in list(folder.iterdir()):
        with uproot.recreate(path.with_suffix(".root"), compression=uproot.ZSTD(1)) as file:
            for batch in pyarrow.parquet.ParquetFile(path).iter_batches(5000):
                columns = dict(zip(batch.schema.names, map(plain, batch.columns), strict=True))
                if "jets" not in file:
                    file.mktree("jets", {name: column.type.content for name, column in columns.items()})
                file["jets"].extend(columns)
        path.unlink()
    return passed


def fits_table(folder: Path, rng: Generator, rows: int) -> int:
    """Spectra of 256 floats with a class."""
    from astropy.table import Table

    Table({"x": rng.random((rows, 256), "f4"), "y": rng.integers(10, size=rows)}).write(
        folder / "spectra.fits"
    )
    return rows


def tiled_tiff(folder: Path, rng: Generator, strips: int) -> int:
    """One zstd picture in tiles of 512, which is 16,384 pixels wide and grows by strips of 8 MiB."""
    import tifffile

    tile, shape = rng.poisson(40, (_SIDE, _SIDE)).astype("u1"), (strips * _SIDE, 32 * _SIDE)
    tiles = (tile for _ in range(strips * 32))
    tifffile.imwrite(
        folder / "slide.tif", tiles, shape=shape, dtype="u1", tile=tile.shape, compression="zstd"
    )
    return int(np.prod(shape)) // 256**2


def nifti_volume(folder: Path, rng: Generator, layers: int) -> int:
    """One uncompressed volume, which grows by layers of 8 MiB on its last axis."""
    import nibabel

    plane = rng.integers(999, size=(256, 256, 1), dtype="i2")
    volume = np.broadcast_to(plane, (256, 256, layers * _TILE))
    nibabel.Nifti1Image(volume, np.eye(4)).to_filename(folder / "scan.nii")
    return volume.size // _TILE**3


CUBE, JETS = Input(zarr_cube, 100), Input(root_jets, 8_000_000)
_TILES = convert(f"--tiles {_TILE},{_TILE},{_TILE}")
_JETS = Contender(
    "shardwright", "shardwright convert {in}/{{process}}.root -o {out} --recipe {here}/jets.yaml"
)

CASES = {
    case.name: case
    for case in [
        Case(
            "zarr",
            "a Zarr cube of 6.25 GiB, in tiles of 64",
            CUBE,
            [_TILES, best("zarr")],
            [faster(0.8, than="best"), memory()],
        ),
        Case(
            "root",
            "8,000,000 jets in ROOT trees, as in the case jets",
            JETS,
            [_JETS, best("root")],
            [faster(0.8, than="best"), memory()],
        ),
        growth("zarr", "a Zarr cube of 0.625 and 6.25 GiB", CUBE, _TILES),
        growth("root", "800,000 and 8,000,000 jets in ROOT trees", JETS, _JETS),
        growth("fits", "a FITS table of 0.2 and 2 GiB", Input(fits_table, 2_000_000)),
        growth("tiff", "a tiled TIFF of 0.2 and 2 GiB", Input(tiled_tiff, 250), convert("--tiles 256,256")),
        growth("nifti", "a NIfTI volume of 0.2 and 2 GiB", Input(nifti_volume, 250), _TILES),
    ]
}
