import pytest

from tests.beam_jobs.job.nightly import Nightly
from tests.without_beam import without_beam


@pytest.fixture
def job(tmp_path):
    """The command line, on the folder `raw`, with no pipeline."""
    with without_beam():
        yield Nightly(tmp_path)
