import logging
import tarfile
from pathlib import Path
from typing import NamedTuple

import pytest

from beam_jobs.cli.main import main


class Result(NamedTuple):
    code: int
    out: str
    err: str  # With what was logged.


@pytest.fixture
def cli(capsys, caplog, tmp_path, monkeypatch):
    """Runs a command line in `tmp_path`, and checks its exit code."""
    monkeypatch.chdir(tmp_path)

    def run(line, *more, code=0):
        capsys.readouterr()
        caplog.clear()
        with caplog.at_level(logging.INFO, "shardwright"):
            try:
                returned = main([*line.split(), *map(str, more)])
            except SystemExit as stop:
                returned = stop.code
        out, err = capsys.readouterr()
        assert returned == code, err + caplog.text
        return Result(returned, out, err + caplog.text)

    return run


@pytest.fixture
def reference(tmp_path):
    """Generated inputs, with what the original scripts wrote for them."""
    with tarfile.open(Path(__file__).with_name("reference.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path
