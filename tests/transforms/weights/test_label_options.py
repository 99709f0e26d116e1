"""Each kind of label, judged by scikit-learn or NumPy: in the counts, and in all the ways to get weights."""

import numpy as np
import pytest
from sklearn.utils.class_weight import compute_class_weight, compute_sample_weight

from beam_jobs.convert import convert
from shardwright import ShardwrightError, UsageError, open_dataset
from tests.helpers import save_npz, save_text, values
from tests.without_beam import without_beam

RNG = np.random.default_rng(0)
Y = RNG.choice([0, 1, 2, 255], 60, p=[0.5, 0.25, 0.1, 0.15])
EVENT_WEIGHTS = RNG.normal(1, 0.7, 60)
TAGS = (RNG.random((60, 4)) < [0.5, 0.1, 0.8, 0]).astype(np.uint8)
ENERGY = np.append(RNG.uniform(-2, 120, 57), [0, 10, 100])


@pytest.fixture
def weigh(tmp_path, run, small_blocks):
    """Convert, and return the dataset and its samples' weights, on which every route has to agree."""

    def weigh(arrays, **weights):
        source = save_npz(tmp_path / "a.npz", x=np.arange(60), **arrays)
        dataset = run(source, weights={"label": "y", **weights})
        attached = np.array([sample["sample_weight"] for sample in dataset.samples("train", weights=True)])
        ((_, _, in_graph),) = dataset.to_tf("train", supervised=True, batch_size=60)
        stored = values(run(source, weights={"label": "y", "feature": "stored", **weights}), "stored")
        np.testing.assert_allclose(in_graph, attached, rtol=1e-6)
        np.testing.assert_allclose(stored, attached, rtol=1e-6)
        return dataset, attached

    return weigh


def test_ignored_values_are_stored_weigh_nothing_and_are_in_no_count(weigh):
    masks = np.stack([Y, Y[::-1]], axis=1).astype(np.uint8)
    dataset, weights = weigh({"y": masks}, ignore=[255])
    assert dataset.classes == [0, 1, 2] and values(dataset, "y") == masks.tolist()
    assert not weights[masks == 255].any()
    expected = compute_sample_weight("balanced", masks[masks != 255])
    np.testing.assert_allclose(weights[masks != 255], expected, rtol=1e-6)
    ((_, y, _),) = dataset.to_tf("train", supervised=True, batch_size=60, class_index=True)
    assert y.numpy().tolist() == np.where(masks == 255, 0, masks).tolist()


def test_classes_fix_the_order_of_text_labels_even_of_unseen_ones(weigh):
    names = np.array(["w", "top", "qcd", "void"])[np.minimum(Y, 3)]
    dataset, weights = weigh({"y": names}, classes=["w", "higgs", "top", "qcd"], ignore="void")
    assert dataset.classes == ["w", "higgs", "top", "qcd"] and dataset.class_weights()["higgs"] == 1
    ((_, y, _),) = dataset.to_tf("train", supervised=True, batch_size=60)
    assert y.numpy().tolist() == [{0: 0, 1: 2, 2: 3, 255: 0}[name] for name in Y.tolist()]
    np.testing.assert_allclose(weights[Y != 255], compute_sample_weight("balanced", Y[Y != 255]), rtol=1e-6)


def test_a_class_that_is_not_listed_is_a_bad_label(tmp_path, run):
    source = save_text(tmp_path / "a.csv", "x,y\n1,top\n2,tpo\n")
    with pytest.raises(ShardwrightError, match=r"a\.csv: line 3: the label 'y' is 'tpo', which is not among"):
        run(source, weights={"label": "y", "classes": ["top", "w"]})


def test_each_position_of_a_multi_hot_label_weighs_negatives_over_positives(weigh):
    dataset, weights = weigh({"y": TAGS}, multilabel=True)
    positives = TAGS.sum(axis=0).astype(int)
    expected = np.append((60 - positives[:3]) / positives[:3], 1)
    assert dataset.class_counts("train") == dict(enumerate(positives[:3].tolist()))
    assert list(dataset.class_weights().values()) == pytest.approx(expected)
    np.testing.assert_allclose(weights, np.where(TAGS, expected, 1).mean(axis=1), rtol=1e-6)


def test_a_continuous_label_is_counted_as_numpy_bins_it(weigh):
    edges = [0, 10, 50, 100]
    dataset, weights = weigh({"y": ENERGY}, bins=edges)
    counts = np.histogram(ENERGY, edges)[0]
    assert list(dataset.class_counts("train").values()) == counts.tolist()
    expected = [np.histogram([value], edges)[0] @ (counts.sum() / (3 * counts)) for value in ENERGY]
    np.testing.assert_allclose(weights, expected, rtol=1e-6)
    ((_, y, _),) = dataset.to_tf("train", supervised=True, batch_size=60)
    assert y.numpy().tolist() == ENERGY.tolist() and 0 in weights


def test_event_weights_are_summed_by_class_and_multiplied_in(weigh):
    dataset, weights = weigh({"y": Y, "w": EVENT_WEIGHTS}, times="w")
    classes, codes, counts = np.unique(Y, return_inverse=True, return_counts=True)
    expected = compute_class_weight("balanced", classes=classes, y=Y, sample_weight=EVENT_WEIGHTS)
    assert list(dataset.class_counts("train").values()) == counts.tolist() and EVENT_WEIGHTS.min() < 0
    assert list(dataset.class_weights().values()) == pytest.approx(expected)
    np.testing.assert_allclose(weights, expected[codes] * EVENT_WEIGHTS, rtol=1e-6)
    ((x, _, _),) = dataset.to_tf("train", supervised=True, batch_size=60)
    assert x.numpy().tolist() == list(range(60))


@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, np.nan], r"row 1: the weight 'w' is missing"), ([1, -2], "class 1 sum to -2")],
)
def test_event_weights_that_give_no_class_weight_are_refused(tmp_path, run, weights, message):
    source = save_npz(tmp_path / "a.npz", y=[0, 1], w=weights)
    with pytest.raises(ShardwrightError, match=message):
        run(source, weights={"label": "y", "times": "w"})


def test_an_append_brings_summed_weights_up_to_date(tmp_path):
    recipe = {"version": 1, "weights": {"label": "y", "times": "w"}}
    for name, weights in (("a", [4.0, 1.0]), ("b", [-1.0, 8.0])):
        save_npz(tmp_path / f"in/{name}.npz", y=[0, 1], w=weights)
        with without_beam():
            summary = convert(tmp_path / "in", tmp_path / "out", recipe=recipe)
    assert open_dataset(tmp_path / "out").class_weights() == summary.class_weights == {0: 2, 1: 12 / 18}


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({"scheme": "power", "exponent": -0.125}, lambda n: (n / n.sum()) ** -0.125),
        ({"scheme": "median_frequency"}, lambda n: np.median(n) / n),
        ({"scheme": {0: 1.5, 2: 200}}, lambda n: np.array([1.5, 1, 200, 1])),
    ],
)
def test_schemes(weigh, options, formula):
    _, codes, counts = np.unique(Y, return_inverse=True, return_counts=True)
    np.testing.assert_allclose(weigh({"y": Y}, **options)[1], formula(counts)[codes], rtol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"multilabel": True}, "needs a vector of 0 and 1"),
        ({"classes": ["top"]}, "holds numbers"),
        ({"bins": [1, 1]}, "each larger than the one before"),
        ({"scheme": "power"}, "go together"),
        ({"classes": [0, 1], "ignore": [1]}, "also ignored"),
        ({"multilabel": True, "bins": [0, 1]}, "exclude each other"),
        ({"times": "xx"}, "Did you mean 'x'"),
    ],
)
def test_options_that_do_not_fit_are_usage_errors(tmp_path, run, options, message):
    with pytest.raises(UsageError, match=message):
        run(save_npz(tmp_path / "a.npz", x=[1, 2], y=[0, 1]), weights={"label": "y", **options})


def test_a_target_is_the_y_of_a_dataset_without_classes(tmp_path, run):
    dataset = run(save_npz(tmp_path / "a.npz", x=np.arange(60), energy=ENERGY), target="energy")
    ((x, y),) = dataset.to_tf("train", supervised=True, batch_size=60)
    assert (x.numpy().tolist(), y.numpy().tolist(), dataset.classes) == (list(range(60)), ENERGY.tolist(), [])


def test_padding_is_in_no_statistic_and_is_no_missing_text_label(tmp_path, run):
    source = save_text(tmp_path / "a.csv", "x,y\n" + "100,walk\n" * 3 + "100,run\n" * 2)
    dataset = run(source, explode={"tiles": [4], "edge": "pad"}, weights={"label": "y"})
    assert dataset.class_counts("train") == {"run": 2, "walk": 3}
    assert dataset.statistics("train")["x"].mean == 100
    weights = [sample["w"].tolist() for sample in dataset.samples("train", weights="w")]
    np.testing.assert_allclose(weights, [[5 / 6] * 3 + [1.25], [1.25, 0, 0, 0]], rtol=1e-6)
