"""Random CSV blocks and JPEGs, on which the kernel must agree with the libraries. Tests use them too."""

import io
import warnings
from unittest import mock

import numpy as np
from PIL import Image

from shardwright import kernel
from shardwright.errors import SourceError
from transforms.sources.csv import scan
from transforms.sources.csv.numerals import Notation
from transforms.sources.csv.ordinary import ordinary_columns
from transforms.sources.csv.rows import Dialect, Rows
from transforms.sources.image.check import check_image

# Tags, ends of varints, and lengths that are too long or too large.
TOKENS = [
    *(bytes([byte]) for byte in (0, 1, 8, 0x0A, 0x12, 0x1A, 0x7F, 0x80, 0xFF)),
    *(b"\n\0", b"\xff" * 4 + b"\x0f", b"\x80" * 5 + b"\0", b"\xff" * 9 + b"\x01", b"\xff" * 10),
]
ODD_CELLS = [
    *(
        "",
        "",
        "NA",
        "NAN",
        "-99",
        "-0",
        "-0.0",
        "+4",
        "1.",
        ".5",
        "1e3",
        "1E+2",
        "1e",
        "1e400",
        "1e-400",
        "007",
    ),
    *("00.5", "1,234", "1.234", "9007199254740992", " 5", "5 ", "-", "x", "inf", "true", "1d+2", "\ufeff1"),
    *('"1"', '"a,""b\n"', 'a"b', '" "', "1" * 70, "0." + "3" * 70, "1e-00005"),
]


def without_kernel(function, *arguments):
    with mock.patch.object(kernel, "native", None):
        return function(*arguments)


def mutated(choose, data, other):
    data = bytearray(data)
    for _ in range(choose.choice([1, 1, 1, 2, 4])):
        at, width = choose.randint(0, len(data)), choose.choice([0, 1, 1, 1, 2, 9, len(data)])
        start = choose.randint(0, len(other))
        nudged = bytes((byte + choose.choice([-1, 1])) % 256 for byte in data[at : at + 1])
        data[at : at + width] = choose.choice(
            [
                b"",
                nudged,
                nudged,
                choose.choice(TOKENS),
                choose.randbytes(width),
                other[start : start + width],
            ]
        )
    return bytes(data)


def alone(data):
    """A copy whose allocation ends where it does, so that a read past its end is seen."""
    return np.frombuffer(data, np.uint8).copy()


def _cell(choose, kind, decimal):
    whole = str(choose.randrange(10 ** choose.choice([1, 1, 1, 3, 9, 16])))
    fraction = decimal + "".join(
        choose.choices("00123456789", k=choose.randrange(choose.choice([4, 15, 24])))
    )
    return choose.choice(["", "", "-"]) + whole + ["", fraction, f"{fraction}e{choose.randint(-30, 2)}"][kind]


def _typed(rows, *arguments):
    try:
        found = [(typed.tallies, typed.read()) for typed in scan.type_columns(rows, *arguments, True)]
    except scan.RowError as error:
        return error.lines, error.cause
    return [(tallies, repr(column.values.tolist()), column.presence.tolist()) for tallies, column in found]


def check_csv_block(choose):
    """Return how many columns the kernel took."""
    dialect = Dialect(choose.choice(",,;\t .e"), choose.choice(['"', '"', ""]))
    notations = [Notation(mark) for mark in choose.choice([".", ".", ",", ".,", ",."])]
    missing = choose.choice([("", "NA"), ("", "NA"), ("-99", "1,234", 'a"b'), ()])
    kinds, oddness = choose.choices(range(3), k=choose.randint(1, 4)), choose.choice([0, 0.1, 0.5])
    lines = [
        dialect.separator.join(
            choose.choice(ODD_CELLS)
            if choose.random() < oddness
            else _cell(choose, kind, notations[0].decimal)
            for kind in kinds
        )
        for _ in range(choose.randint(1, 8))
    ]
    ending = choose.choice(["\n", "\r\n", "\r", "\n\n"])
    data = (ending.join(lines) + choose.choice([ending, ""])).encode()
    raw = mutated(choose, data, data) + b"\n"
    if len(raw) >= len(lines) * len(kinds):  # Bytes that Python would not pass on must be safe too.
        kernel.native.numbers(alone(raw), len(lines), len(kinds), *choose.choices(b',."1\0', k=3), missing)
    assert list(np.frombuffer(kernel.native.find(alone(raw), 10), int)) == [*np.flatnonzero(alone(raw) == 10)]
    rows = Rows(raw if raw.isascii() and choose.random() < 0.2 else data, dialect)
    if not len(rows) or rows.quotes.stray is not None or len(rows.data) in rows.quotes.closes:
        return 0
    arguments = len(kinds), notations, missing
    assert _typed(rows, *arguments) == without_kernel(_typed, rows, *arguments), (
        rows.data,
        dialect,
        arguments,
    )
    return len(ordinary_columns(rows.text(0, len(rows)), dialect, len(rows), *arguments))


def random_jpeg(choose, **options):
    pixels = np.frombuffer(choose.randbytes(300), np.uint8).reshape(10, 10, 3)
    image = Image.fromarray(pixels).resize(options.pop("size", choose.choices(range(1, 50), k=2)))
    exif = Image.Exif()
    exif[274] = 6
    chosen = {
        "quality": choose.choice([5, 75, 100]),
        "subsampling": choose.randrange(3),
        "optimize": choose.random() < 0.5,
        "restart_marker_blocks": choose.choice([0, 0, 1, 3]),
        "exif": choose.choice([b"", exif]),
    }
    image.convert(choose.choice(["RGB", "L"])).save(file := io.BytesIO(), "JPEG", **chosen | options)
    return file.getvalue()


def _verdict(data):
    try:
        return check_image(data)
    except SourceError:
        return None


def check_jpeg(choose, changes):
    """Return how many changed files the kernel vouched for."""
    sound, vouched = random_jpeg(choose), 0
    assert kernel.native.sound_jpeg(alone(sound))
    for data in [sound, *(mutated(choose, sound, sound) for _ in range(changes))]:
        with warnings.catch_warnings(action="ignore"):  # Pillow's, about EXIF.
            if kernel.native.sound_jpeg(alone(data)) and (size := _verdict(data)):
                vouched += data != sound
                assert size == without_kernel(_verdict, data), data
                Image.open(io.BytesIO(data)).load()
    return vouched
