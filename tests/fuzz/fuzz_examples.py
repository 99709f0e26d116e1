"""Fuzz what parses a record's payload: python tests/fuzz/fuzz_examples.py -max_total_time=600"""

import ast
import contextlib
import json
import sys
from collections import Counter

import atheris

with atheris.instrument_imports(include=["shardwright", "beam_jobs"]):
    from beam_jobs.tools.dump import line_of
    from beam_jobs.tools.inputs.classes import add_classes, class_decoder
    from beam_jobs.tools.inputs.fields import FieldDecoder, decode_each
    from beam_jobs.tools.inputs.find import Selected
    from beam_jobs.tools.inputs.record_file import RecordFile
    from beam_jobs.tools.inputs.tfds import Declared
    from beam_jobs.tools.inspect import describe
    from beam_jobs.tools.inspect.parsing_code import parsing_code
    from beam_jobs.tools.inspect.render import as_json, as_text
    from shardwright.errors import ShardwrightError
    from shardwright.example.decode import example_decoder
    from shardwright.example.protos import SequenceExample, TensorProto
    from shardwright.example.schema import NUMBER_DTYPES, TEXT_DTYPES, Feature

SHAPES = [(), (2,), (None,), (None, 2), (None, None), (0, None)]


def some_bytes(source):
    if source.ConsumeBool():
        return source.ConsumeBytes(source.ConsumeIntInRange(0, 24))
    tensor = TensorProto(dtype=source.ConsumeIntInRange(0, 24))
    tensor.tensor_shape.SetInParent()
    for _ in range(source.ConsumeIntInRange(0, 3)):
        tensor.tensor_shape.dim.add(size=source.PickValueInList([0, 1, 2, -1, 2**31, 2**62]))
    tensor.tensor_content = source.ConsumeBytes(source.PickValueInList([0, 1, 2, 4, 8, 16]))
    tensor.string_val.extend([b"a"] * source.ConsumeIntInRange(0, 2))
    return tensor.SerializeToString()


def fill(feature, source):
    count, kind = source.ConsumeIntInRange(0, 2), source.ConsumeIntInRange(0, 3)
    if kind == 0:
        feature.bytes_list.value.extend([some_bytes(source) for _ in range(count)])
    elif kind == 1:
        feature.float_list.value.extend(source.ConsumeFloatList(count))
    elif kind == 2:
        feature.int64_list.value.extend(source.ConsumeIntList(count, 8))


def build_record(source):
    """A sound message with a few bytes replaced, or just bytes."""
    message = SequenceExample()
    for _ in range(source.ConsumeIntInRange(0, 3)):
        name = source.PickValueInList(["x", "x", "x/value", "x/shape", source.ConsumeUnicodeNoSurrogates(3)])
        if source.ConsumeIntInRange(0, 3):
            fill(message.context.feature[name], source)
        else:
            fill(message.feature_lists.feature_list[name].feature.add(), source)
    data = bytearray(message.SerializeToString())
    start = source.ConsumeIntInRange(0, len(data))
    data[start : start + source.ConsumeIntInRange(0, 3)] = source.ConsumeBytes(
        source.ConsumeIntInRange(0, 40)
    )
    return bytes(data)


class FileInMemory(RecordFile):
    payloads = ()

    def records(self):
        return iter(self.payloads)

    def compression(self):
        return "none"


def check(seed):
    source = atheris.FuzzedDataProvider(seed)
    dtype, shape = source.PickValueInList([*NUMBER_DTYPES, *TEXT_DTYPES]), source.PickValueInList(SHAPES)
    encoding = source.PickValueInList(["list", "raw", "tensor", "zlib"])
    file = FileInMemory(
        __file__, declared={"x": Declared(dtype, shape, encoding)} if source.ConsumeBool() else {}
    )
    field = FieldDecoder("x", source.PickValueInList([None, None, *NUMBER_DTYPES]))
    FileInMemory.payloads = [build_record(source) for _ in range(source.ConsumeIntInRange(1, 3))]

    description = describe.describe(Selected([file]), quick=False, label=None)
    json.dumps(as_json(description), allow_nan=False)
    assert as_text(description).replace("\n", "").isprintable()
    ast.parse(parsing_code(description))
    # Bad data may be refused, but only with one of our own errors.
    with contextlib.suppress(ShardwrightError):
        for value in field.values(file):
            assert value is None or line_of(value).replace("\t", "").isprintable()
    with contextlib.suppress(ShardwrightError):
        for _, classes in decode_each(file, class_decoder(field, file)):
            add_classes(Counter(), classes)
    with contextlib.suppress(ShardwrightError):
        example_decoder([Feature("x", dtype, shape, encoding.replace("zlib", "raw"))])(file.payloads[0])


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
