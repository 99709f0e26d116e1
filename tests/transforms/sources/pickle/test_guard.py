import contextlib
import gzip
import os
import pickle
import sys

import numpy as np
import pandas as pd
import pytest

from shardwright.errors import SourceError
from tests.transforms.sources.arrays import lists_of, open_file, refusals_under_a_cap
from transforms.sources.pickle.unpickler import load_bytes, load_pickle

RECONSTRUCT, RECONSTRUCT_ARGUMENTS, _ = np.ones(1).__reduce__()
SCALAR = np.float64(1).__reduce__()[0]
FROM_BUFFER = np.ones(1).__reduce_ex__(5)[0]


class Call:
    """Pickles as any call, with any state."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def array_with(shape, dtype, data):
    return Call(RECONSTRUCT, RECONSTRUCT_ARGUMENTS, (1, shape, dtype, False, data))


@pytest.fixture(params=["mkdir", "eval", "loads", "save"])
def payload(request, tmp_path):
    made = tmp_path / "ran.npy"
    mkdir = Call(os.mkdir, (str(made),))
    return made, {
        "mkdir": mkdir,
        "eval": Call(eval, (f"__import__('os').mkdir({str(made)!r})",)),
        "loads": Call(pickle.loads, (pickle.dumps(mkdir),)),
        "save": Call(np.save, (str(made), 1)),
    }[request.param]


@pytest.mark.parametrize("name", ["a.pkl", "a.npy", "a.npz"])
def test_a_function_runs_only_if_the_source_is_trusted(tmp_path, payload, name):
    (made, call), path = payload, tmp_path / name
    with open(path, "wb") as file:
        if name == "a.pkl":
            pickle.dump({"x": call, "y": [1]}, file)
        elif name == "a.npy":
            np.save(file, {"x": call, "y": [1]})
        else:
            np.savez(file, x=call, y=[1])
    with open_file(path) as source:
        assert lists_of(source, "y") == [1] and "source.trusted" in source.fields["x"].problem
    assert not made.exists()
    open_file(path, trusted=True).close()
    assert made.exists()


@pytest.mark.parametrize(
    "content", [b"cthis\ns\n.", b"(ithis\ns\n.", b"\x80\x04\x8c\x04this\x8c\x03s.x\x93)\x81."]
)
def test_naming_a_module_does_not_import_it(content):
    assert load_bytes(content) is not None and "this" not in sys.modules


def test_a_file_of_nothing_but_a_call_names_it(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Call(os.getcwd, ())))
    with pytest.raises(SourceError, match=r"getcwd.*source\.trusted"):
        open_file(tmp_path / "a.pkl")


UNFLAGGED_OBJECTS = Call(np.dtype, ("O8", False, True), (3, "|", None, None, None, -1, -1, 0))
UNFLAGGED_RECORDS = Call(
    np.dtype, ("V8", False, True), (3, "|", None, ("a",), {"a": (np.dtype("O"), 0)}, 8, 1, 0)
)
OUTSIDE = Call(
    np.dtype, ("V8", False, True), (3, "|", None, ("a",), {"a": (np.dtype("i8"), 1 << 20)}, 8, 1, 0)
)


@pytest.mark.parametrize("dtype", [np.dtype("O"), UNFLAGGED_OBJECTS, UNFLAGGED_RECORDS, OUTSIDE, "O"])
def test_bytes_are_never_taken_for_pointers(dtype):
    address = b"\x01" * 8
    for value in (
        array_with((1,), dtype, address),
        array_with((9,), dtype, [1]),
        Call(SCALAR, (dtype, address)),
        Call(FROM_BUFFER, (address, dtype, (1,), "C")),
    ):
        with pytest.raises(SourceError, match="cannot be read"):
            load_bytes(pickle.dumps(value))
    assert not isinstance(load_bytes(pickle.dumps(Call(np.ndarray, ((1,), "O", address)))), np.ndarray)


def test_no_object_can_be_given_an_address_for_numpy_to_read():
    interface = {"__array_interface__": {"data": (1, False), "shape": (8,), "typestr": "|u1", "version": 3}}
    for start in (b"cmy\nThing\n)R", b"cmy\nThing\n", b"ccollections\nOrderedDict\n)R", b"cnumpy\ndtype\n"):
        for state in (interface, (None, interface)):
            with contextlib.suppress(SourceError):
                value = load_bytes(start + pickle.dumps(state, 2)[2:-1] + b"b.")
                assert not hasattr(value, "__array_interface__")


def doubling(container, levels):
    value = container([1])
    for _ in range(levels):
        value = container([value, value])
    return pickle.dumps(value)


def test_small_files_that_ask_for_much_are_refused_in_little_time_and_memory(tmp_path):
    huge, block = (1 << 40).to_bytes(8, "little"), np.zeros(1 << 20, "u1")
    loop = []
    loop.append(loop)
    wide = np.dtype([("o", "O"), ("pad", "V1000000000")])
    cases = [
        (b"\x80\x04\x8e" + huge, "limit"),
        (b"\x80\x05\x96" + huge, "limit"),
        (b"\x80\x04\x95" + huge + b"K", "cut short"),
        (b"\x80\x02Nr\xff\xff\xff\x7f.", "impossible index"),
        (b"Np2000000000\n.", "impossible index"),
        (pickle.dumps(Call(bytearray, (1 << 40,))), "cannot be read"),
        (pickle.dumps(array_with((1 << 40,), np.dtype("O"), [])), "cannot be read"),
        (pickle.dumps(array_with((1 << 40,), np.dtype("f8"), b"")), "cannot be read"),
        (pickle.dumps(array_with((9,), wide, [(1, b"")] * 9)), "limit"),
        (pickle.dumps(range(1 << 60)), "limit"),
        (pickle.dumps([block] * 100_000), "limit"),
        (doubling(list, 30), "limit"),
        (b"\x80\x04}" + doubling(tuple, 80)[11:-1] + b"Ns.", "nested"),
        (b"\x80\x02})" + b"\x85" * 1_000_000 + b"Ns.", "nested"),
        (b"\x80\x02" + b"]" * 1_000_000 + b"a" * 999_999 + b".", "nested"),
        (pickle.dumps(loop), "holds itself"),
        (pickle.dumps([{key: 1} for key in range(100_000)]), "share few"),
        (gzip.compress(b"\x80\x02" + b"N" * 30_000_000), "limit"),
    ]
    paths = [tmp_path / f"{number}.pkl" for number in range(len(cases))]
    for path, (content, _) in zip(paths, cases, strict=True):
        path.write_bytes(content)
    said = enumerate(zip(refusals_under_a_cap(paths), cases, strict=True))
    assert [(number, line) for number, (line, (_, word)) in said if word not in line] == []


def test_every_truncation_is_an_error(tmp_path):
    content = pickle.dumps({"x": np.arange(40), "y": ["a", 1.5]})
    for size in range(len(content)):
        (tmp_path / "a.pkl").write_bytes(content[:size])
        with pytest.raises(SourceError, match="cut short"):
            load_pickle(tmp_path / "a.pkl")


def test_frames_whose_parts_do_not_fit(tmp_path):
    unequal, badly_named = pd.DataFrame({"n": pd.array([1, None])}), pd.DataFrame({"n": [1]})
    unequal["n"].array._mask = np.ones(3, bool)
    badly_named.index = pd.Index([5], name=Call(os.getcwd, ()))
    for frame in (unequal, badly_named):
        (tmp_path / "a.pkl").write_bytes(pickle.dumps(frame))
        with pytest.raises(SourceError, match="unknown layout"):
            open_file(tmp_path / "a.pkl")
