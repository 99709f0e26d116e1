import pickle
from collections import Counter

import numpy as np
import pytest
from sklearn.utils.class_weight import compute_class_weight

from shardwright import ShardwrightError
from tests.helpers import save_h5, save_npz, save_text, values

STORED = {"label": "y", "feature": "w"}


def test_stored_weights_are_scikit_learns_for_the_training_split(tmp_path, run, small_blocks):
    for number in range(3):
        save_npz(
            tmp_path / f"in/{number}.npz",
            y=np.random.default_rng(number).choice([3, 4, 8], 40, p=[0.6, 0.3, 0.1]),
        )
    dataset = run(tmp_path / "in", splits={"fractions": {"train": 0.7, "test": 0.3}}, weights=STORED)
    weights = compute_class_weight("balanced", classes=np.array([3, 4, 8]), y=values(dataset, "y"))
    expected = dict(zip([3, 4, 8], weights, strict=True))
    assert dataset.class_weights() == pytest.approx(expected, rel=1e-15)
    for split in dataset.splits:
        labels = values(dataset, "y", split)
        assert dataset.class_counts(split) == Counter(labels)
        assert values(dataset, "w", split) == [np.float32(expected[label]) for label in labels]


@pytest.mark.parametrize(
    ("labels", "counts"),
    [
        ([0, 0, 2], {0: 2, 2: 1}),
        (np.int8([-128, 127, -1]), {-128: 1, -1: 1, 127: 1}),
        (np.uint64([2**63, 5, 5]), {5: 2, 2**63: 1}),
        (["cat", "dög", "cat"], {"cat": 2, "dög": 1}),
        ([True, False, True], {0: 1, 1: 2}),
        ([1.0, 1.0, 7.0], {1: 2, 7: 1}),
        ([[4], [4], [5]], {4: 2, 5: 1}),
        ([[0, 1, 0], [0, 1, 0], [0, 0, 1]], {1: 2, 2: 1}),
        ([[0, 2, 2], [0, 2, 0], [0, 0, 2]], {0: 5, 2: 4}),
    ],
)
def test_counts_are_keyed_by_the_labels_value(tmp_path, run, labels, counts):
    dataset = run(save_npz(tmp_path / "a.npz", y=labels), weights=STORED | {"scheme": "count"})
    assert dataset.class_counts("train") == counts
    assert set(np.ravel(values(dataset, "w"))) == set(counts.values())


@pytest.mark.parametrize(
    "labels", [[0.37, 0.52], [1, np.inf], np.arange(1_000_000)], ids=["real", "inf", "ids"]
)
def test_what_is_not_classes_is_refused(tmp_path, run, labels):
    with pytest.raises(ShardwrightError, match=r"a\.npz: .*not classes"):
        run(save_npz(tmp_path / "a.npz", y=labels), weights=STORED)


def test_a_missing_label_is_an_error_or_is_dropped_and_counted(tmp_path, run):
    from beam_jobs.convert import convert

    with pytest.raises(ShardwrightError, match=r"a\.npz: row 2: the label 'y' is missing"):
        run(save_npz(tmp_path / "a.npz", y=[0, 1, np.nan]), weights=STORED)
    table = save_text(tmp_path / "a.csv", "x,y\n1,a\n2,\n3,b\n")
    with pytest.raises(ShardwrightError, match=r"a\.csv: line 3"):
        run(table, weights=STORED)
    dropping = {"label": "y", "missing": "drop"}
    assert values(run(table, weights=dropping), "x") == [1, 3]
    summary = convert(table, tmp_path / "dry", recipe={"version": 1, "weights": dropping}, dry_run=True)
    assert list(summary.counters.values()) == [1]


def test_padding_is_not_counted_and_weighs_nothing(tmp_path, run):
    mask = np.uint8([[0, 255, 0], [0, 0, 0], [255, 0, 0]])
    path = save_h5(tmp_path / "a.h5", y=mask, x=np.ones((3, 3, 2)))
    tiles = {"tiles": [2, 2], "edge": "pad"}
    stored = run(path, explode=tiles, weights=STORED | {"scheme": "count"})
    assert stored.class_counts("train") == {0: 7, 255: 2}
    expected = [[[7, 2], [7, 7]], [[7, 0], [7, 0]], [[2, 7], [0, 0]], [[7, 0], [0, 0]]]
    assert values(stored, "w") == expected
    attached = run(path, explode=tiles, weights={"label": "y", "scheme": "count"})
    assert [s["sample_weight"].tolist() for s in attached.samples("train", weights=True)] == expected


def test_overlapping_tiles_count_a_voxel_each_time(tmp_path, run):
    dataset = run(
        save_h5(tmp_path / "a.h5", y=[0, 1, 0]), explode={"tiles": [2], "stride": 1}, weights=STORED
    )
    assert dataset.class_counts("train") == {0: 2, 1: 2}


def test_a_column_of_ragged_labels_counted_within_each_shard(tmp_path, run):
    events = [
        {"y": np.float32([[kind, 0.5] for kind in kinds]).reshape(-1, 2)}
        for kinds in ([1, 1, 2], [], [1], [2, 2])
    ]
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(events))
    weights = STORED | {"column": 0, "scheme": "count", "scope": "shard"}
    dataset = run(tmp_path / "a.pkl", weights=weights, output={"samples_per_shard": 3})
    assert values(dataset, "w") == [[3, 3, 1], [], [3], [2, 2]]
    assert dataset.class_counts("train") == {1: 3, 2: 3}


def test_a_class_that_training_never_saw_weighs_one(tmp_path, run, caplog):
    table = save_text(tmp_path / "a.csv", "s,y\nTRAIN,a\nTRAIN,a\nTRAIN,b\nTEST,c\nTEST,b\n")
    assert values(run(table, splits={"column": "s"}, weights=STORED), "w", "TEST") == [1, 1.5]
    assert "no sample of the classes c" in caplog.text
    assert values(run(table, splits={"column": "s"}, weights=STORED | {"split": "TEST"}), "w", "TEST") == [
        1,
        1,
    ]


def test_a_count_that_float32_rounds_gets_a_warning(tmp_path, run, caplog):
    path = save_npz(tmp_path / "a.npz", y=np.zeros((17, 1 << 10, 1 << 10), bool))
    run(path, weights=STORED | {"scheme": "count"}, output={"compression": "gzip"})
    assert "rounds counts above 2^24" in caplog.text


def test_sorted_classes_get_a_warning_unless_shuffled(tmp_path, run, caplog):
    run(save_npz(tmp_path / "mixed.npz", y=np.arange(200) % 4), weights=STORED)
    run(save_npz(tmp_path / "a.npz", y=np.arange(200) // 50), weights=STORED, output={"shuffle": True})
    assert "sorted by class" not in caplog.text
    run(tmp_path / "a.npz", weights=STORED)
    assert "sorted by class" in caplog.text


def test_classes_are_never_merged_by_their_spelling(tmp_path, run, caplog):
    dataset = run(save_npz(tmp_path / "a.npz", y=["cat", "Cat", "dog"]), weights=STORED)
    assert len(dataset.classes) == 3 and "'Cat' and 'cat'" in caplog.text
    with pytest.raises(ShardwrightError, match="not UTF-8"):
        run(save_npz(tmp_path / "b.npz", y=[b"\xff", b"\xfe"]), weights=STORED)
