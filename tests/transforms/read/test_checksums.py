import gzip
import pickle

import numpy as np
import pytest

from transforms.core.context import Job
from transforms.read import fingerprints
from transforms.read.list_files import list_sources
from transforms.read.open_file import FileOpener
from transforms.sources.api import ReadOptions
from transforms.sources.numpy.npz import open_source


@pytest.mark.parametrize("damaged", [None, 1000, 1_500_000])
def test_the_read_for_the_fingerprint_confirms_just_the_sound_members(tmp_path, monkeypatch, damaged):
    monkeypatch.setattr(fingerprints, "FINGERPRINT_PIECE", 700_001)
    path, rng = tmp_path / "a.npz", np.random.default_rng(0)
    np.savez(path, x=rng.random(300_000), y=rng.random(1000))
    if damaged:
        data = bytearray(path.read_bytes())
        data[damaged] ^= 1
        path.write_bytes(data)
    confirmed = []
    with open_source(str(path), ReadOptions()) as source:
        spans = [
            span._replace(confirm=lambda name=name: confirmed.append(name))
            for name in "xy"
            for span in source.checksummed([name])
        ]
    assert fingerprints._file_fingerprint(str(path), 2, spans) == fingerprints.fingerprint(str(path))
    assert confirmed == (["y"] if damaged else ["x", "y"])


@pytest.mark.parametrize("name", ["a.csv", "a.pkl", "a.pkl.gz"])
def test_a_file_that_is_read_whole_when_opened_needs_no_read_for_its_fingerprint(tmp_path, monkeypatch, name):
    monkeypatch.setattr(fingerprints, "FINGERPRINT_PIECE", 700_001)
    path, values = tmp_path / name, np.random.default_rng(0).random(160_000)
    data = "\n".join(["x", *map(str, values)]).encode() if name == "a.csv" else pickle.dumps({"x": values})
    path.write_bytes(gzip.compress(data, 1) if name.endswith(".gz") else data)
    expected = fingerprints.fingerprint(str(path))
    monkeypatch.delattr(fingerprints, "_file_fingerprint")
    job = Job.of({"version": 1, "source": {"path": str(path)}})
    stamp = FileOpener(job).read(list_sources(job.recipe).files[0], None).file.stamp
    assert stamp.fingerprint == expected
    assert (stamp.decompressed or [stamp.size])[0] == len(data)
