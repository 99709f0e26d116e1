"""Fuzz Parquet's nested lists and INT96 times: python tests/fuzz/fuzz_parquet.py -max_total_time=600

The bytes choose a column. It must come back with every element in order, and with a byte changed it must
give values or a SourceError.
"""

import contextlib
import datetime
import os
import sys
import tempfile
from decimal import Decimal

import atheris
import pyarrow as pa
import pyarrow.parquet as pq

with atheris.instrument_imports(include=["transforms"]):
    from shardwright.errors import SourceError
    from transforms.sources.api import ReadOptions
    from transforms.sources.parquet.source import open_source

ELEMENTS = [
    (pa.int8(), [0, -7]),
    (pa.string(), ["", "é"]),
    (pa.binary(1), [b"a", b"\0"]),
    (pa.bool_(), [False, True]),
    (pa.decimal128(5, 1), [Decimal("0.5"), Decimal(2)]),
    (pa.dictionary(pa.int8(), pa.string()), ["a", "b"]),
    (pa.timestamp("us"), [datetime.datetime(9999, 12, 31), datetime.datetime(1, 1, 1, microsecond=1)]),
]
PATH = os.path.join(tempfile.gettempdir(), f"fuzz-{os.getpid()}.parquet")


def elements(value):
    return [item for inner in value for item in elements(inner)] if isinstance(value, list) else [value]


def content():
    with open_source(PATH, ReadOptions()) as source:
        found = {}
        for name, field in source.fields.items():
            if not field.problem:
                column = source.read({name: field.dtype}, (slice(0, field.shape[0]),))[name]
                values = column.values.to_pylist() if column.is_text else column.values.tolist()
                rows = column.presence.nonzero()[0]
                found[name] = [
                    x for row in rows for x in values[column.offsets[row] : column.offsets[row + 1]]
                ]
        return found


def check(data):
    choices = iter(data)

    def pick(count):
        return next(choices, 0) % count

    def make(depth):
        if pick(5) == 4:
            return None
        return [make(depth - 1) for _ in range(pick(4))] if depth else examples[pick(2)]

    (kind, examples), depth = ELEMENTS[pick(len(ELEMENTS))], pick(4)
    for _ in range(depth):
        kind = (pa.list_, pa.large_list)[pick(2)](kind)
    rows = [make(depth) for _ in range(1 + pick(5))]
    table = pa.table({"x": pa.array(rows, kind)})
    pq.write_table(table, PATH, 1 + pick(5), use_deprecated_int96_timestamps=True, compression="none")
    found = content()
    mask = found.get("x/present", [True] * len(found["x"]))
    given = [item.encode() if isinstance(item, str) else item for item in elements(rows) if item is not None]
    assert [item for item, there in zip(found["x"], mask, strict=True) if there] == given
    if pick(2):
        with open(PATH, "r+b") as file:
            file.seek((pick(256) << 8 | pick(256)) % os.path.getsize(PATH))
            file.write(bytes([pick(256)]))
        with contextlib.suppress(SourceError):
            content()


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
