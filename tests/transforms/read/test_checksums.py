import numpy as np
import pytest

from transforms.read import fingerprints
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
    assert fingerprints.fingerprint_and_check(str(path), spans, 2) == fingerprints.fingerprint(str(path))
    assert confirmed == (["y"] if damaged else ["x", "y"])
