import codecs

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays_of

from beam_jobs.tools import dump as dump_module
from shardwright.errors import DamageError
from shardwright.example.decode import example_decoder
from shardwright.example.schema import NUMBER_DTYPES, Feature
from tests.beam_jobs.tools.files import example, numbered, sequence_example, write


@given(
    st.sampled_from(NUMBER_DTYPES[1:]).flatmap(lambda dtype: arrays_of.arrays(dtype, (3, 2))), st.booleans()
)
def test_numbers_come_back_exactly(cli, tmp_path, array, as_tensor):
    stored = [tf.io.serialize_tensor(row).numpy() if as_tensor else row.tobytes() for row in array]
    path = write(tmp_path / "a", [example({"x": [value]}) for value in stored])
    lines = cli("dump", path, "--field", "x", *([] if as_tensor else ["--dtype", array.dtype])).lines
    parse = {"i": int, "u": int, "f": float, "c": complex}[array.dtype.kind]
    np.testing.assert_array_equal(
        np.array([list(map(parse, line.split())) for line in lines], array.dtype), array
    )


@given(st.lists(st.binary(min_size=1, max_size=6).map(lambda value: b"\x01" + value), min_size=1, max_size=4))
def test_different_bytes_give_different_lines(cli, tmp_path, values):
    lines = cli(
        "dump", write(tmp_path / "a", [example({"x": [value]}) for value in values]), "--field", "x"
    ).lines
    assert len(lines) == len(values)
    assert len(set(lines)) == len(set(values))
    for line, value in zip(lines, values, strict=True):
        assert not value.isascii() or codecs.decode(line, "unicode_escape").encode() == value


def test_lists_text_and_absent_values(cli, tmp_path):
    records = [
        example({"other": [1]}),
        example({"i": [2**63 - 1, -5], "f": [0.1], "t": ["é\n".encode(), b"a b\xff"]}),
        example({"i": []}),
    ]
    path = write(tmp_path / "a", records)
    result = cli("dump", path, "--field", "i")
    assert result.lines == ["", "9223372036854775807 -5", ""]
    assert "absent from 2 records" in result.err
    assert cli("dump", path, "--field", "f").lines[1] == "0.1"
    assert cli("dump", path, "--field", "t").lines[1] == "é\\n\ta b\\xff"


def test_the_steps_of_a_sequence(cli, tmp_path):
    path = write(tmp_path / "a", [sequence_example({}, {"s": [[1, 2], [3]]})])
    assert cli("dump", path, "--field", "s").lines == ["1 2 3"]


def test_files_come_in_numeric_order(cli, tmp_path):
    for number in (10, 2, 1):
        write(tmp_path / f"chunk_{number}.tfrecords", numbered(1, number))
    assert cli("dump", tmp_path, "--field", "id").lines == ["1", "2", "10"]


def test_manifests_and_sidecars_give_the_dtype(cli, dataset, arrays, tfds_folder):
    assert list(map(float, cli("dump", dataset, "--field", "energy").lines)) == arrays["energy"].tolist()
    assert cli("dump", dataset / "test-00000.tfrecord", "--field", "image").lines[0] == "0 80 160 240 320 400"
    assert cli("dump", dataset, "--field", "id", "--split", "test").lines[0] == "1000000000000080"
    assert cli("dump", tfds_folder, "--field", "inner/x").lines[-1] == "8 8 8 8"


@pytest.mark.parametrize(
    ("arguments", "code", "text"),
    [
        (["--field", "evnt"], 2, "Did you mean 'event'?"),
        (["--field", "raw", "--dtype", "int64"], 1, "record 0: 'raw' has 3 bytes"),
        (["--field", "event", "--dtype", "float64"], 1, "float64 would change"),
        (["--field", "event", "--dtype", "int32"], 1, "int32 would change"),
    ],
)
def test_refusals(cli, tmp_path, arguments, code, text):
    result = cli(
        "dump", write(tmp_path / "a", [example({"event": [2**53 + 1], "raw": [b"abc"]})]), *arguments
    )
    assert (result.code, result.out) == (code, "")
    assert text in result.err


def test_a_value_beyond_the_schemas_dtype_is_damage():
    with pytest.raises(DamageError, match="does not fit the schema"):
        example_decoder([Feature("x", "int16", (), "list")])(example({"x": [2**40]}))


def test_a_message_without_fields(cli, tmp_path):
    result = cli("dump", write(tmp_path / "a", [b"\xff"]), "--field", "x")
    assert result.code == 1
    assert "record 0: it is neither an Example" in result.err


@pytest.mark.parametrize("hashes_clash", [False, True])
def test_duplicates(cli, tmp_path, monkeypatch, hashes_clash):
    if hashes_clash:
        monkeypatch.setattr(dump_module, "xxh3_64_intdigest", len)
    write(tmp_path / "train.tfrecord", numbered(5) + numbered(1, 2))
    test = write(tmp_path / "test.tfrecord", numbered(3, 4))
    result = cli("dump", tmp_path, "--field", "id", "--duplicates")
    assert (result.code, result.out) == (1, "2\ttest=1 train=1\t4\n2\ttrain=2\t2\n")
    assert "2 values of 'id', 1 of them in more than one split" in result.err
    assert cli("dump", test, "--field", "id", "--duplicates").lines == []
