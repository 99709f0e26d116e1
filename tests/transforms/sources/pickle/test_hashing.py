import collections
import itertools
import pickle

import pandas as pd
import pytest

from shardwright.errors import SourceError
from transforms.sources.api import ReadOptions
from transforms.sources.pickle import hashing
from transforms.sources.pickle.contents import open_source
from transforms.sources.pickle.unpickler import load_bytes


def opcodes(value):
    return pickle.dumps(value, 2)[2:-1]


@pytest.fixture(scope="module", params=["integers", "tuples"])
def keys(request):
    """The opcodes of many keys with one hash."""
    if request.param == "integers":
        return [opcodes(n * (2**61 - 1)) for n in range(1, 1 << 16)]
    twins = [opcodes(-1), opcodes(-2)]
    return [b"(" + b"".join(items) + b"t" for items in itertools.product(twins, repeat=16)]


@pytest.mark.parametrize(
    ("start", "each", "end"),
    [
        (b"}(", b"N", b"u"),
        (b"(", b"N", b"d"),
        (b"}", b"Ns", b""),
        (b"\x8f(", b"", b"\x90"),
        (b"(", b"", b"\x91"),
        (b"ccollections\nOrderedDict\n(", b"N\x86", b"l\x85R"),
    ],
)
def test_keys_of_one_hash_are_refused(keys, start, each, end, monkeypatch):
    monkeypatch.setattr(hashing, "FREE_SECONDS", 0.05)
    monkeypatch.setattr(hashing, "SECONDS_PER_MIB", 0)
    with pytest.raises(SourceError, match="share one hash"):
        load_bytes(start + each.join(keys) + each + end + b".")


@pytest.mark.parametrize("protocol", range(6))
def test_dicts_and_sets_load_as_pickle_loads_them(protocol):
    shared = {"u": b"du\x90\x91"}
    value = [dict.fromkeys(range(5000), shared), collections.OrderedDict(a=1, b={}), {(1, 2): None}]
    value += [set(range(3000)), frozenset("ab")] * (protocol >= 4)
    assert load_bytes(pickle.dumps(value, protocol)) == value


@pytest.mark.parametrize("trusted", [False, True])
def test_index_levels_of_one_name_are_both_kept(tmp_path, trusted):
    index = pd.MultiIndex.from_arrays([[1, 2], [3, 4]], names=["k", "k"])
    pd.DataFrame({"a": [5, 6]}, index).to_pickle(tmp_path / "f.pkl")
    with open_source(str(tmp_path / "f.pkl"), ReadOptions(trusted=trusted)) as source:
        shown = {name: "int64" for name, field in source.fields.items() if not field.hidden}
        found = {name: column.values.tolist() for name, column in source.read(shown, (slice(0, 2),)).items()}
    assert found == {"a": [5, 6], "k": [1, 2], "k.1": [3, 4]}
