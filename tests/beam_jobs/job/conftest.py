import logging
from contextlib import nullcontext

import pytest

from beam_jobs.job import stage
from tests.beam_jobs.job.nightly import Nightly
from tests.without_beam import without_beam


@pytest.fixture(autouse=True)
def no_pipeline(request):
    """Run no pipeline, unless the test asks for the fixture `with_beam`."""
    with nullcontext() if "with_beam" in request.fixturenames else without_beam():
        yield


@pytest.fixture
def with_beam():
    """Lets the test run real pipelines."""


@pytest.fixture
def job(tmp_path):
    return Nightly(tmp_path)


@pytest.fixture
def log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("shardwright"), "propagate", True)
    caplog.set_level(logging.INFO, "shardwright")
    return caplog


@pytest.fixture
def pipelines(monkeypatch):
    """For each pipeline that is run, the keys of its files."""
    runs, run_pipeline = [], stage.run_pipeline

    def recording(runner, job, files, output):
        runs.append([file.key for file in files])
        return run_pipeline(runner, job, files, output)

    monkeypatch.setattr(stage, "run_pipeline", recording)
    return runs


@pytest.fixture
def before_commit(monkeypatch):
    """Takes a function to call once, when the next pipeline has ended."""

    def arrange(action):
        run_pipeline = stage.run_pipeline

        def interrupted(*arguments):
            result = run_pipeline(*arguments)
            monkeypatch.setattr(stage, "run_pipeline", run_pipeline)
            action()
            return result

        monkeypatch.setattr(stage, "run_pipeline", interrupted)

    return arrange
