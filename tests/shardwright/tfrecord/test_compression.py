import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.tfrecord.compression import StreamError, compressing, inflate

DATA = np.random.default_rng(0).poisson(0.02, 5 << 19).astype("u1").tobytes()


def compressed(parts, compression, level):
    written = []
    with compressing(written.append, compression, level) as write:
        for part in parts:
            write(part)
    return b"".join(written)


@settings(max_examples=20)
@given(
    size=st.sampled_from([0, 1, 1 << 20, len(DATA)]),
    cuts=st.lists(st.integers(0, len(DATA)), max_size=4).map(sorted),
    compression=st.sampled_from(["gzip", "zlib"]),
    level=st.sampled_from([1, 2, 6]),
)
def test_one_stream_that_zlib_reads_however_the_data_was_cut(size, cuts, compression, level):
    data = DATA[:size]
    stream = compressed(
        [data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)], compression, level
    )
    inflater = zlib.decompressobj(31 if compression == "gzip" else 15)
    assert (inflater.decompress(stream), inflater.eof, inflater.unused_data) == (data, True, b"")
    assert stream == compressed([data], compression, level)


def test_a_higher_level_is_smaller():
    assert len(compressed([DATA], "gzip", 6)) < len(compressed([DATA], "gzip", 1))


@pytest.mark.parametrize("size", [0, 1, 100_000])
def test_a_whole_stream_is_inflated_only_if_it_is_sound_and_within_its_limit(size):
    data = bytes(size)
    stream = zlib.compress(data)
    assert inflate(stream, size) == data
    for bad in (stream[:-1], stream[:-1] + bytes([stream[-1] ^ 1]), zlib.compress(data + b"x")):
        with pytest.raises(StreamError):
            inflate(bad, size)
