"""What the tests of the array formats share."""

import functools
import pickle
import subprocess
import sys
import tempfile
import uuid

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from transforms.sources import registry
from transforms.sources.api import ReadOptions
from transforms.sources.cache import SourceCache

NUMBERS = st.one_of(
    npst.boolean_dtypes(),
    npst.integer_dtypes(),
    npst.unsigned_integer_dtypes(),
    npst.floating_dtypes(),
    npst.complex_number_dtypes(),
)

_CAPPED = """
import resource, sys
from shardwright.errors import SourceError
from transforms.sources import registry
from transforms.sources.numpy import npy, npz
from transforms.sources.api import ReadOptions
with open("/proc/self/statm") as status:
    cap = int(status.read().split()[0]) * resource.getpagesize() + (2 << 30)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
for path in sys.argv[1:]:
    try:
        print([field.problem for field in registry.open_source(path, None, ReadOptions()).fields.values()])
    except SourceError as error:
        print(error)
"""


def open_file(path, **options):
    options.setdefault("allowed_folders", (str(path.parent),))
    return registry.open_source(str(path), None, ReadOptions(**options))


def reopened(source):
    """As a worker gets it."""
    if source.opener() is None:
        names = [name for name, field in source.fields.items() if not field.problem]
        with SourceCache(_new_path()) as cache:
            source = source.with_cache(names, cache.copy)
    return pickle.loads(pickle.dumps(source.opener()))()


@functools.cache
def _scratch():
    return tempfile.TemporaryDirectory()


def _new_path():
    return f"{_scratch().name}/{uuid.uuid4()}"


def visible(source):
    return [name for name, field in source.fields.items() if not field.hidden]


def rows_of(source, name, reader=None):
    """Each sample of a field, or None where it has none."""
    field = source.fields[name]
    assert field.problem is None
    box = (slice(0, field.shape[0]),) if field.shape else ()
    column = (reader or source).read({name: field.dtype}, box)[name]
    assert field.optional == (not column.presence.all())
    return [column.sample(row, field.dtype) if there else None for row, there in enumerate(column.presence)]


def lists_of(source, name, reader=None):
    return [row.tolist() if hasattr(row, "tolist") else row for row in rows_of(source, name, reader)]


def assert_box(source, name, expected, box=None):
    """The same bits as NumPy's, in native byte order."""
    if box is None:
        box = tuple(slice(0, length) for length in expected.shape[:1])
    found = source.read({name: expected.dtype.name}, box)[name].dense()
    wanted = expected[box] if box else expected[None]
    wanted = wanted if wanted.dtype.isnative else wanted.byteswap().view(wanted.dtype.newbyteorder())
    if not len(found):  # A column without samples has no sample shape.
        found = found.reshape(wanted.shape)
    assert (found.dtype, found.shape, found.tobytes()) == (wanted.dtype, wanted.shape, wanted.tobytes())


@st.composite
def boxes(draw, shape):
    axes = draw(st.integers(min(1, len(shape)), len(shape)))
    bounds = [sorted(draw(st.tuples(st.integers(0, n), st.integers(0, n)))) for n in shape[:axes]]
    return tuple(slice(*pair) for pair in bounds)


def noise(shape, dtype):
    dtype = np.dtype(dtype)
    high = 2 if dtype.kind == "b" else 256
    data = np.random.default_rng(0).integers(0, high, int(np.prod(shape)) * dtype.itemsize, np.uint8)
    return data.view(dtype).reshape(shape)


def refusals_under_a_cap(paths):
    """What opening each file says, in a process with 2 GiB to spare and 30 s of CPU for them all."""
    done = subprocess.run([sys.executable, "-c", _CAPPED, *map(str, paths)], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.splitlines()


def served_remotely(path, monkeypatch):
    """A URL for a copy of the file in fsspec's memory store, and the size of each range fetched from it."""
    import fsspec

    store, fetched = fsspec.filesystem("memory"), []
    key = f"/{path.parent.name}/{path.name}"
    store.pipe_file(key, path.read_bytes())
    cat_file = type(store).cat_file

    def counted(*arguments, **options):
        fetched.append(len(data := cat_file(*arguments, **options)))
        return data

    monkeypatch.setattr(type(store), "cat_file", counted)
    return f"memory:/{key}", fetched
