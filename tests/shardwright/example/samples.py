"""Random features and samples, and their way through the encoder."""

import math

import numpy as np
from hypothesis import strategies as st

from shardwright.example.columns import Column
from shardwright.example.schema import NUMBER_DTYPES, Feature
from shardwright.tfrecord.writer import encode_records

DTYPES = [*NUMBER_DTYPES, "datetime64[ns]", "timedelta64[s]", "string", "bytes"]
ENCODINGS = ["list", "raw", "tensor"]
SHAPES = [(), (1,), (3,), (2, 3), (0,), (2, 0), (None,), (None, 2), (2, None), (None, 0), (None, 2, None)]
_TEXTS = ["", "a", "\0", "x\0", "naïve", "雪", "long " * 40]
# Zeros, subnormal numbers, infinities, and a quiet and a signalling NaN with payloads.
_FLOAT32_BITS = [0, 0x80000000, 1, 0x807FFFFF, 0x7F800000, 0xFF800000, 0x7FC00123, 0x7F800001]


def random_array(rng, feature, shape):
    """Any bit pattern that the feature's encoding holds."""
    size = math.prod(shape)
    if feature.is_text:
        texts = [_TEXTS[choice] for choice in rng.integers(len(_TEXTS), size=size)]
        if feature.dtype == "bytes":
            texts = [rng.bytes(len(text)) for text in texts]
        return np.array(texts, object).reshape(shape)
    dtype = np.dtype(feature.dtype)
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if feature.list_kind == "float_list":
        return _floats_for_a_list(rng, dtype, size).reshape(shape)
    values = np.frombuffer(rng.bytes(size * dtype.itemsize), dtype).copy()
    if dtype.kind in "iu":  # Varints of every length.
        values >>= rng.integers(8 * dtype.itemsize, size=size if rng.random() < 0.7 else 1).astype(dtype)
    return values.reshape(shape)


def _floats_for_a_list(rng, dtype, size):
    if dtype == np.float16:
        halves = np.frombuffer(rng.bytes(2 * size), dtype)
        return np.where(np.isnan(halves), np.float16("nan"), halves)
    size *= 2 if dtype.kind == "c" else 1
    bits = np.where(rng.random(size) < 0.3, rng.choice(_FLOAT32_BITS, size), rng.integers(2**32, size=size))
    floats = bits.astype(np.uint32).view(np.float32)
    if dtype.name in ("float64", "complex128"):
        floats = np.where(np.isnan(floats), np.float32("nan"), floats).astype(np.float64)
    return floats.view(dtype)


def random_samples(rng, features, count):
    """Dicts of arrays. An optional feature is absent from about a third of them."""
    samples = [{} for _ in range(count)]
    for feature in features:
        longest = rng.choice([1, 4, 4, 70 if feature.shape.count(None) == 1 else 9])
        for sample in samples:
            if not feature.optional or rng.random() > 0.35:
                shape = [int(rng.integers(longest)) if length is None else length for length in feature.shape]
                sample[feature.name] = random_array(rng, feature, shape)
    return samples


@st.composite
def tables(draw, dtype=None, encoding=None):
    """Up to three features, and samples of them."""
    features = [
        Feature(
            name,
            dtype or draw(st.sampled_from(DTYPES)),
            draw(st.sampled_from(SHAPES)),
            encoding or draw(st.sampled_from(ENCODINGS)),
            optional=draw(st.booleans()),
        )
        for name in ["x", "input:0/é", "z" * 130][: draw(st.integers(1, 3))]
    ]
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    return features, random_samples(rng, features, draw(st.integers(1, 9)))


def column_of(feature, samples):
    shape = [length or 0 for length in feature.shape]
    placeholder = np.full(shape, b"", object) if feature.is_text else np.ones(shape, feature.dtype)
    dtype = object if feature.is_text else feature.dtype
    arrays = [np.asarray(sample.get(feature.name, placeholder), dtype) for sample in samples]
    present = np.array([feature.name in sample for sample in samples])
    return Column.stack(arrays, None if present.all() else present)


def frame(features, samples):
    columns = {feature.name: column_of(feature, samples) for feature in features}
    return encode_records(features, columns, len(samples))


def file_bytes(records):
    return b"".join(map(bytes, records.buffers))


def payloads(features, samples):
    records = frame(features, samples)
    data, ends = file_bytes(records), np.cumsum(records.lengths)
    assert ends[-1] == len(data)
    return [data[start + 12 : end - 4] for start, end in zip(ends - records.lengths, ends, strict=True)]


def for_tensorflow(array):
    """TensorFlow has neither str nor dates."""
    if array.dtype == object:
        items = [item.encode() if isinstance(item, str) else item for item in array.flat]
        return np.array(items, object).reshape(array.shape)
    return array.view(np.int64) if array.dtype.kind in "mM" else array


def bits(value):
    """A form in which two values are equal only if their dtype, shape and every bit are."""
    array = np.array(value, object) if isinstance(value, str | bytes) else np.asarray(value)
    return array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes()


def all_bits(samples):
    return [{name: bits(value) for name, value in sample.items()} for sample in samples]
