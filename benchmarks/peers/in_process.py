"""Beam's in-process engine, named outright: DirectRunner would first try to download Prism."""

import os

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner


def on_one_thread() -> tuple[FnApiRunner, PipelineOptions]:
    return FnApiRunner(), PipelineOptions([])


def on_every_core() -> tuple[FnApiRunner, PipelineOptions]:
    cores = len(os.sched_getaffinity(0))
    return FnApiRunner(), PipelineOptions([], direct_num_workers=cores, direct_running_mode="multi_threading")
