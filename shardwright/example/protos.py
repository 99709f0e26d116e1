"""Defines TensorFlow's Example, SequenceExample and TensorProto messages, without TensorFlow.

They live in a descriptor pool of their own, so they clash with no other copy in the process.
"""

from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

__all__ = ["TENSOR_DTYPES", "TENSOR_NAMES", "DecodeError", "Example", "SequenceExample", "TensorProto"]

_Field = descriptor_pb2.FieldDescriptorProto
_PACKAGE = "shardwright"

# The values of `TensorProto.dtype`, by number and by a schema's name. TensorFlow's one text type is bytes.
TENSOR_NAMES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    7: "bytes",
    8: "complex64",
    9: "int64",
    10: "bool",
    17: "uint16",
    18: "complex128",
    19: "float16",
    22: "uint32",
    23: "uint64",
}
TENSOR_DTYPES = {name: number for number, name in TENSOR_NAMES.items()} | {"string": 7}

# Each field is "[repeated|oneof|map] type name number". The keys of a map are strings.
_MESSAGES = {
    "BytesList": ["repeated bytes value 1"],
    "FloatList": ["repeated float value 1"],
    "Int64List": ["repeated int64 value 1"],
    "Feature": [
        "oneof BytesList bytes_list 1",
        "oneof FloatList float_list 2",
        "oneof Int64List int64_list 3",
    ],
    "Features": ["map Feature feature 1"],
    "FeatureList": ["repeated Feature feature 1"],
    "FeatureLists": ["map FeatureList feature_list 1"],
    "Example": ["Features features 1"],
    "SequenceExample": ["Features context 1", "FeatureLists feature_lists 2"],
    "Dim": ["int64 size 1", "string name 2"],
    "TensorShapeProto": ["repeated Dim dim 2", "bool unknown_rank 3"],
    "TensorProto": [
        "int32 dtype 1",
        "TensorShapeProto tensor_shape 2",
        "int32 version_number 3",
        "bytes tensor_content 4",
        "repeated float float_val 5",
        "repeated double double_val 6",
        "repeated int32 int_val 7",
        "repeated bytes string_val 8",
        "repeated float scomplex_val 9",
        "repeated int64 int64_val 10",
        "repeated bool bool_val 11",
        "repeated double dcomplex_val 12",
        "repeated int32 half_val 13",
        "repeated uint32 uint32_val 16",
        "repeated uint64 uint64_val 17",
    ],
}


def _add_field(message: descriptor_pb2.DescriptorProto, declaration: str) -> None:
    *modifier, kind, name, number = declaration.split()
    if modifier == ["map"]:
        entry = message.nested_type.add(name=name.title().replace("_", "") + "Entry")
        entry.options.map_entry = True
        _add_field(entry, "string key 1")
        _add_field(entry, f"{kind} value 2")
        modifier, kind = ["repeated"], f"{message.name}.{entry.name}"
    field = message.field.add(name=name, number=int(number))
    field.label = _Field.LABEL_REPEATED if modifier == ["repeated"] else _Field.LABEL_OPTIONAL
    if kind.islower():
        field.type = getattr(_Field, f"TYPE_{kind.upper()}")
    else:
        field.type, field.type_name = _Field.TYPE_MESSAGE, f".{_PACKAGE}.{kind}"
    if modifier == ["oneof"]:
        if not message.oneof_decl:
            message.oneof_decl.add(name="kind")
        field.oneof_index = 0


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", package=_PACKAGE, syntax="proto3")
    for name, declarations in _MESSAGES.items():
        message = file.message_type.add(name=name)
        for declaration in declarations:
            _add_field(message, declaration)
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _message_classes()
Example = _CLASSES[f"{_PACKAGE}.Example"]
SequenceExample = _CLASSES[f"{_PACKAGE}.SequenceExample"]
TensorProto = _CLASSES[f"{_PACKAGE}.TensorProto"]


def parse_strictly(message_class: Any, data: bytes) -> Any | None:
    """Parse a message, or return None if it has fields of another kind of message, which protobuf allows."""
    try:
        message = message_class.FromString(data)
    except DecodeError:
        return None
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return message if message.ByteSize() == size else None


def floats_of(float_list: Any) -> np.ndarray:
    """Return a FloatList's values from its packed bytes. Python's floats are slow, and alter some NaNs."""
    packed = float_list.SerializeToString()
    return np.frombuffer(packed, "<f4", offset=len(packed) - 4 * len(float_list.value))
