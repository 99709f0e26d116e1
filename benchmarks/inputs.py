"""Seeded inputs. Each generator fills a folder and returns the number of samples in it."""

import io
import math
import os
import pickle
import shutil
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.random import Generator
from PIL import Image

from benchmarks.peers.wire import write_rows

_PICTURE = (32, 32, 3)
_PICTURE_BLOCK = 4096
_ELEMENT_FIELDS = (
    "typ pt eta phi e layer depth charge trajpoint eta_ecal phi_ecal eta_hcal phi_hcal "
    "muon_dt_hits muon_csc_hits"
)
_PARTICLE_FIELDS = "typ pt eta phi e px py pz charge"


@dataclass(frozen=True)
class Input:
    make: Callable[[Path, Generator, int], int]
    amount: int  # Of files, rows or events, at scale 1.

    def generate(self, root: Path, scale: float) -> tuple[Path, int]:
        """Its folder and its number of samples. What an earlier run finished is kept."""
        amount = max(1, round(self.amount * scale))
        folder = root / f"{self.make.__name__}-{amount}"
        finished = folder.with_suffix(".samples")
        if not (finished.exists() and folder.exists()):
            finished.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir(parents=True)
            finished.write_text(str(self.make(folder, np.random.default_rng(0), amount)))
        return folder, int(finished.read_text())


def _counts(rng: Generator, shape: tuple[int, ...], mean: float, dtype: str) -> np.ndarray:
    """Close to Poisson, by a table of its quantiles: many times faster than drawing each value."""
    quantiles = np.sort(rng.poisson(mean, 1 << 16))[128::256].astype(dtype)
    return quantiles[np.frombuffer(rng.bytes(math.prod(shape)), np.uint8)].reshape(shape)


def _labels(rng: Generator, count: int) -> np.ndarray:
    shares = 0.7 ** np.arange(10)
    return rng.choice(10, count, p=shares / shares.sum())


def _write_hdf5(path: Path, **arrays: np.ndarray) -> None:
    with h5py.File(path, "w") as file:
        file.update(arrays)


def _cubes(folder: Path, rng: Generator, files: int, side: int, mean: float) -> None:
    for number in range(files):
        full = _counts(rng, (side, side, side, 4), mean, "int16")
        _write_hdf5(folder / f"{number:05d}.hdf5", full=full, unitPar=rng.random(4, np.float32))


def cubes(folder: Path, rng: Generator, files: int) -> int:
    _cubes(folder, rng, files, 256, 40)
    return 8 * files


def sparse_cubes(folder: Path, rng: Generator, files: int) -> int:
    _cubes(folder, rng, files, 256, 0.5)
    return 8 * files


def tiny_cubes(folder: Path, rng: Generator, files: int) -> int:
    """For tiles of 2."""
    _cubes(folder, rng, files, 8, 40)
    return 64 * files


def images(folder: Path, rng: Generator, rows: int) -> int:
    np.savez(
        folder / "images.npz", x=rng.integers(256, size=(rows, 28, 28), dtype="u1"), y=_labels(rng, rows)
    )
    return rows


def _alike_files(folder: Path, rng: Generator, names: list[str], shape: tuple[int, ...]) -> int:
    """Each is a file that h5py wrote, with new values in place: many times faster than writing each."""
    template = io.BytesIO()
    with h5py.File(template, "w") as file:
        file.update(x=np.zeros(shape, "u1"), y=np.zeros(shape[0], "i8"))
        offsets = [file[name].id.get_offset() for name in "xy"]
    data = bytearray(template.getvalue())
    x, y = np.ndarray(math.prod(shape), "u1", data, offsets[0]), np.ndarray(shape[0], "i8", data, offsets[1])
    for name, labels in zip(names, _labels(rng, len(names) * len(y)).reshape(len(names), -1), strict=True):
        x[:], y[:] = rng.bit_generator.random_raw(len(x) // 8).view("u1"), labels
        with open(f"{folder}/{name}.h5", "wb", buffering=0) as file:
            file.write(data)
    return len(names) * len(y)


def _numbers(count: int) -> list[str]:
    return [f"{number:08d}" for number in range(count)]


def small_files(folder: Path, rng: Generator, files: int) -> int:
    return _alike_files(folder, rng, _numbers(files), (64, 28, 28))


def uneven_files(folder: Path, rng: Generator, files: int) -> int:
    """As `small_files`, but with 32 to 96 images and an attribute of its own in each, so none is a twin."""
    counts = rng.integers(32, 97, files).tolist()
    for name, count in zip(_numbers(files), counts, strict=True):
        x = rng.integers(256, size=(count, 28, 28), dtype="u1")
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file.update(x=x, y=_labels(rng, count))
            file.attrs["run"] = int(name)
    return sum(counts)


def small_files_and_one(folder: Path, rng: Generator, files: int) -> int:
    return _alike_files(folder, rng, [*_numbers(files), "new"], (64, 28, 28))


def tiny_files_and_one(folder: Path, rng: Generator, files: int) -> int:
    return _alike_files(folder, rng, [*_numbers(files), "new"], (1, 8, 8))


def nights(folder: Path, rng: Generator, count: int) -> int:
    """`dataset` has taken a file of 3 MB from `raw` on each night, and one more file waits there."""
    from beam_jobs.convert import convert

    (folder / "raw").mkdir()
    samples = 0
    for night in _numbers(count + 1):
        if samples:
            convert(folder / "raw", folder / "dataset", label="y", workers=1)
        samples += _alike_files(folder / "raw", rng, [night], (1000, *_PICTURE))
    return samples


def photos(folder: Path, rng: Generator, files: int) -> int:
    """JPEGs of 64 to 192 pixels a side, in `split/class/`. 64 recur, each time with another comment."""
    stock = []
    for size in rng.integers(64, 193, (64, 2)).tolist():
        encoded = io.BytesIO()
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype="u1")).resize(size).save(encoded, "JPEG")
        stock.append(encoded.getvalue())
    for number, (name, label) in enumerate(zip(_numbers(files), _labels(rng, files), strict=True)):
        place = f"{folder}/{'train' if number % 10 else 'test'}/class_{label}"
        os.makedirs(place, exist_ok=True)
        jpeg = stock[number % len(stock)]
        with open(f"{place}/{name}.jpg", "wb", buffering=0) as file:
            file.write(jpeg[:20] + b"\xff\xfe\x00\x0a" + name.encode() + jpeg[20:])  # After JFIF's segment.
    return files


def _picture_blocks(rng: Generator, rows: int) -> Iterator[np.ndarray]:
    """Compressible pictures. Each starts with its own number, so a few can serve many times over."""
    stock = _counts(rng, (min(rows, _PICTURE_BLOCK), math.prod(_PICTURE)), 0.2, "uint8")
    for start in range(0, rows, _PICTURE_BLOCK):
        block = stock[: rows - start]
        block[:, :8] = np.arange(start, start + len(block), dtype="<u8")[:, None].view(np.uint8)
        yield block.reshape(-1, *_PICTURE)


def _write_npy(file: Any, rng: Generator, rows: int) -> None:
    header = {"descr": "|u1", "fortran_order": False, "shape": (rows, *_PICTURE)}
    np.lib.format.write_array_header_1_0(file, header)
    for block in _picture_blocks(rng, rows):
        file.write(block.tobytes())


def one_hdf5(folder: Path, rng: Generator, rows: int) -> int:
    """Sorted by class."""
    with h5py.File(folder / "pictures.h5", "w") as file:
        file["y"] = np.sort(_labels(rng, rows))
        x = file.create_dataset("x", (rows, *_PICTURE), "u1")
        for start, block in zip(range(0, rows, _PICTURE_BLOCK), _picture_blocks(rng, rows), strict=True):
            x[start : start + len(block)] = block
    return rows


def one_npy(folder: Path, rng: Generator, rows: int) -> int:
    with (folder / "x.npy").open("wb") as file:
        _write_npy(file, rng, rows)
    return rows


def tfrecords(folder: Path, rng: Generator, rows: int) -> int:
    """Pictures sorted by class, in files of 200 MB."""
    labels = np.sort(_labels(rng, rows))
    for number, block in enumerate(_picture_blocks(rng, rows)):
        with (folder / f"part-{number // 16:03d}.tfrecord").open("ab") as file:
            write_rows(file, {"x": block, "y": labels[number * _PICTURE_BLOCK :][: len(block)]})
    return rows


def compressed_npz(folder: Path, rng: Generator, rows: int) -> int:
    with zipfile.ZipFile(folder / "pictures.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        with archive.open("x.npy", "w", force_zip64=True) as member:
            _write_npy(member, rng, rows)
        with archive.open("y.npy", "w") as member:
            np.save(member, _labels(rng, rows))
    return rows


def gzip_rows(folder: Path, rng: Generator, rows: int) -> int:
    """Detector hits, 4 KiB a row. 32 chunks, deflated as h5py would, recur; `id` tells the rows apart."""
    chunk = (256, 32, 32)
    stock = [zlib.compress(_counts(rng, chunk, 0.2, "f4") * rng.random(chunk, "f4"), 4) for _ in range(32)]
    with h5py.File(folder / "hits.h5", "w") as file:
        file.update(id=np.arange(rows), y=_labels(rng, rows))
        x = file.create_dataset(
            "x", (rows, *chunk[1:]), "f4", chunks=chunk, maxshape=(None, *chunk[1:]), compression="gzip"
        )
        for start in range(0, rows, chunk[0]):
            x.id.write_direct_chunk((start, 0, 0), stock[rng.integers(len(stock))])
    return rows


def _write_csv(folder: Path, rng: Generator, rows: int, columns: dict[str, Any]) -> int:
    pyarrow.csv.write_csv(pa.table({**columns, "y": _labels(rng, rows)}), folder / "table.csv")
    return rows


def float_csv(folder: Path, rng: Generator, rows: int) -> int:
    return _write_csv(folder, rng, rows, {f"f{n}": rng.standard_normal(rows, "f4") for n in range(16)})


def narrow_csv(folder: Path, rng: Generator, rows: int) -> int:
    return _write_csv(folder, rng, rows, {f"f{n}": rng.standard_normal(rows, "f4") for n in range(99)})


def wide_csv(folder: Path, rng: Generator, rows: int) -> int:
    return _write_csv(folder, rng, rows, {f"f{n}": rng.standard_normal(rows, "f4") for n in range(9_999)})


def many_classes(folder: Path, rng: Generator, classes: int) -> int:
    np.savez(folder / "rows.npz", x=rng.random(2 * classes, "f4"), y=np.arange(2 * classes) // 2)
    return 2 * classes


def grouped_rows(folder: Path, rng: Generator, rows: int) -> int:
    """Groups of three rows, which lie anywhere in the file."""
    group = rng.permutation(rows) // 3
    np.savez(folder / "rows.npz", x=rng.random((rows, 8), "f4"), y=_labels(rng, rows), group=group)
    return rows


def flat_parquet(folder: Path, rng: Generator, rows: int) -> int:
    columns = {f"f{n}": rng.standard_normal(rows, "f4") for n in range(8)} | {"y": _labels(rng, rows)}
    pyarrow.parquet.write_table(
        pa.table(columns), folder / "table.parquet", row_group_size=1 << 17, use_dictionary=False
    )
    return rows


def jets(folder: Path, rng: Generator, count: int) -> int:
    """Jets of 10 to 89 particles, a file for each process. Those that pass jets.yaml's cut are counted."""
    group = min(count, 5000)
    offsets = np.append(0, rng.integers(10, 90, group).cumsum()).astype("i4")
    draws = {"part_pt": rng.standard_exponential, "part_eta": rng.standard_normal, "part_phi": rng.random}
    stock = {name: pa.ListArray.from_arrays(offsets, draw(offsets[-1], "f4")) for name, draw in draws.items()}
    passed = 0
    for process, share in {"qcd": 0.5, "top": 0.25, "w": 0.15, "z": 0.1}.items():
        rows = math.ceil(count * share)
        pt, eta = 180 + 100 * rng.standard_exponential(rows, "f4"), 1.2 * rng.standard_normal(rows, "f4")
        # Powers of two, so that no order of adding or multiplying changes a weight's last bit.
        event_weight = rng.choice(np.array([-0.25, 0.5, 1, 1, 2, 4], "f4"), rows)
        parts = {name: pa.chunked_array([lists] * -(-rows // group))[:rows] for name, lists in stock.items()}
        table = pa.table({"pt": pt, "eta": eta, "event_weight": event_weight, **parts})
        pyarrow.parquet.write_table(table, folder / f"{process}.parquet", group, use_dictionary=False)
        passed += int(((pt > 200) & (np.abs(eta) < 2.4)).sum())
    return passed


def mixed_csv(folder: Path, rng: Generator, rows: int) -> int:
    """Integers of 8 widths, 5 floats and 3 texts. Every second column has 5% empty cells."""
    columns = {
        dtype: rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, rows, dtype)
        for dtype in (f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
    }
    columns |= {f"f{n}": rng.standard_normal(rows, "f4") for n in range(5)}
    words = np.array(["Zürich", "calibration", "beam on, magnet off", "ok", 'the "far" detector', "run"], "O")
    columns["site"] = rng.choice(words, rows)
    columns["name"] = np.char.add("event-", rng.integers(10**9, size=rows).astype(str)).astype(object)
    columns["note"] = rng.choice(words, rows) + " / " + rng.choice(words, rows)
    with_gaps = {
        name: pa.array(values, mask=rng.random(rows) < 0.05 * (number % 2))
        for number, (name, values) in enumerate(columns.items())
    }
    return _write_csv(folder, rng, rows, with_gaps)


def _records(rng: Generator, fields: str, rows: int, types: list[int]) -> np.ndarray:
    names = fields.split()
    values = (rng.random((rows, len(names)), "f4") - 0.5) * 200
    values.flat[rng.integers(values.size, size=4)] = [np.nan, np.nan, 1e5, -1e5]
    values[:, 0] = rng.choice(types, rows)
    return values.view([(name, "f4") for name in names])[:, 0].view(np.recarray)


def mlpf_events(folder: Path, rng: Generator, files: int) -> int:
    """Five events a file, of about 4,000 rows."""

    def event(rows: int) -> dict[str, np.ndarray]:
        particles = [0, 0, 0, 0, 1, 2, 11, -11, 13, -13, 22, 22, 130, 211, 211, -211]
        return {
            "Xelem": _records(rng, _ELEMENT_FIELDS, rows, [2, 3, *[1, 4, 5, 6, 7, 8, 9, 10, 11] * 4]),
            "ycand": _records(rng, _PARTICLE_FIELDS, rows, particles),
            "ygen": _records(rng, _PARTICLE_FIELDS, rows, particles),
        }

    (folder / "raw").mkdir()
    for number in range(files):
        events = [event(rows) for rows in rng.integers(2500, 5500, 5)]
        (folder / "raw" / f"{number:05d}.pkl").write_bytes(pickle.dumps(events, protocol=4))
    return 5 * files
