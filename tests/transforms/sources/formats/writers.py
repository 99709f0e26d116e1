"""Writes small files with each format's own library."""

import json

import numpy as np
import pyarrow as pa
import pydicom
import soundfile
import uproot
import zarr
from astropy.io import fits
from astropy.table import Table

from transforms.sources.api import ReadOptions
from transforms.sources.registry import open_source


def read(path, **options):
    """Open a source, and return its fields and the samples of each one that can be read."""
    with open_source(str(path), None, ReadOptions(**options)) as source:
        usable = {name: field for name, field in source.fields.items() if not field.problem}
        source.verify(list(usable))
        found = {}
        for name, field in usable.items():
            column = source.read({name: field.dtype}, tuple(slice(0, n) for n in field.shape[:1]))[name]
            rows = [
                np.asarray(column.sample(row, field.dtype), object if column.is_text else None).tolist()
                if present
                else None
                for row, present in enumerate(column.presence)
            ]
            found[name] = rows if field.shape else rows[0]
        return dict(source.fields), found


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])
    return path


def save_zarr(path, version=3, **arrays):
    group = zarr.open_group(path, mode="w", zarr_format=version)
    for name, array in arrays.items():
        group.create_array(name, data=array, chunks=(3, *array.shape[1:]))
    return path


def save_root(path, ntuple=False, **arrays):
    with uproot.recreate(path) as file:
        if ntuple:
            file.mkrntuple("events", arrays)
        else:
            add_tree(file, "events", **arrays)
    return path


def add_tree(file, name, **arrays):
    """Write a TTree with baskets of three entries."""
    types = {
        key: np.dtype((array.dtype, array.shape[1:])) if isinstance(array, np.ndarray) else array.type.content
        for key, array in arrays.items()
    }
    tree = file.mktree(name, types)
    for start in range(0, len(next(iter(arrays.values()))), 3):
        tree.extend({key: array[start : start + 3] for key, array in arrays.items()})


def save_fits_table(path, **arrays):
    Table(arrays).write(path, format="fits", overwrite=True)
    return path


def save_fits_image(path, image, **keywords):
    hdu = fits.PrimaryHDU(image)
    hdu.header.update(keywords)
    hdu.writeto(path, overwrite=True)
    return path


def save_json(path, lines=True, **arrays):
    rows = [
        dict(zip(arrays, row, strict=True))
        for row in zip(*(a.tolist() for a in arrays.values()), strict=True)
    ]
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows) if lines else json.dumps(rows, indent=2))
    return path


def save_arrow(path, stream=False, **arrays):
    table = pa.table({name: a.tolist() if isinstance(a, np.ndarray) else a for name, a in arrays.items()})
    with (pa.ipc.new_stream if stream else pa.ipc.new_file)(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=3)
    return path


def new_netcdf(path, format):
    import netCDF4  # Imported before hdf5plugin, it would hide that package's filters from other tests.

    return netCDF4.Dataset(path, "w", format=format)


def save_netcdf3(path, **arrays):
    with new_netcdf(path, "NETCDF3_CLASSIC") as file:
        file.createDimension("row", None)
        for name, array in arrays.items():
            inner = [file.createDimension(f"{name}{n}", size).name for n, size in enumerate(array.shape[1:])]
            file.createVariable(name, array.dtype, ("row", *inner))[:] = array
    return path


def save_sound(path, samples, rate=8000, subtype="FLOAT", **options):
    soundfile.write(path, samples, rate, subtype, **options)
    return path


def save_slice(path, pixels, z=None, **tags):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = pydicom.uid.MRImageStorage, "1.2.3.4"
    dataset.SeriesInstanceUID, dataset.Modality, dataset.PatientName = "1.2.3", "MR", "Secret^Name"
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize, generate_instance_uid=False)
    if z is not None:
        dataset.ImagePositionPatient, dataset.ImageOrientationPatient = [0, 0, z], [1, 0, 0, 0, 1, 0]
        dataset.PixelSpacing = [0.5, 0.25]
    dataset.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_series(folder, volume, heights=None, **tags):
    """Write slices without a suffix, whose names run against their order."""
    for number, pixels in enumerate(volume):
        own = {key: value[number] if isinstance(value, list) else value for key, value in tags.items()}
        save_slice(folder / f"IM{99 - number}", pixels, heights[number] if heights else 2 * number, **own)
    return folder
