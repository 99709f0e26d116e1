"""The reader and the job agree: weights attached on reading equal those that the job stores."""

import numpy as np
import pytest

from beam_jobs.convert import convert
from shardwright import open_dataset
from tests.shardwright.example.samples import bits

RNG = np.random.default_rng(0)
CLASSES = RNG.permutation(np.repeat([0, 1, 2], [18, 9, 3]))
CASES = {
    "text": (np.array(["é", "b", "c"])[CLASSES], {}, {}),
    "bytes": (np.array([b"a", b"b", "é".encode()])[CLASSES], {}, {}),
    "one_hot": (np.eye(3, dtype=np.float32)[CLASSES], {}, {}),
    "column": (np.stack([RNG.random(30), CLASSES], axis=1), {"column": 1}, {}),
    "padded_tiles": (CLASSES.reshape(5, 6), {}, {"explode": {"tiles": [4, 4], "edge": "pad"}}),
}


@pytest.mark.parametrize(("labels", "weights", "recipe"), CASES.values(), ids=CASES)
def test_attached_weights_equal_stored_ones(tmp_path, labels, weights, recipe):
    source = tmp_path / "source.npz"
    np.savez(source, x=RNG.random(labels.shape), y=labels)
    for name, stored in {"attached": {}, "stored": {"feature": "w"}}.items():
        full = {"version": 1, "weights": {"label": "y", **weights, **stored}, **recipe}
        convert([str(source)], str(tmp_path / name), recipe=full)
    expected = [bits(sample["w"]) for sample in open_dataset(tmp_path / "stored").samples("train")]
    assert len({weight for *_, weight in expected}) >= 3
    attached = open_dataset(tmp_path / "attached")
    for read in (attached.samples, attached.to_tf):
        assert [bits(sample["w"]) for sample in read("train", weights="w")] == expected
