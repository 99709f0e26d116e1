"""Fuzz NPY and NPZ headers, or the unpickler, with atheris. Not part of the test suite.

    python tests/fuzz/fuzz_arrays.py numpy|pickle CORPUS_FOLDER -max_total_time=600 -timeout=10

Any input must give values or a SourceError, soon and in little memory, and must import and run nothing.
"""

import collections
import datetime
import gzip
import io
import os
import pickle
import sys
import tempfile
import warnings
import zipfile
from pathlib import Path

import atheris
import numpy as np
import pandas as pd
import scipy.sparse

with atheris.instrument_imports(include=["transforms"]):
    from shardwright.errors import SourceError
    from transforms import limits
    from transforms.sources.api import ReadOptions
    from transforms.sources.numpy import npy, npz
    from transforms.sources.pickle import contents as pickles

RECORDS = np.ones(3, [("a", ">i2"), ("b", [("c", "U2"), ("d", "f4", (2,))]), ("t", "M8[s]")])
RAGGED = np.array([np.ones(2), np.ones(3)], object)
ARRAYS = [np.arange(6.0).reshape(2, 3).T, RECORDS, np.array("text"), np.ones((2, 1), "S3"), RAGGED]


class Payload:
    def __reduce__(self):
        return os.system, ("true",)


def numpy_seeds():
    for array in ARRAYS:
        for version in ((1, 0), (3, 0)):
            np.lib.format.write_array(buffer := io.BytesIO(), array, version)
            yield from (buffer.getvalue(), gzip.compress(buffer.getvalue()), b"Z" + buffer.getvalue())
        for save in (np.savez, np.savez_compressed):
            save(buffer := io.BytesIO(), x=array, y=np.arange(2))
            yield buffer.getvalue()
    scipy.sparse.save_npz(buffer := io.BytesIO(), scipy.sparse.eye(2, format="csr"), compressed=False)
    yield buffer.getvalue()


def pickle_seeds():
    frame = pd.DataFrame({"a": pd.array([1, None]), "s": ["x", None], "c": pd.Categorical([1, 2]), "f": 0.5})
    values = [
        *ARRAYS,
        np.ones(2, [("o", "O"), ("i", "i1")]),
        np.ma.masked_array([1, 2], [True, False]),
        [{"x": RECORDS, "y": np.float32(1), "z": Payload()}, {"y": 2, "when": datetime.datetime(2020, 1, 1)}],
        collections.OrderedDict(a=(np.ones(2), [b"x", None]), b=range(2), c=bytearray(2), d=1j),
        [(np.ones(2), "cat"), (np.ones(1), "dog")],
        *(scipy.sparse.eye(2, format=kind) for kind in ("csr", "csc", "coo")),
        frame,
        frame.set_index(["s", "f"])["a"],
    ]
    for value in values:
        yield from (pickle.dumps(value, protocol) for protocol in (0, 2, 4, 5))


def read_everything(module, path):
    try:
        with module.open_source(path, ReadOptions()) as source:
            for name, field in source.fields.items():
                if field.problem or field.nbytes > 1 << 20:
                    continue
                rows = min(field.shape[0], 1000) if field.shape else 1
                column = source.read({name: field.dtype}, (slice(0, rows),) if field.shape else ())[name]
                assert len(column) == rows and len(column.values) == column.offsets[-1], name
    except SourceError:
        pass


def refuse_foreign_code(event, arguments):
    assert event not in ("os.system", "os.exec", "subprocess.Popen", "pickle.find_class"), (event, arguments)


def main():
    target, corpus = sys.argv.pop(1), Path(sys.argv[1])
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(numpy_seeds() if target == "numpy" else pickle_seeds()):
        (corpus / f"seed{number}").write_bytes(seed)
    limits.EXPANDED_BYTES = 16 << 20  # So that whatever gets past the limit shows as a large allocation.
    warnings.simplefilter("ignore")
    sys.addaudithook(refuse_foreign_code)

    def run(data):
        module = pickles if target == "pickle" else npz if data[:1] in b"PZ" else npy
        path.write_bytes(data)
        if module is npz and data[:1] == b"Z":  # A mutated member in a sound archive.
            with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED * (len(data) % 2)) as archive:
                archive.writestr("x.npy", data[1:])
        read_everything(module, str(path))

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        atheris.Setup(sys.argv, run)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
