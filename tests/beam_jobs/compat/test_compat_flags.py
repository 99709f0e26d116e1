import subprocess
import sys

import pytest

from tests.beam_jobs.compat.judge import shards

CONVERTERS = [
    "mlpf --datapath mlpf",
    "cosmoflow -i cosmoflow/in -o out --sample-size 16",
    "serialize serialize/in/meta.csv --record-dir out --samples-per-record 5 --split-to-size train=3",
]


@pytest.mark.parametrize("converter", CONVERTERS)
def test_converters_pass_flags_to_beam_and_take_no_abbreviation(cli, reference, converter):
    before = len(shards(reference / "mlpf"))
    assert "no such runner" in cli(f"compat {converter} --runner=FlonkRunner", code=2).err
    assert "--dry" in cli(f"compat {converter} --dry", code=2).err
    assert "Dry run" in cli(f"compat {converter} --runner=DirectRunner --dry-run").out
    assert not (reference / "out").exists() and len(shards(reference / "mlpf")) == before


@pytest.mark.parametrize("flag", ["--runner=DirectRunner", "--data=in"])
def test_the_examiner_takes_its_own_flags_only(cli, flag):
    assert "unrecognized arguments" in cli("compat examine", flag, code=2).err


def test_the_examiner_imports_neither_beam_nor_tensorflow(reference):
    program = (
        "import sys; from beam_jobs.cli.main import main;"
        "code = main('compat examine --data_dir minerva --file_root had --compression gz'.split());"
        "print(code, {'apache_beam', 'tensorflow'} & sys.modules.keys())"
    )
    out = subprocess.run(
        [sys.executable, "-c", program], cwd=reference, capture_output=True, text=True
    ).stdout
    assert "Total events = 2" in out and out.endswith("0 set()\n")
