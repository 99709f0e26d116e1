import pytest


@pytest.fixture
def small_blocks(monkeypatch):
    """Many blocks, ranges and spill chunks out of little data."""
    monkeypatch.setattr("transforms.explode.grid._BLOCK_SAMPLES", 7)
    monkeypatch.setattr("transforms.explode.ranges._RANGE_BYTES", 1000)
    monkeypatch.setattr("transforms.sources.cache.CHUNK_BYTES", 100)
    monkeypatch.setattr("transforms.sources.user_code._SAMPLES_PER_BATCH", 3)
    monkeypatch.setattr("transforms.write.spills.SPILL_BYTES", 1500)
    monkeypatch.setattr("transforms.write.spills.BUCKET_BYTES", 700)
