from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.utils.class_weight import compute_class_weight

from beam_jobs.convert import convert
from shardwright import UsageError, open_dataset
from tests.helpers import save_npz, shard_bytes, values
from tests.without_beam import without_beam
from transforms.weights.shares import share_out_classes

FRACTIONS = {"train": 0.7, "validation": 0.2, "test": 0.1}
LABEL = {"label": "y"}


def save_samples(path, first, count=200):
    rng = np.random.default_rng(first)
    y = rng.choice(3, count, p=[0.8, 0.15, 0.05])
    return save_npz(path, x=first + np.arange(count), y=y, subject=rng.integers(40, size=count))


def members(dataset, name="x"):
    return {split: set(values(dataset, name, split)) for split in dataset.splits}


@given(
    parts=st.lists(st.integers(1, 20), min_size=2, max_size=6),
    nights=st.lists(
        st.lists(st.tuples(st.integers(0, 3), st.integers(1, 12)), min_size=1, max_size=5), max_size=8
    ),
)
def test_each_class_stays_within_one_sample_of_its_share_through_any_appends(parts, nights):
    fractions = np.array(parts) / sum(parts)
    held = [Counter() for _ in parts]
    for strata in nights:
        shares = share_out_classes(strata, fractions, held, seed=0)
        assert shares.min() >= 0 and shares.sum(axis=1).tolist() == [size for _, size in strata]
        for (name, _), row in zip(strata, shares.tolist(), strict=True):
            for counts, count in zip(held, row, strict=True):
                counts[name] += count
        for name in range(4):
            counts = np.array([each[name] for each in held])
            assert (abs(counts - fractions * counts.sum()) < 1).all()


def test_many_small_classes_still_fill_the_small_split():
    shares = share_out_classes([(name, 3) for name in range(1000)], np.array([0.8, 0.2]), [{}, {}], seed=0)
    assert shares.sum(axis=0).tolist() == pytest.approx([2400, 600], abs=1)


def test_an_append_moves_no_sample_and_keeps_the_shares(tmp_path, small_blocks):
    recipe = {"version": 1, "splits": {"fractions": FRACTIONS, "stratify": True}, "weights": LABEL}
    before = {}
    for night in range(3):
        save_samples(tmp_path / f"in/{night}.npz", 1000 * night, 77)
        with without_beam():
            convert(tmp_path / "in", tmp_path / "out", recipe=recipe)
        dataset = open_dataset(tmp_path / "out")
        assert all(samples <= members(dataset)[split] for split, samples in before.items())
        before = members(dataset)
        counts = {split: Counter(values(dataset, "y", split)) for split in FRACTIONS}
        for name, total in sum(counts.values(), Counter()).items():
            assert all(abs(counts[split][name] - share * total) < 1 for split, share in FRACTIONS.items())
    assert sum(map(len, before.values())) == len(set.union(*before.values())) == 231


def test_the_choice_follows_the_seed_and_not_the_workers(tmp_path, run, small_blocks):
    source = save_samples(tmp_path / "a.npz", 0)
    splits = {"fractions": FRACTIONS, "stratify": True}
    first = run(source, splits=splits, weights=LABEL)
    run(source, workers=2, splits=splits, weights=LABEL)
    assert shard_bytes(tmp_path / "out0") == shard_bytes(tmp_path / "out1")
    assert members(run(source, splits=splits | {"seed": 1}, weights=LABEL)) != members(first)


def test_groups_stay_whole_across_appends_and_are_shared_as_evenly_as_scikit_learn_does(tmp_path):
    recipe = {"version": 1, "splits": {"folds": 4, "by": "subject", "stratify": True}, "weights": LABEL}
    arrays = np.load(save_samples(tmp_path / "in/0.npz", 0, 600))
    with without_beam():
        convert(tmp_path / "in", tmp_path / "out", recipe=recipe)
        dataset, y = open_dataset(tmp_path / "out"), arrays["y"]
        ours = [np.bincount(values(dataset, "y", split), minlength=3) for split in dataset.splits]
        theirs = [np.bincount(y[rows]) for _, rows in StratifiedGroupKFold(4).split(y, y, arrays["subject"])]
        assert (
            np.std(ours / np.bincount(y), axis=0).mean()
            < 1.5 * np.std(theirs / np.bincount(y), axis=0).mean()
        )
        save_samples(tmp_path / "in/1.npz", 1000)
        convert(tmp_path / "in", tmp_path / "out", recipe=recipe)
    assert sum(map(len, members(open_dataset(tmp_path / "out"), "subject").values())) == 40


def test_labels_by_element_cannot_be_stratified(tmp_path, run):
    source = save_npz(tmp_path / "a.npz", x=np.arange(4), y=np.arange(12).reshape(4, 3) % 5)
    with pytest.raises(UsageError, match="one class for each sample"):
        run(source, splits={"fractions": FRACTIONS, "stratify": True}, weights=LABEL)


@pytest.mark.parametrize("stratify", [False, True])
def test_a_fold_has_its_own_training_weights_and_statistics(tmp_path, run, stratify):
    source = save_samples(tmp_path / "a.npz", 0)
    splits = {"fractions": {"train": 0.9, "test": 0.1}, "stratify": stratify}
    dataset = run(source, splits=splits | {"folds": 3}, weights=LABEL, output={"statistics": True})
    stored, fold = members(dataset), dataset.fold(1)
    assert dataset.splits == ["fold0", "fold1", "fold2", "test"]
    assert members(fold) == {
        "train": stored["fold0"] | stored["fold2"],
        "validation": stored["fold1"],
        "test": stored["test"],
    }
    y = values(fold, "y")
    expected = compute_class_weight("balanced", classes=np.arange(3), y=y)
    assert [sample["w"] for sample in fold.samples("train", weights="w")] == pytest.approx(expected[y])
    assert fold.statistics("train")["x"].mean == pytest.approx(np.mean(values(fold, "x")))
    assert fold.random_access("validation").origin(0).row == values(fold, "x", "validation")[0]
    assert stratify or stored["test"] == members(run(source, splits=splits))["test"]
    with pytest.raises(UsageError, match="folds 0 to 2"):
        dataset.fold(3)


@pytest.mark.parametrize("stratify", [False, True])
def test_of_named_splits_only_train_is_cut_into_folds(tmp_path, run, stratify):
    save_samples(tmp_path / "train.npz", 0)
    save_samples(tmp_path / "test.npz", 1000, 30)
    splits = {"names": ["train", "test"], "folds": 2, "stratify": stratify}
    stored = members(run(tmp_path / "{split}.npz", splits=splits, weights=LABEL))
    assert stored["test"] == set(range(1000, 1030))
    assert stored["fold0"] ^ stored["fold1"] == set(range(200)) and 70 < len(stored["fold0"]) < 130


def test_shards_staged_before_a_file_was_set_aside_are_not_kept_under_other_splits(tmp_path):
    rng = np.random.default_rng(0)
    for file in range(6):
        too_large = np.full(30, 999 * (file == 5))  # Is found only while writing.
        save_npz(
            tmp_path / f"in/{file}.npz", x=np.arange(30) + 30 * file, y=rng.integers(0, 5, 30), z=too_large
        )
    recipe = {
        "version": 1,
        "features": {"x": None, "y": None, "z": {"dtype": "uint8"}},
        "weights": LABEL,
        "splits": {"fractions": {"train": 0.7, "test": 0.3}, "stratify": True},
        "output": {"samples_per_shard": 5},
    }
    with without_beam():
        convert(tmp_path / "in", tmp_path / "out", recipe=recipe, skip_bad=1, workers=2)
    dataset = open_dataset(tmp_path / "out")
    assert sorted([*values(dataset, "x", "train"), *values(dataset, "x", "test")]) == list(range(150))


def test_an_empty_group_is_blamed_on_its_own_file_in_a_batch(tmp_path):
    for file in range(130):
        save_npz(tmp_path / f"in/{file:03}.npz", y=[0, 1], g=[float(file), np.nan if file == 7 else file])
    recipe = {"version": 1, "weights": LABEL, "splits": {"fractions": FRACTIONS, "stratify": True, "by": "g"}}
    with without_beam():
        summary = convert(tmp_path / "in", tmp_path / "out", recipe=recipe, skip_bad=5)
    assert list(summary.skipped) == [str(tmp_path / "in/007.npz")]
