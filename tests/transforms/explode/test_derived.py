"""`where`, `define` and `expr` in whole conversions, judged by NumPy."""

import pickle
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from beam_jobs.compat import mlpf_events
from beam_jobs.convert import convert
from shardwright import ShardwrightError, UsageError, open_dataset
from tests.helpers import save_npz, save_text, shard_bytes, values
from tests.without_beam import without_beam
from transforms.recipe.load import load_recipe

HALVES = {"fractions": {"train": 0.5, "test": 0.5}}


def test_jets_are_cut_selected_padded_and_weighted(tmp_path, run, small_blocks):
    rng, expected = np.random.default_rng(0), []
    for process in ("qcd", "top"):
        pt, weight = rng.uniform(100, 300, 30), rng.uniform(0.5, 2, 30)
        parts = [rng.random(count) for count in rng.integers(0, 7, 30)]
        pq.write_table(pa.table({"pt": pt, "part_pt": parts, "w": weight}), tmp_path / f"{process}_0.parquet")
        for row in np.flatnonzero(pt > 200):
            good = np.r_[parts[row][parts[row] > 0.5], 0, 0, 0][:3]
            expected.append((np.stack([good, 2 * good], -1).tolist(), np.log(pt[row]), process, weight[row]))
    dataset = run(
        f"{tmp_path}/{{process}}_*.parquet",
        workers=2,
        define={"good": "part_pt[part_pt > 0.5]"},
        where="pt > 200",
        features={"parts": {"expr": "pad(stack(good, 2 * good), 3)"}, "log_pt": {"expr": "log(pt)"}},
        weights={"label": "process", "times": "w", "feature": "weight"},
        output={"shard_size": 1000},
    )
    parts, log_pt, process, weight = map(list, zip(*expected, strict=True))
    assert (values(dataset, "parts"), values(dataset, "log_pt")) == (parts, log_pt)
    assert dataset.class_counts("train") == Counter(process)
    process, weight = np.array(process), np.array(weight)
    totals = np.array([weight[process == name].sum() for name in process])
    np.testing.assert_allclose(values(dataset, "weight"), weight * weight.sum() / (2 * totals), rtol=1e-6)
    assert [name for name, feature in dataset.features.items() if not feature.is_input] == ["process"]


@pytest.mark.parametrize("output", [{"samples_per_shard": 3}, {"shard_size": 400, "shuffle": True}])
def test_a_kept_sample_keeps_its_origin_and_its_split(tmp_path, run, small_blocks, output):
    path = save_npz(tmp_path / "a.npz", x=np.arange(60), y=np.arange(60) % 4)
    whole = run(path, splits=HALVES)
    cut = run(path, where="x % 3 == 0 and not 10 < x < 30", splits=HALVES, output=output)
    for split in cut.splits:
        kept = [x for x in values(whole, "x", split) if x % 3 == 0 and not 10 < x < 30]
        assert sorted(values(cut, "x", split)) == kept
        origins = [cut.random_access(split).origin(number)[1] for number in range(len(kept))]
        assert origins == values(cut, "x", split)
        assert cut.statistics(split)["x"].mean == pytest.approx(np.mean(kept))


def test_stratify_applies_after_where(tmp_path, run, small_blocks):
    path = save_npz(tmp_path / "a.npz", x=np.arange(120), y=np.arange(120) % 4)
    dataset = run(
        path,
        where="x % 3 > 0",
        splits=HALVES | {"stratify": True},
        weights={"label": "y"},
        output={"shard_size": 200},
    )
    for split in dataset.splits:
        assert (
            Counter(values(dataset, "y", split)) == dataset.class_counts(split) == dict.fromkeys(range(4), 10)
        )


def test_a_dropped_sample_fails_no_cast_and_no_label_check(tmp_path, run):
    path = save_text(tmp_path / "a.csv", "ok,x,n,y\n1,1,5,0\n0,300,oops,\n0,1.5,7,0.5\n1,2,8,1\n")
    recipe = {"features": {"x": {"dtype": "uint8"}, "n": {"dtype": "int32"}}, "weights": {"label": "y"}}
    dataset = run(path, where="ok == 1", **recipe)
    assert (values(dataset, "x"), values(dataset, "n")) == ([1, 2], [5, 8])
    with pytest.raises(ShardwrightError, match="line 3: 'n' holds 'oops'"):
        run(path, where="x != 1.5", features={"n": {"dtype": "int32"}})
    with pytest.raises(ShardwrightError, match=r"line 4: 'x' holds 1\.5"):
        run(path, where="x != 300", features={"x": {"dtype": "uint8"}})


def test_a_column_that_is_whole_in_only_some_files_gives_one_dtype(tmp_path, run):
    for name, cells in {"a": "1,1\n2,1", "b": "0.5,2", "c": ",3"}.items():
        save_text(tmp_path / f"in/{name}.csv", f"x,n\n{cells}\n")
    dataset = run(tmp_path / "in", features={"twice": {"expr": "2 * x"}, "next": {"expr": "n + 1"}})
    assert [feature.dtype for feature in dataset.features.values()] == ["float64", "int64"]
    assert [sample.get("twice") for sample in dataset.samples("train")] == [2, 4, 1, None]


def test_an_append_keeps_the_dtype_of_a_result(tmp_path):
    recipe = {"version": 1, "features": {"twice": {"expr": "2 * x"}}, "where": "x > 0"}
    for name, cell in {"a": 0.25, "b": -1, "c": 3}.items():
        save_text(tmp_path / f"in/{name}.csv", f"x\n{cell}\n")
        with without_beam():
            convert(tmp_path / "in", tmp_path / "out", recipe=recipe)
    assert values(open_dataset(tmp_path / "out"), "twice") == [0.5, 6]


def test_a_define_can_be_the_label_and_the_group_key(tmp_path, run):
    dataset = run(
        save_npz(tmp_path / "a.npz", x=np.arange(80)),
        define={"large": "x >= 60", "event": "x // 8"},
        weights={"label": "large"},
        splits=HALVES | {"by": "event"},
    )
    assert list(dataset.features) == ["x", "large"]
    train, test = ({x // 8 for x in values(dataset, "x", split)} for split in ("train", "test"))
    assert train and test and train.isdisjoint(test)
    assert values(dataset, "large") == [x >= 60 for x in values(dataset, "x")]


def test_placeholders_and_images_in_expressions(tmp_path, run):
    for number in (7, 9, 10):
        Image.fromarray(np.full((number, 2), number, np.uint8)).save(tmp_path / f"{number:03d}.png")
    features = {"half": {"expr": "image / 2"}, "next": {"expr": "run + 1"}, "run": None}
    dataset = run(f"{tmp_path}/{{run}}.png", where="run != '007'", features=features)
    assert (values(dataset, "run"), values(dataset, "next")) == (["009", "010"], [10, 11])
    assert values(dataset, "half") == [np.full((n, 2), n / 2).tolist() for n in (9, 10)]


def test_expressions_see_the_arrays_of_each_split(tmp_path, run):
    path = save_npz(tmp_path / "a.npz", x_train=[1, 2, 3], x_test=[4, 5])
    dataset = run(path, where="x != 2", features={"z": {"expr": "x * 2"}})
    assert (values(dataset, "z"), values(dataset, "z", "test")) == ([2, 6], [8, 10])


def test_mistakes_have_their_place(tmp_path, run):
    with pytest.raises(UsageError, match=r"(?s)features\.z\.expr.*column"):
        load_recipe({"version": 1, "features": {"z": {"expr": "x +* 2"}}})
    with pytest.raises(
        ShardwrightError, match=r"where: there is no 'etta'. Did you mean 'eta'\? At column 5"
    ):
        run(save_npz(tmp_path / "a.npz", eta=[1.0]), where="abs(etta) < 2")
    with pytest.raises(ShardwrightError, match="'x' has 2 rows and 'y' has 3"):
        run(save_npz(tmp_path / "b.npz", x=[1, 2], y=[1, 2, 3]), features={"z": {"expr": "x + y"}})


def test_mlpf_needs_no_loader(tmp_path):
    rng = np.random.default_rng(0)

    def records(names, count, types):
        numbers = rng.choice([np.nan, -2e4, 1e4, 0.1, -3], (count, len(names))).astype(np.float32)
        numbers[:, 0] = rng.choice(types, count)
        return numbers.view([(name, np.float32) for name in names]).reshape(count)

    targets = ["typ", "pt", "eta", "phi", "e", "px", "py", "pz", "charge"]
    for number, counts in enumerate([(9, 0, 7000), (5,)]):
        events = [
            {
                "Xelem": records(mlpf_events._ELEMENT_FIELDS, count, range(12)),
                "ycand": records(targets, count, [0, -11, 22, -211]),
            }
            for count in counts
        ]
        (tmp_path / f"{number}.pkl").write_bytes(pickle.dumps(events))
    for name in ("mlpf", "mlpf_no_loader"):
        recipe = Path(__file__).parents[3] / f"examples/recipes/{name}.yaml"
        with without_beam():
            convert(tmp_path / "*.pkl", tmp_path / name, recipe=recipe)
    assert shard_bytes(tmp_path / "mlpf_no_loader") == shard_bytes(tmp_path / "mlpf") != {}
