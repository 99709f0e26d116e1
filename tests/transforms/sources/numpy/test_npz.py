import io
import tracemalloc
import zipfile

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from beam_jobs.convert import convert
from shardwright.errors import SourceError
from tests.transforms.sources.arrays import (
    NUMBERS,
    assert_box,
    boxes,
    lists_of,
    noise,
    open_file,
    refusals_under_a_cap,
    reopened,
    served_remotely,
    visible,
)
from transforms.sources import registry
from transforms.sources.api import ReadOptions

SAVERS = [np.savez, np.savez_compressed]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.npz"


@given(st.data(), st.sampled_from(SAVERS), NUMBERS, npst.array_shapes(min_dims=0, min_side=0), st.booleans())
def test_any_member_equals_numpys(path, data, save, dtype, shape, fortran):
    save(path, y=np.arange(3), x=np.asarray(noise(shape, dtype), order="F" if fortran else "C"))
    with open_file(path) as source, np.load(path) as expected:
        assert list(source.fields) == ["y", "x"]
        for _ in range(2):
            assert_box(source, "x", expected["x"], data.draw(boxes(shape)))


def test_stored_members_are_read_in_part_by_any_worker(path):
    np.savez(path, x=(x := noise((100, 7), "f8")), table=(table := noise((4,), "i2,>f4")))
    with open_file(path) as source, reopened(source) as worker:
        assert visible(source) == ["x", "table/f0", "table/f1"]
        assert_box(worker, "x", x, (slice(40, 60), slice(2, 5)))
        assert_box(worker, "table/f1", table["f1"])


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_an_archive_made_by_another_tool(path, method):
    np.save(buffer := io.BytesIO(), x := noise((5, 2), "i4"))
    with zipfile.ZipFile(path, "w", method) as archive:
        for name in ("run/x.npy", "__MACOSX/run/._x.npy", "README"):
            archive.writestr(name, buffer.getvalue())
    with open_file(path) as source:
        assert list(source.fields) == ["run/x"]
        assert_box(source, "run/x", x)


@pytest.mark.parametrize("save", SAVERS)
def test_object_members_beside_plain_ones(path, save):
    strokes = np.array([np.ones((1, 2), "i2"), np.zeros((2, 2), "i2")], object)
    save(path, x=strokes, y=np.array([4, 5]), meta={"rate": 0.5}, nothing=None)
    with open_file(path) as source:
        assert source.fields["x"].shape == (2, None, 2)
        assert lists_of(source, "x") == [[[1, 1]], [[0, 0], [0, 0]]]
        assert (lists_of(source, "y"), lists_of(source, "meta/rate")) == ([4, 5], [0.5])


@pytest.mark.parametrize("kind", ["csr", "csc", "coo"])
def test_a_saved_sparse_matrix_is_its_rows_and_not_its_parts(path, kind):
    matrix = scipy.sparse.random(6, 5, 0.4, kind, "float32", 0)
    scipy.sparse.save_npz(path, matrix)
    with open_file(path) as source:
        assert list(source.fields) == ["data"]
        assert_box(source, "data", matrix.toarray())


@pytest.mark.parametrize("save", SAVERS)
@pytest.mark.parametrize("order", "CF")
def test_a_flipped_bit_is_caught_as_numpy_catches_it(path, save, order):
    save(path, x=(x := np.asarray(noise((300, 100), "u1"), order=order)))
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(zipfile.BadZipFile), np.load(path) as archive:
        archive["x"]
    with pytest.raises(SourceError, match=r"x\.npy .* damaged"), open_file(path) as source:
        for start in range(0, len(x), 100):
            source.read({"x": "uint8"}, (slice(start, start + 100),))


def test_the_job_checks_a_member_once_even_if_it_reads_only_part_of_it(path, tmp_path):
    np.savez(path, x=np.ones((3000, 4000), "u1"), y=np.repeat([np.nan, 1], 1500))
    with open_file(path) as source:
        source.verify(["x"])
        worker = reopened(source)
    content = bytearray(path.read_bytes())
    content[9_000_000] ^= 1
    path.write_bytes(content)
    with worker:
        assert worker.read({"x": "uint8"}, (slice(0, 1),))["x"].values.all()
    recipe = {"version": 1, "weights": {"label": "y", "missing": "drop"}}
    with pytest.raises(SourceError, match="fails its checksum"):
        convert([str(path)], str(tmp_path / "out"), recipe=recipe)


def test_truncated_and_foreign_archives(path):
    np.savez(path, x=np.ones(99))
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(SourceError, match="cut short"):
        open_file(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("model/data.pkl", b"")
    with pytest.raises(SourceError, match=r"no NPY file, only model/data\.pkl"):
        open_file(path)


@pytest.mark.parametrize("order", "CF")
def test_a_compressed_member_is_streamed_in_bounded_memory(path, order):
    np.savez_compressed(path, x=np.ones((1 << 16, 512), "u1", order))
    with open_file(path) as source:
        assert source.opener() is None
        tracemalloc.start()
        boxes = [(slice(start, start + 4096),) for start in range(0, 1 << 16, 4096)]
        total = sum(np.count_nonzero(source.read({"x": "uint8"}, box)["x"].values) for box in boxes)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert total == 32 << 20 and peak < 8 << 20


@pytest.mark.parametrize("save", SAVERS)
def test_a_remote_archive_gives_up_only_the_members_that_are_read(path, monkeypatch, save):
    save(path, x=(x := noise((500, 1000), "u1")), unused=x[::-1])
    url, fetched = served_remotely(path, monkeypatch)
    with registry.open_source(url, None, ReadOptions()) as source:
        for start in range(0, 500, 100):
            assert_box(source, "x", x, (slice(start, start + 100),))
    assert x.nbytes < sum(fetched) < 1.2 * x.nbytes


def test_claimed_sizes_cost_nothing(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "<f8", "fortran_order": False, "shape": (1 << 40,)}
    )
    np.save(objects := io.BytesIO(), np.array([None]))
    members = [
        header.getvalue(),
        objects.getvalue()[:128] + b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little"),
    ]
    for number, member in enumerate(members):
        with zipfile.ZipFile(tmp_path / f"{number}.npz", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("x.npy", member)
    short, large = refusals_under_a_cap([tmp_path / "0.npz", tmp_path / "1.npz"])
    assert "cut short" in short and "limit" in large
