import pickle
import runpy
from pathlib import Path

import apache_beam as beam
import numpy as np
import pytest

from tests.helpers import save_npz, save_text, shard_bytes, tf_records
from transforms import (
    AssignSplits,
    CountClasses,
    EncodeExamples,
    ExplodeSamples,
    LoadSamples,
    PlanShards,
    ReadSources,
    WriteShards,
)

# What DirectRunner falls back to. Its first choice, Prism, is a download.
STOCK_RUNNER = "FnApiRunner"
pytestmark = pytest.mark.stock_beam
EXAMPLES = Path(__file__).parents[2] / "examples"


def write_table(folder):
    return save_text(
        folder / "a.csv", "x,name,y\n" + "".join(f"{n}.5,{'ab' * (n % 3)},{n % 2}\n" for n in range(30))
    )


def write_events(folder):
    (folder / "a.pkl").write_bytes(pickle.dumps([{"y": np.arange(n) % 3, "id": n} for n in range(30)]))
    return folder / "a.pkl"


@pytest.mark.parametrize("write_source", [write_table, write_events])
def test_every_route_gives_the_same_records(tmp_path, run, write_source):
    recipe = {
        "source": {"path": str(write_source(tmp_path))},
        "splits": {"fractions": {"train": 0.7, "test": 0.3}},
        "weights": {"label": "y", "feature": "w"},
    }
    dataset = run(None, **recipe)
    recipe["version"] = 1

    def build(pipeline):
        samples = pipeline | ReadSources(recipe) | ExplodeSamples(recipe) | AssignSplits(recipe)
        counts = samples | CountClasses(recipe)
        _ = samples | PlanShards(recipe, counts) | WriteShards(recipe, tmp_path / "planned")
        records = samples | LoadSamples(recipe, "test", counts) | EncodeExamples(recipe)
        _ = records | beam.io.WriteToTFRecord(str(tmp_path / "stock/test"))

    with beam.Pipeline(STOCK_RUNNER) as pipeline:
        build(pipeline)
    assert issubclass(WriteShards, beam.io.WriteToTFRecord)
    assert shard_bytes(tmp_path / "planned") == shard_bytes(tmp_path / "out0")
    assert len(list((tmp_path / "planned").iterdir())) == 2
    stock = [record for path in (tmp_path / "stock").iterdir() for record in tf_records(path)]
    assert stock and sorted(stock) == sorted(tf_records(dataset.files("test")[0]))


def test_no_sample_bytes_travel_in_the_main_job(tmp_path):
    recipe = {"version": 1, "source": {"path": str(save_npz(tmp_path / "a.npz", x=np.ones((2000, 1000))))}}

    def note_size(element):
        (tmp_path / f"{len(pickle.dumps(element))}.size").touch()

    def build(pipeline):
        sources = pipeline | ReadSources(recipe)
        samples = sources | ExplodeSamples(recipe) | AssignSplits(recipe)
        plans = samples | PlanShards(recipe, samples | CountClasses(recipe))
        for number, collection in enumerate([sources, samples, plans]):
            _ = collection | f"Size{number}" >> beam.Map(note_size)

    with beam.Pipeline(STOCK_RUNNER) as pipeline:
        build(pipeline)
    sizes = [int(path.stem) for path in tmp_path.glob("*.size")]
    assert len(sizes) >= 3 and max(sizes) < 8000  # The size of one sample.


def test_shards_go_through_the_stock_expand_with_a_shuffle_too(tmp_path, run, monkeypatch):
    recipe = {"source": {"path": str(write_table(tmp_path))}, "output": {"shuffle": True, "num_shards": 2}}
    run(None, **recipe)
    recipe["version"] = 1
    expanded, expand = [], beam.io.WriteToTFRecord.expand
    monkeypatch.setattr(
        beam.io.WriteToTFRecord, "expand", lambda *given: expanded.append(1) or expand(*given)
    )
    with beam.Pipeline(STOCK_RUNNER) as pipeline:
        samples = pipeline | ReadSources(recipe) | ExplodeSamples(recipe) | AssignSplits(recipe)
        _ = (
            samples
            | PlanShards(recipe, samples | CountClasses(recipe))
            | WriteShards(recipe, tmp_path / "own")
        )
    assert expanded == [1]
    assert shard_bytes(tmp_path / "own") == shard_bytes(tmp_path / "out0")


def test_a_bad_file_fails_a_users_own_pipeline_by_name(tmp_path):
    write_table(tmp_path)
    (tmp_path / "b.npz").write_bytes(b"PK\x03\x04 cut short")
    recipe = {"version": 1, "source": {"path": str(tmp_path)}}
    with pytest.raises(Exception, match=r"b\.npz: "), beam.Pipeline(STOCK_RUNNER) as pipeline:
        _ = pipeline | ReadSources(recipe)


def test_the_example_adds_its_own_feature(tmp_path, monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr("sys.argv", ["custom_pipeline.py", str(tmp_path)])
    runpy.run_path(str(EXAMPLES / "custom_pipeline.py"), run_name="__main__")
    records = [record for path in tmp_path.glob("train-*.tfrecord") for record in tf_records(path)]
    parsed = tf.io.parse_example(
        records, dict.fromkeys(["momentum", "log_momentum"], tf.io.FixedLenFeature([], "float32"))
    )
    assert len(records) > 400
    np.testing.assert_allclose(parsed["log_momentum"], np.log1p(parsed["momentum"]), rtol=1e-6)
