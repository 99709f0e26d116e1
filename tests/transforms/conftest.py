import pytest

from beam_jobs.convert import convert
from shardwright import open_dataset


@pytest.fixture
def run(tmp_path):
    """Convert with a recipe given as keywords, and open the result."""
    outputs = (tmp_path / f"out{number}" for number in range(1000))

    def run(inputs, workers=None, **recipe):
        output = next(outputs)
        convert(inputs, output, recipe={"version": 1, **recipe}, workers=workers)
        return open_dataset(output)

    return run


@pytest.fixture
def small_blocks(monkeypatch):
    """Many blocks, ranges and spill chunks out of little data."""
    monkeypatch.setattr("transforms.explode.grid._BLOCK_SAMPLES", 7)
    monkeypatch.setattr("transforms.explode.ranges._RANGE_BYTES", 1000)
    monkeypatch.setattr("transforms.sources.common.spill.CHUNK_BYTES", 100)
    monkeypatch.setattr("transforms.sources.user_code._SAMPLES_PER_BATCH", 3)
    monkeypatch.setattr("transforms.write.shuffle._RUN_BYTES", 1500)
    monkeypatch.setattr("transforms.write.shuffle._BUCKET_BYTES", 700)
