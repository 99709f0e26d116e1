import numpy as np

from shardwright.numpytf import numpytf_count
from tests.shardwright.test_numpytf import NAME, numbers_in


def test_the_job_writes_this_form(convert):
    images = np.arange(10, dtype=np.int8).repeat(2).reshape(10, 1, 2)
    dataset = convert({NAME: images}, output={"encoding": "tensor", "sidecars": ["numpytf"]})
    path = dataset / "train-00000.tfrecord"
    assert (numpytf_count(path), numbers_in(path)) == (10, list(range(10)))
