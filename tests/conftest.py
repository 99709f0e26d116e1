import os

import pytest
from hypothesis import HealthCheck, settings

from beam_jobs.convert import convert
from shardwright import open_dataset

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


@pytest.fixture
def run(tmp_path):
    """Convert with a recipe given as keywords, and open the result."""
    outputs = (tmp_path / f"out{number}" for number in range(1000))

    def run(inputs, workers=None, **recipe):
        output = next(outputs)
        convert(inputs, output, recipe={"version": 1, **recipe}, workers=workers)
        return open_dataset(output)

    return run
