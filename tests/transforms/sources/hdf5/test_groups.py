import pickle

import h5py
import numpy as np
import pytest

from shardwright.errors import SourceError
from transforms.sources.api import ReadOptions
from transforms.sources.hdf5 import list_groups
from transforms.sources.registry import open_source


@pytest.fixture
def demos(tmp_path):
    with h5py.File(tmp_path / "demos.h5", "w") as file:
        for number in range(3):
            file[f"data/demo_{number}/obs/state"] = np.arange(4) + number
            file[f"data/demo_{number}"].attrs["reward"] = number
        file["data/total"] = 12
        file["data/up"] = h5py.SoftLink("/")
        file["data/lost"] = h5py.ExternalLink("gone.h5", "/")
    return str(tmp_path / "demos.h5")


def test_groups_are_listed_by_depth_and_a_broken_link_is_not_lost(demos):
    assert list_groups(demos, 1) == ["data"]
    assert list_groups(demos, 2) == ["data/demo_0", "data/demo_1", "data/demo_2", "data/lost"]
    with pytest.raises(SourceError, match=r"gone\.h5, which is missing"):
        open_source(demos, None, ReadOptions(group="data/lost"))
    with pytest.raises(SourceError, match="'data/lost'"):
        list_groups(demos, 3)


def test_a_group_stands_for_the_file_also_when_reopened(demos):
    with open_source(demos, None, ReadOptions(group="data/demo_2")) as source:
        assert set(source.fields) == {"obs/state", "@reward"}
        opener = pickle.dumps(source.opener())
    with pickle.loads(opener)() as source:
        assert source.read({"obs/state": "int64"}, (slice(1, 3),))["obs/state"].values.tolist() == [3, 4]
        assert source.read({"@reward": "int64"}, ())["@reward"].values.tolist() == [2]
