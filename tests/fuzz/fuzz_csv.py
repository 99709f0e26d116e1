"""Fuzz the CSV sniffing and scan: python tests/fuzz/fuzz_csv.py -max_total_time=600

Any bytes give a SourceError or a table. A table reads as every type that it claims to fit, alike in blocks
of any size, and alike again when its guesses are set in the recipe.
"""

import os
import sys
import tempfile
from unittest import mock

import atheris

with atheris.instrument_imports(include=["transforms"]):
    from shardwright import kernel
    from shardwright.errors import SourceError
    from transforms.recipe.csv import CsvOptions
    from transforms.sources.api import ReadOptions
    from transforms.sources.csv import scan
    from transforms.sources.csv import source as csv_source
    from transforms.sources.csv.source import open_source

# Bytes below 32 and above 223 stand for these, so that mutations soon make tables.
PIECES = [
    *(",", ",", ",", ";", ";", "\t", "|", " ", "\n", "\n", "\n", "\n", "\r\n", "\r", '"', '"', '""', '\\"'),
    *("1", "0", "2020", "-0.5", "1,234", "1.234", "1e5", "1e999", "007", "9007199254740993", "x", "name"),
    *(
        "NA",
        "true",
        "inf",
        "Total",
        "# ",
        "sep=;\n",
        "\ufeff",
        "\xa0",
        "\u2212",
        "é",
        "\0",
        "\x1a",
        "+",
        "1D+2",
    ),
    *("18446744073709551615", "2024-01-02", "a,b\n", "1,2\n", "a;b\n", "1,5;2\n", "²", "\uff11"),
    *(" 1:0.5", "a.jpg", "US", "400.5"),
]
SETTINGS = [
    *({}, {}, {}, {"separator": " "}, {"quote": ""}, {"quote": "'"}, {"escape": "\\"}, {"header": False}),
    *({"skip_lines": 1}, {"skip_footer": 1}, {"skip_after_header": 1}, {"decimal": ","}, {"thousands": " "}),
    *({"missing": ["x"]}, {"encoding": "utf-16"}, {"columns": ["a", "b"]}),
]
PATH = os.path.join(tempfile.gettempdir(), f"fuzz-{os.getpid()}.csv")


def content(settings, scratch=None):
    with open_source(PATH, ReadOptions(csv=CsvOptions(**settings), scratch=scratch)) as source:
        found = {}
        for name, field in source.fields.items():
            rows = field.shape[0]
            for dtype in field.candidate_dtypes:
                try:
                    halves = [slice(0, rows // 2), slice(rows // 2, rows)]
                    columns = [source.read({name: dtype}, (half,))[name] for half in halves]
                except SourceError as error:
                    raise AssertionError(f"{name} does not fit {dtype}") from error
                found[name, dtype] = [
                    repr(column.sample(row, dtype)) if column.presence[row] else None
                    for column in columns
                    for row in range(len(column))
                ]
                assert len(found[name, dtype]) == rows
                assert (None in found[name, dtype]) == field.optional
        return found, {key.rpartition(".")[2]: value for key, value in source.guesses.items()}


def check(data):
    if not data:
        return
    settings, expand = SETTINGS[data[0] % len(SETTINGS)], data[0] < 224
    pieces = (
        PIECES[(b + 32) % 256 % len(PIECES)].encode() if b < 32 or b > 223 else bytes([b]) for b in data[1:]
    )
    with open(PATH, "wb") as file:
        file.write(b"".join(pieces) if expand else data[1:])
    try:
        found, guesses = content(settings)
    except SourceError:
        return
    with (
        mock.patch.object(scan, "BLOCK_BYTES", 16),
        mock.patch.object(csv_source, "KEPT_SIZES", range(1 << 20)),
    ):
        assert content(settings, PATH + ".scratch")[0] == found
    with (
        mock.patch.object(kernel, "native", None),
        mock.patch.object(csv_source, "KEPT_SIZES", range(1 << 20)),
    ):
        assert content(settings, PATH + ".scratch") == (found, guesses)
    assert content(settings | guesses)[0] == found


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
