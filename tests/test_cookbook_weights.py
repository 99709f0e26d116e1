"""Takes the cookbook's jobs with weights from files to a training Keras model, judged by NumPy and pandas."""

import runpy
import shutil
from collections import Counter
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils.class_weight import compute_class_weight

from beam_jobs.convert import convert
from shardwright import UsageError, open_dataset
from tests.helpers import values
from tests.without_beam import without_beam

COOKBOOK = Path(__file__).parents[1] / "examples/cookbook"


@pytest.fixture
def cook(tmp_path):
    def cook(name):
        shutil.copytree(COOKBOOK / name, tmp_path, dirs_exist_ok=True)
        with chdir(tmp_path), without_beam():
            runpy.run_path("make_input.py")
            convert(None, "out", recipe="recipe.yaml")
        return open_dataset(tmp_path / "out")

    return cook


def train(dataset, outputs, activation, loss, *, flatten=True, **options):
    import keras

    layers = [*([keras.layers.Flatten()] if flatten else []), keras.layers.Dense(outputs, activation)]
    model = keras.Sequential(layers)
    model.compile("sgd", loss)
    batches = dataset.to_tf("train", supervised=True, batch_size=64, **options)
    assert np.isfinite(model.fit(batches, verbose=0, shuffle=False).history["loss"]).all()


def test_jets(cook, tmp_path):
    dataset = cook("jets")
    jets = pd.concat(pd.read_parquet(path).assign(process=path.stem) for path in tmp_path.glob("jets/*"))
    jets = jets[(jets.pt > 200) & (jets.eta.abs() < 2.4)].set_index("event_weight", drop=False)
    classes = np.array(dataset.classes)
    expected = compute_class_weight(
        "balanced", classes=classes, y=jets.process, sample_weight=jets.event_weight
    )
    assert dataset.count("train") == len(jets)
    for sample in dataset.samples("train", weights="w"):
        jet = jets.loc[sample["event_weight"]]
        particles = np.stack([jet.part_pt, jet.part_eta], axis=-1)[jet.part_pt > 0.5][:8]
        np.testing.assert_array_equal(
            sample["particles"], np.pad(particles, [(0, 8 - len(particles)), (0, 0)]).astype("f4")
        )
        assert sample["w"] == pytest.approx(jet.event_weight * expected[dataset.classes.index(jet.process)])
    train(dataset, 3, "softmax", "sparse_categorical_crossentropy")


def test_segmentation(cook, tmp_path):
    from PIL import Image

    dataset = cook("segmentation")
    masks = np.stack([Image.open(path) for path in sorted(tmp_path.glob("masks/*"))])
    tiles = masks.reshape(6, 3, 16, 4, 16).swapaxes(2, 3).reshape(-1, 16, 16)
    tiles = tiles[np.isin(tiles, [1, 2]).any(axis=(1, 2))]
    counts = np.bincount(tiles[tiles != 255])
    assert values(dataset, "mask") == tiles.tolist()
    assert list(dataset.class_weights().values()) == pytest.approx(np.median(counts) / counts)
    images = np.stack([sample["image"] for sample in dataset.samples("train", normalise=["image"])])
    np.testing.assert_allclose(
        [images.mean(axis=(0, 1, 2)), images.std(axis=(0, 1, 2))], [[0] * 3, [1] * 3], atol=1e-3
    )
    train(
        dataset,
        3,
        "softmax",
        "sparse_categorical_crossentropy",
        flatten=False,
        normalise=["image"],
        class_index=True,
    )


def test_activity_windows(cook, tmp_path):
    dataset = cook("activity_windows")
    expected = {}
    for subject, rows in pd.read_csv(tmp_path / "motion.csv").groupby("subject"):
        for start in range(0, len(rows) - 31, 16):
            window = rows.iloc[start : start + 32]
            expected[window[["ax", "ay", "az"]].to_numpy("f4").tobytes()] = subject, window.activity.mode()[0]
    found = {
        split: [(*expected[s["x"].tobytes()], s["activity"]) for s in dataset.samples(split)]
        for split in dataset.splits
    }
    assert sum(map(len, found.values())) == len(expected) and len(found) == 5
    assert all(judged == ours for windows in found.values() for _, judged, ours in windows)
    assert sum(len({subject for subject, *_ in windows}) for windows in found.values()) == 15
    fold = dataset.fold(2)
    assert fold.class_counts("train") == Counter(
        label for split in found if split != "fold2" for *_, label in found[split]
    )
    train(fold, 3, "softmax", "sparse_categorical_crossentropy")


def test_multi_label(cook, tmp_path):
    dataset = cook("multi_label")
    tags = pd.read_csv(tmp_path / "train.csv")[["forest", "water", "road"]]
    assert list(dataset.class_weights().values()) == pytest.approx(((1 - tags).sum() / tags.sum()).tolist())
    assert values(dataset, "x", "test") == pd.read_csv(tmp_path / "test.csv").to_numpy("f4").tolist()
    with pytest.raises(UsageError, match="test"):
        dataset.to_tf("test", supervised=True)
    train(dataset, 3, "sigmoid", "binary_crossentropy")


def test_forecasting(cook, tmp_path):
    dataset = cook("forecasting")
    rain = pd.read_csv(tmp_path / "rain.csv").rain.to_numpy("f4").reshape(3, 100)
    windows = sliding_window_view(rain, 8, axis=1).reshape(-1, 8)
    assert (values(dataset, "past"), values(dataset, "tomorrow")) == (
        windows[:, :7].tolist(),
        windows[:, 7].tolist(),
    )
    assert (
        list(dataset.class_counts("train").values())
        == np.histogram(windows[:, 7], [0, 2, 10, 100])[0].tolist()
    )
    train(dataset, 1, None, "mse")
