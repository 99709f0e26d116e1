import gzip

import numpy as np
import pytest

from tests.beam_jobs.tools.files import cut, example, write

FIRST = 9_172_000_001_002_001  # Odd, and above 2**53: no float holds it.


def events(*numbers):
    return [
        example(
            {
                "eventids": [np.int64(FIRST + number).tobytes()],
                "planecodes": [np.int32(number).tobytes()],
                "segments": [np.uint8(200 + number).tobytes()],
                "n_muons": [np.int32(-number).tobytes()],
                "esum_muons": [np.float32(number / 10).tobytes()],
            }
        )
        for number in numbers
    ]


@pytest.fixture
def examine(cli):
    return lambda *flags, code=0: cli("compat examine --data_dir in", *flags, code=code)


def listed(path):
    return gzip.decompress(path.read_bytes()).decode().splitlines()


@pytest.mark.parametrize(("flag", "compression"), [("", ""), ("gz", "GZIP"), ("zz", "ZLIB")])
def test_lists_and_log(examine, tmp_path, flag, compression):
    for name, numbers in {"1_train": [3, 2], "0_train": [1], "0_test": [4]}.items():
        write(tmp_path / f"in/mnv_data_{name}.tfrecord.{flag}".rstrip("."), events(*numbers), compression)
    assert examine("--compression", flag, "--batch_size", 5, "--tfrec_type", "hadmultkineimgs").code == 0
    assert listed(tmp_path / "temp_outtrain_eventids.txt.gz") == [str(FIRST + number) for number in (1, 3, 2)]
    assert not (tmp_path / "temp_outvalid_eventids.txt.gz").exists()
    log = (tmp_path / "temp_log.txt").read_text()
    assert all(text in log for text in ["found 3 train events", "found 1 test events", "Total events = 4"])


@pytest.mark.parametrize(
    ("field", "value"), [("planecodes", "3"), ("segments", "203"), ("n_muons", "-3"), ("esum_muons", "0.3")]
)
def test_fields(examine, tmp_path, field, value):
    write(tmp_path / "in/mnv_data_0_valid.tfrecord", events(3))
    assert examine("--field", field, "--out_pattern", "out/r_").code == 0
    assert listed(tmp_path / f"out/r_valid_{field}.txt.gz") == [value]


def test_folders_and_roots_are_crossed_and_no_file_is_read_twice(examine, tmp_path):
    for number, name in enumerate(["in/a", "in/b", "more/a", "more/ab", "more/c"]):
        write(tmp_path / f"{name}_train.tfrecord", events(number))
    assert "Total events = 4" in examine("--data_dir", "in,more", "--file_root", "a,ab,b").out.splitlines()


def test_duplicates_are_reported(examine, tmp_path):
    write(tmp_path / "in/mnv_data_0_train.tfrecord", events(1, 2, 2))
    write(tmp_path / "in/mnv_data_0_test.tfrecord", events(1, 5))
    assert examine().code == 0
    log = (tmp_path / "temp_log.txt").read_text()
    assert f"duplicate event {FIRST + 1}: 1 in train, 1 in test" in log
    assert f"duplicate event {FIRST + 2}: 2 in train" in log


def test_damage_names_the_file_and_leaves_no_list(examine, tmp_path):
    write(tmp_path / "in/mnv_data_0_train.tfrecord.gz", events(1), "GZIP")
    cut(write(tmp_path / "in/mnv_data_0_test.tfrecord.gz", events(2), "GZIP"), -8)
    result = examine("--compression", "gz", code=1)
    assert "mnv_data_0_test.tfrecord.gz: record 1" in result.err
    assert "mnv_data_0_test.tfrecord.gz: record 1" in (tmp_path / "temp_log.txt").read_text()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "temp_log.txt"]


@pytest.mark.parametrize(
    ("flags", "code", "text"),
    [
        (["--compression", "gz"], 1, "no file matches"),
        (["--field", "colour"], 2, "is not known"),
        (["--field", "n_muon"], 2, "Did you mean 'n_muons'?"),
    ],
)
def test_refusals(examine, tmp_path, flags, code, text):
    write(tmp_path / "in/mnv_data_0_train.tfrecord", events(1))
    assert text in examine(*flags, code=code).err
