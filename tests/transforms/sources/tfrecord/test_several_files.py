"""Another program's shards make one dataset, however it dealt the records out."""

from itertools import pairwise

import pytest

from tests.transforms.sources.tfrecord.test_records import example, write

SAMPLES = [
    {"i": [0], "f": [0.5], "b": [b"a"]},
    {"i": [1], "f": [1.5], "b": [b"b"]},
    {"i": [0], "f": [1.0, 2.0], "b": [b"c"], "i/more": [7]},
    {"i": [1], "f": [3.0, 4.0], "b": [], "i/more": [8]},
]


@pytest.mark.parametrize("cuts", [(0, 2, 4), (0, 1, 2, 3, 4), (0, 0, 4, 4)])
@pytest.mark.parametrize("step", [1, -1])
def test_shards_give_what_one_file_of_their_records_gives(cuts, step, tmp_path, run):
    records = [example(sample) for sample in SAMPLES[::step]]
    (folder := tmp_path / "shards").mkdir()
    for number, (start, stop) in enumerate(pairwise(cuts)):
        path = folder / f"{number}.tfrecord"
        write(path, records[start:stop]) if start < stop else path.touch()

    found = run(folder, weights={"label": "i"})
    whole = run(write(tmp_path / "whole.tfrecord", records), weights={"label": "i"})

    def contents(dataset):
        return [{name: repr(value) for name, value in each.items()} for each in dataset.samples("train")]

    assert contents(found) == contents(whole)
    assert [each["f"].tolist() for each in found.samples("train")] == [each["f"] for each in SAMPLES[::step]]
