"""A library call leaves its process as it found it."""

import gc
import logging
import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import apache_beam as beam
import pytest
from apache_beam.runners.portability.fn_api_runner import worker_handlers
from apache_beam.runners.worker import statesampler
from apache_beam.transforms import userstate

from beam_jobs.convert import convert, launch
from beam_jobs.runners import beam_internals
from beam_jobs.runners.children import bypass_proxy_for_loopback


def process_state():
    loggers = [logging.getLogger(name) for name in ("", "apache_beam", "grpc", "shardwright")]
    return (
        [(logger.level, list(logger.filters)) for logger in loggers],
        (dict(os.environ), list(warnings.filters), gc.get_threshold(), gc.get_freeze_count()),
        (userstate.get_dofn_specs, worker_handlers.STATE_CACHE_SIZE_MB),
        statesampler.StateSampler.__init__.__defaults__,
    )


def test_overlapping_calls_change_nothing_while_they_run_or_after(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(userstate, "get_dofn_specs", beam_internals.get_dofn_specs)
    (tmp_path / "a.csv").write_text("x\n1\n2\n")
    convert(tmp_path / "a.csv", tmp_path / "imports", dry_run=True)  # Libraries add filters as they load.
    caplog.clear()
    before, entered, may_end = process_state(), threading.Event(), threading.Event()

    def build(pipeline):
        entered.set()
        assert may_end.wait(60)
        pipeline | beam.Impulse()

    with ThreadPoolExecutor() as threads:
        first = threads.submit(launch, build)
        assert entered.wait(60)
        second = threads.submit(convert, tmp_path / "a.csv", tmp_path / "out")
        during = process_state()
        may_end.set()
        first.result()
        assert second.result().samples == 2
    assert before == during == process_state()
    assert not caplog.records


def test_a_bundle_has_metrics_and_no_sampling_thread(tmp_path):
    def look(_):
        sampler = statesampler.get_current_tracker()
        has_metrics = sampler.current_state().metrics_container is not None
        (tmp_path / "seen").write_text(f"{has_metrics} {sampler.started}")

    launch(lambda pipeline: pipeline | beam.Impulse() | beam.Map(look))
    assert (tmp_path / "seen").read_text() == "True False"


@pytest.mark.parametrize("setting", [None, "example.org"])
def test_the_proxy_is_bypassed_until_the_last_job_ends(setting, monkeypatch):
    monkeypatch.setattr(os, "environ", {"no_grpc_proxy": setting} if setting else {})
    before, jobs = dict(os.environ), [bypass_proxy_for_loopback(), bypass_proxy_for_loopback()]
    for job in jobs:
        job.__enter__()
    for job in jobs:
        assert os.environ == {"no_grpc_proxy": "localhost,127.0.0.1" + (f",{setting}" if setting else "")}
        job.__exit__(None, None, None)
    assert os.environ == before
