import os
from contextlib import nullcontext

import pytest
from hypothesis import HealthCheck, settings

from beam_jobs.convert import convert
from beam_jobs.runners.beam_internals import cached_dofn_specs
from shardwright import open_dataset
from tests.without_beam import without_beam

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=HealthCheck,
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def quick_beam(request, monkeypatch):
    """Patch Beam as the command line does, which saves each pipeline a third of its time."""
    if not request.node.get_closest_marker("stock_beam"):
        monkeypatch.setattr("apache_beam.transforms.userstate.get_dofn_specs", cached_dofn_specs)


@pytest.fixture
def run(tmp_path):
    """Convert with a recipe given as keywords, and open the result. With `workers`, Beam runs it."""
    outputs = (tmp_path / f"out{number}" for number in range(1000))

    def run(inputs, workers=None, **recipe):
        output = next(outputs)
        with nullcontext() if workers else without_beam():
            convert(inputs, output, recipe={"version": 1, **recipe}, workers=workers)
        return open_dataset(output)

    return run
