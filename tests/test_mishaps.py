"""Random mishaps of a lab's folder give the right dataset or a stop, in a first run and in an append.

Each lab numbers its samples, and computes every value from that number, so any record can be checked alone.
"""

import gzip
import io
import shutil
import tempfile
from pathlib import Path

import h5py
import netCDF4
import nibabel
import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from PIL import Image

from beam_jobs.convert import convert
from shardwright import ShardwrightError, open_dataset
from tests.without_beam import without_beam

HALVES = {"fractions": {"train": 0.5, "test": 0.5}}


class Lab:
    """Writes its data a part at a time. A mishap changes how a part is saved, and not what it means."""

    rows = 6
    keeps_copies = False

    def numbers(self, part):
        return np.arange(self.rows) + part * self.rows

    def copy(self, path, mishaps):
        if "copy" in mishaps:
            shutil.copy(path, path.with_stem(f"{path.stem} (1)"))
        if "gzipped copy" in mishaps:
            path.with_name(f"{path.name}.gz").write_bytes(gzip.compress(path.read_bytes()))


class Tables(Lab):
    mishaps = ("copy", "gzipped copy", "swapped columns", "cp1251", "utf-16", "NA", "second header")

    def recipe(self, root):
        features = {"v": {"expr": "columns('a', 'c')"}, "site": {}, "code": {}, "y": {}}
        return {"source": {"path": str(root)}, "features": features, "weights": {"label": "y"}}

    def write(self, root, part, mishaps):
        n = self.numbers(part)
        sites = [f"Киев {i}" for i in n]
        table = pd.DataFrame({"site": sites, "a": n, "b": n + 100, "c": n + 200, "z": n + 300, "y": n % 2})
        if "swapped columns" in mishaps:
            table = table[["site", "a", "z", "c", "b", "y"]]
        table["code"] = [("NA" if "NA" in mishaps else "FR", "US", "DE")[i % 3] for i in n]
        lines = table.to_csv(index=False).splitlines(keepends=True)
        if "second header" in mishaps:
            lines.insert(1, "name,m,m,m,m,class,name\n")
        encoding = next((name for name in ("cp1251", "utf-16") if name in mishaps), "utf-8")
        (path := root / f"run{part}.csv").write_text("".join(lines), encoding=encoding)
        self.copy(path, mishaps)

    def check(self, sample):
        n = int(sample["v"][0])
        # Swapped in the first file, the range rightly spans `z`.
        assert sample["v"].tolist() in ([n, n + 100, n + 200], [n, n + 300, n + 200])
        assert sample["site"] == f"Киев {n}" and sample["y"] == n % 2
        assert sample["code"] in (("NA", "FR"), ("US",), ("DE",))[n % 3]
        return n, int(sample["v"][1]) - n


class Arrays(Lab):
    mishaps = ("copy", "x one row off", "w one row off", "y never written", "other units")

    def recipe(self, root):
        return {"source": {"path": str(root)}, "weights": {"label": "y"}}

    def write(self, root, part, mishaps):
        n = self.numbers(part)
        x, w = np.outer(n, [1.0, 2.0, 3.0]), n * 1000.0
        with h5py.File(path := root / f"run{part}.h5", "w") as file:
            file["x"] = x[1:] if "x one row off" in mishaps else x
            w = w / 1000 if "other units" in mishaps else w
            file["w"] = w[1:] if "w one row off" in mishaps else w
            file["w"].attrs["units"] = "GeV" if "other units" in mishaps else "MeV"
            y = file.create_dataset("y", n.shape, "i8")
            if "y never written" not in mishaps:
                y[:] = n % 2
        self.copy(path, mishaps)

    def check(self, sample):
        n = int(sample["x"][0])
        assert sample["x"].tolist() == [n, 2 * n, 3 * n] and sample["y"] == n % 2
        assert sample["w"] in (n, n * 1000)
        return n, sample["w"] / n if n else None


class TablePairs(Lab):
    mishaps = ("lost rows", "sorted labels", "upper case key")

    def recipe(self, root):
        files = {"x": f"{root}/X_{{run}}.csv", "y": f"{root}/y_{{run}}.csv"}
        return {"source": {"files": files}, "features": {"x": "x/value", "y": "y/value"}}

    def write(self, root, part, mishaps):
        n = self.numbers(part)
        x, y = pd.DataFrame({"id": n, "value": n + 0.5}), pd.DataFrame({"id": n, "value": n * 7})
        if "lost rows" in mishaps:
            x, y = x.drop(index=1), y.drop(index=4)
        if "sorted labels" in mishaps:
            y = y[::-1]
        if "upper case key" in mishaps:
            y = y.rename(columns={"id": "ID"})
        x.to_csv(root / f"X_{part}.csv", index=False)
        y.to_csv(root / f"y_{part}.csv", index=False)

    def check(self, sample):
        assert sample["y"] == int(sample["x"]) * 7
        return int(sample["x"]), None


class Grids(Lab):
    mishaps = ("copy", "packed", "swapped axes", "reversed latitudes")

    def recipe(self, root):
        return {"source": {"path": str(root)}, "features": ["t"], "explode": "rows"}

    def write(self, root, part, mishaps):
        lat = np.arange(4.0)[:: -1 if "reversed latitudes" in mishaps else 1]
        t = self.numbers(part)[:, None, None] * 100.0 + lat[:, None] * 10 + np.arange(4)
        axes = ("time", "lon", "lat") if "swapped axes" in mishaps else ("time", "lat", "lon")
        with netCDF4.Dataset(path := root / f"year{part}.nc", "w") as file:
            for name, values in {"time": self.numbers(part), "lat": lat, "lon": np.arange(4.0)}.items():
                file.createDimension(name, len(values))
                file.createVariable(name, "f8", name)[:] = values
            variable = file.createVariable("t", "i2" if "packed" in mishaps else "f8", axes)
            if "packed" in mishaps:
                variable.scale_factor, variable.add_offset = 0.5, 100.0 * part
            variable[:] = t.swapaxes(1, 2) if "swapped axes" in mishaps else t
        self.copy(path, mishaps)

    def check(self, sample):
        n = int(sample["t"].min()) // 100
        pattern = sample["t"] - 100 * n
        assert sorted(pattern.ravel()) == [10 * lat + lon for lat in range(4) for lon in range(4)]
        return n, pattern.tobytes()


class Scans(Lab):
    rows = 1
    keeps_copies = True
    mishaps = ("flipped mask", "shifted mask", "smaller mask", "copy")

    def recipe(self, root):
        files = {"image": f"{root}/images/{{case}}.nii", "mask": f"{root}/masks/{{case}}.nii"}
        return {"source": {"files": files}, "weights": {"label": "mask"}}

    def write(self, root, part, mishaps):
        image = (np.arange(6 * 5 * 5).reshape(6, 5, 5) + 1000 * part).astype("i2")
        mask, affine = (image % 1000 < 40).astype("u1"), np.eye(4)
        if "flipped mask" in mishaps:
            mask, affine[0] = mask[::-1], (-1, 0, 0, 5)
        if "shifted mask" in mishaps:
            mask, affine[1, 3] = np.roll(mask, -1, axis=1), 1
        if "smaller mask" in mishaps:
            mask = mask[:3]
        for folder, array, placement in (("images", image, np.eye(4)), ("masks", mask, affine)):
            (root / folder).mkdir(exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(array, placement), path := root / folder / f"case{part}.nii")
            self.copy(path, mishaps)

    def check(self, sample):
        assert np.array_equal(sample["mask"], sample["image"] % 1000 < 40)
        return int(sample["image"].min()) // 1000, None


class Photos(Lab):
    rows = 2
    keeps_copies = True
    mishaps = ("copy", "sub-folder", "unknown suffix")

    def recipe(self, root):
        return {"source": {"path": f"{root}/{{label}}/*"}, "weights": {"label": "label"}}

    def write(self, root, part, mishaps):
        for n in self.numbers(part):
            folder = root / ("cat", "dog")[n % 2] / ("more" if "sub-folder" in mishaps and n % 2 else "")
            folder.mkdir(parents=True, exist_ok=True)
            path = folder / f"{n}.{'heic' if 'unknown suffix' in mishaps and n % 2 else 'png'}"
            Image.new("L", (8, 8), int(n)).save(path, "png")
            self.copy(path, mishaps)

    def check(self, sample):
        n = Image.open(io.BytesIO(sample["image"])).getpixel((0, 0))
        assert sample["label"] == ("cat", "dog")[n % 2]
        return n, None


def contents(lab, output):
    """Check each record, and return the splits in which each sample's number stands."""
    splits, meanings = {}, set()
    dataset = open_dataset(output)
    for split in dataset.splits:
        for sample in dataset.samples(split):
            number, meaning = lab.check(sample)
            splits.setdefault(number, []).append(split)
            meanings.add(meaning)
    assert len(meanings - {None}) <= 1, "one feature holds two meanings"
    return splits


@pytest.mark.parametrize("lab", [Tables, Arrays, TablePairs, Grids, Scans, Photos])
@settings(max_examples=40, phases=[Phase.generate])
@given(data=st.data())
def test_the_right_dataset_or_a_stop(lab, data):
    lab = lab()
    some = st.sets(st.sampled_from(lab.mishaps), min_size=1, max_size=2)
    mishaps = data.draw(st.dictionaries(st.integers(0, 3), some, max_size=2), label="mishaps by part")
    nights = data.draw(st.sampled_from([[4], [2, 4], [3, 4]]), label="parts after each night")
    splits = HALVES | {"seed": data.draw(st.integers(0, 20), label="seed")}
    with tempfile.TemporaryDirectory() as folder, without_beam():
        root, output, before, written = Path(folder, "raw"), Path(folder, "out"), None, 0
        root.mkdir()
        for parts in nights:
            for part in range(written, parts):
                lab.write(root, part, mishaps.get(part, ()))
            written = parts
            try:
                convert(None, output, recipe={"version": 1, "splits": splits, **lab.recipe(root)})
            except ShardwrightError as error:
                assert any(part < parts for part in mishaps), f"sound files were refused: {error}"
                if before:
                    assert contents(lab, output) == before
                return
            before = contents(lab, output)
            assert sorted(before) == list(range(parts * lab.rows)), "samples were lost"
            assert all(len(set(found)) == 1 for found in before.values()), "a sample is in two splits"
            assert lab.keeps_copies or all(len(found) == 1 for found in before.values()), (
                "samples were doubled"
            )
