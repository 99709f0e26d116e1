"""Sorting records by place through spills, and cutting them into shards."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.errors import ShardwrightError
from shardwright.io import storage
from tests.helpers import save_npz
from transforms.write import record_blocks, spills
from transforms.write.record_blocks import LENGTH, PLACE, by_shard


def spill(folder, lengths, edges):
    """Spill records in a random order. Each is filled with its place."""
    writer = spills.SpillWriter(f"{folder}/0", edges)
    for places in np.array_split(np.random.default_rng(0).permutation(len(lengths)), 7):
        table = np.stack([places, lengths[places], places, places], axis=1)
        writer.add(table, [np.repeat(places, lengths[places]).astype(np.uint8)])
    return writer.finish()


@given(st.lists(st.integers(1, 40), min_size=2, max_size=40), st.sampled_from([1, 99]), st.data())
def test_shards_get_their_records_whole_and_in_order(tmp_path, monkeypatch, lengths, many, data):
    monkeypatch.setattr(spills, "SPILL_BYTES", 150)
    monkeypatch.setattr(spills, "_MANY_SPILLS", many)
    monkeypatch.setattr(record_blocks, "_BLOCK_BYTES", 50)
    lengths, folder = np.array(lengths), tempfile.mkdtemp(dir=tmp_path)
    edges = np.array([*range(0, len(lengths), 5), len(lengths)])
    bounds = sorted(data.draw(st.sets(st.integers(0, len(lengths)), min_size=2)))
    blocks = spills.read_in_order(spill(folder, lengths, edges), edges, bounds[0], bounds[-1], folder)
    found = []
    for number, (table, records) in by_shard(blocks, bounds):
        assert np.array_equal(records, np.repeat(table[:, PLACE], table[:, LENGTH]))
        found += [(number, place, length) for place, length, _, _ in table.tolist()]
    shards = enumerate(map(range, bounds, bounds[1:]))
    assert found == [(number, place, lengths[place]) for number, places in shards for place in places]


def test_a_spill_that_lost_a_place_is_refused(tmp_path):
    edges = np.array([0, 10])
    [path] = spill(tmp_path, np.full(10, 3), edges)
    with Path(path).open("r+b") as file:
        file.seek(32)
        file.write(b"\x01")
    with pytest.raises(ShardwrightError, match="files are damaged"):
        list(spills.read_in_order([path], edges, 0, 10, str(tmp_path)))


def test_the_reads_of_a_shuffle_do_not_grow_with_its_shards(tmp_path, run, monkeypatch):
    source, open_ranged, opened = save_npz(tmp_path / "a.npz", x=np.arange(600)), storage.open_ranged, []
    monkeypatch.setattr(storage, "open_ranged", lambda path: opened.append(path) or open_ranged(path))
    run(source, output={"shuffle": True, "samples_per_shard": 3})
    assert 0 < sum(path.endswith(".shuffle") for path in opened) < 200
