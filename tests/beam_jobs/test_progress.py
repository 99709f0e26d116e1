import io
import logging
import sys
from types import SimpleNamespace

import pytest

from beam_jobs import progress
from beam_jobs.cluster.status import report_waiting
from tests.cluster.support import wait_for


def test_what_a_cluster_waits_for_takes_the_place_of_reading(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.01)
    caplog.set_level(logging.INFO, "shardwright")
    job = SimpleNamespace(staging=SimpleNamespace(path=str(tmp_path)), scratch=str(tmp_path))
    with progress.watching(job, 4):
        report_waiting("waiting for a slot")
        wait_for(lambda: caplog.messages[-1:] == ["waiting for a slot"], seconds=20)
        report_waiting(None)
        wait_for(lambda: caplog.messages[-1] == "reading 4 files", seconds=20)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_line_that_is_logged_beside_the_bar_stays_whole(is_terminal, monkeypatch):
    monkeypatch.setattr("rich.console.Console.is_terminal", is_terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    logger, handler = logging.getLogger("shardwright"), logging.StreamHandler()
    monkeypatch.setattr(logger, "handlers", [handler])
    line = "job: http://host/" + "a" * 200
    with progress._bar() as show:
        show("reading", None)
        logger.warning(line)
    assert handler.stream is screen
    erased = "\x1b[2K" if is_terminal else ""
    assert f"{erased}{line}\n" in screen.getvalue()
