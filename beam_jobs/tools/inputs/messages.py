"""Recognises what records of unknown origin hold: Examples, serialized tensors, images or text."""

import math
from typing import Any, NamedTuple

from shardwright.example.protos import TENSOR_NAMES, SequenceExample, TensorProto, parse_strictly

_MOST_AXES = 64  # NumPy's limit.
_IMAGE_MAGIC = {b"\xff\xd8\xff": "jpeg", b"\x89PNG\r\n\x1a\n": "png"}


class TensorType(NamedTuple):
    dtype: str
    shape: tuple[int, ...]


def parse_record(record: bytes) -> Any | None:
    """Parse an Example or a SequenceExample as the latter, whose context is an Example's features."""
    return parse_strictly(SequenceExample, record)


def values_of(feature: Any) -> tuple[str | None, Any]:
    """Return the kind of list in a tf.train.Feature, if it has one, and its values."""
    kind = feature.WhichOneof("kind")
    return kind, getattr(feature, kind).value if kind else ()


def tensor_type(data: bytes) -> TensorType | None:
    """Return the dtype and shape, if these bytes are what tf.io.serialize_tensor writes."""
    if data[:1] != b"\x08" or data[2:3] != b"\x12" or data[1] not in TENSOR_NAMES:
        return None
    tensor = parse_strictly(TensorProto, data)
    if tensor is None or tensor.dtype != data[1] or len(tensor.tensor_shape.dim) > _MOST_AXES:
        return None
    dtype, shape = TENSOR_NAMES[tensor.dtype], tuple(dim.size for dim in tensor.tensor_shape.dim)
    if dtype == "bytes":
        whole = len(tensor.string_val) == math.prod(shape)
    else:
        bits = 8 if dtype == "bool" else int(dtype.lstrip("abcdefghijklmnopqrstuvwxyz"))
        whole = len(tensor.tensor_content) * 8 == math.prod(shape) * bits
    return TensorType(dtype, shape) if whole and min(shape, default=0) >= 0 else None


def content_of(data: bytes) -> str:
    """Classify bytes as jpeg, png, text or bytes."""
    for magic, name in _IMAGE_MAGIC.items():
        if data.startswith(magic):
            return name
    try:
        text = data.decode()
    except UnicodeDecodeError:
        return "bytes"
    return "text" if text.isprintable() or "".join(text.split()).isprintable() else "bytes"
