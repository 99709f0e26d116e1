from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.utils.class_weight import compute_class_weight

from shardwright.example.schema import Label
from shardwright.format.weights import NO_BIN, class_values, class_weights, training_split


@given(st.lists(st.integers(-3, 6), min_size=1) | st.lists(st.sampled_from(["cat", "dog", "é"]), min_size=1))
def test_balanced_equals_scikit_learn(labels):
    classes = np.unique(labels)
    theirs = compute_class_weight("balanced", classes=classes, y=labels)
    ours = class_weights(Counter(labels), Label("y"))
    assert list(ours) == classes.tolist()
    assert list(ours.values()) == pytest.approx(theirs, rel=1e-15)


@pytest.mark.parametrize(
    ("scheme", "expected"),
    [
        ("count", {"a": 1, "b": 4}),
        ("inverse", {"a": 1, "b": 0.25}),
        ("inverse_sqrt", {"a": 1, "b": 0.5}),
        ("balanced", {"a": 2.5, "b": 0.625}),
        ("effective", {"a": 1, "b": 8 / 15}),
    ],
)
def test_each_scheme_leaves_out_classes_with_no_samples(scheme, expected):
    assert class_weights({"b": 4, "a": 1, "c": 0}, Label("y", scheme, beta=0.5)) == pytest.approx(expected)


@given(st.integers(1, 2000), st.floats(0, 0.99999))
def test_effective_is_one_over_the_effective_number_of_samples(count, beta):
    effective_number = sum(beta**power for power in range(count))
    assert class_weights({0: count}, Label("y", "effective", beta))[0] == pytest.approx(1 / effective_number)


def test_the_training_split_is_train_in_any_case_unless_named():
    assert training_split(Label("y"), ["test", "TRAIN"]) == "TRAIN"
    assert training_split(Label("y"), ["TRAIN", "train"]) == "train"
    assert training_split(Label("y", split="fit"), ["train", "fit"]) == "fit"
    assert training_split(Label("y"), ["test"]) is None


def test_the_outer_edges_of_bins_are_not_rounded_to_the_labels_dtype():
    values = np.float32([0.7, 0.75, 0.8])  # The first is just below 0.7, and the last just above 0.8.
    assert class_values(values, Label("y", bins=(0.7, 0.8))).tolist() == [NO_BIN, 0, NO_BIN]
