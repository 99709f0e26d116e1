import io

import keras
import numpy as np
import pytest
from PIL import Image

from beam_jobs.convert import convert
from beam_jobs.job.load_lines import load_lines
from beam_jobs.job.summary import as_text
from shardwright.example.schema import Feature
from tests.shardwright.reader.datasets import write
from tests.without_beam import without_beam

X = np.random.default_rng(0).random((12, 3), np.float32)
ROWS = np.arange(12)
SPARSE, LABEL = "sparse_categorical_crossentropy", {"label": "y"}


def train(inputs, output, recipe, loss):
    with without_beam():
        text = as_text(convert(inputs, output, recipe={"version": 1, **recipe}))
    names = {}
    exec("\n".join(line.strip() for line in text.partition("Load it with:")[2].splitlines()), names)
    batches = names["batches"]
    x = keras.Input(batches.element_spec[0].shape[1:])
    hidden = keras.layers.GlobalAveragePooling2D()(x) if len(x.shape) == 4 else x
    model = keras.Model(
        x, keras.layers.Dense(1 if loss == "mse" else len(names["ds"].classes), "sigmoid")(hidden)
    )
    model.compile("sgd", loss, run_eagerly=True)
    assert np.isfinite(model.fit(batches, verbose=0, shuffle=False).history["loss"]).all()


@pytest.mark.parametrize(
    ("y", "recipe", "loss"),
    [
        (ROWS % 3 + 1, {"weights": LABEL, "splits": {"folds": 3}}, SPARSE),
        (np.array([0, 1, 255])[ROWS % 3], {"weights": LABEL | {"ignore": [255]}}, SPARSE),
        (np.array(["a", "b"])[ROWS % 2], {"weights": LABEL | {"classes": ["b", "c", "a"]}}, SPARSE),
        ((X > 0.5).astype(np.uint8), {"weights": LABEL | {"multilabel": True}}, "binary_crossentropy"),
        (ROWS / 7, {"target": "y"}, "mse"),
        (ROWS / 7, {"weights": LABEL | {"bins": [0, 1, 1.5]}}, "mse"),
    ],
)
def test_the_printed_lines_train_as_they_are(tmp_path, y, recipe, loss):
    np.savez(tmp_path / "a.npz", x=X, y=y)
    train([tmp_path / "a.npz"], tmp_path / "out", recipe, loss)


def test_the_printed_lines_train_on_an_image_folder(tmp_path):
    for number, name in enumerate(["train/cat/a.jpg", "train/dog/b.png", "test/dog/c.jpg"]):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True)
        Image.new("RGB", (5 + number, 4)).save(path)
    train(
        [f"{tmp_path}/photos/{{split}}/{{label}}/*"],
        tmp_path / "out",
        {"weights": {"label": "label"}},
        SPARSE,
    )


def test_the_printed_lines_leave_out_a_column_of_ids(tmp_path):
    np.savez(tmp_path / "a.npz", x=X, y=ROWS % 2, name=ROWS.astype(str))
    train([tmp_path / "a.npz"], tmp_path / "out", {"weights": LABEL}, SPARSE)


@pytest.mark.parametrize(
    ("name", "beside", "size", "expected"),
    [
        ("mask", np.arange(120, dtype=np.uint8).reshape(10, 12) % 2, (224, 224), (224, 224)),
        ("objects", np.array([[1, 2, 8, 9], [0, 0, 5, 5]]), (10, 12), (2, 4)),
        ("layers", np.ones((2, 10, 12), bool), (10, 12), (2, 10, 12)),
        ("xmin", np.array(3), (10, 12), ()),
    ],
)
def test_the_printed_lines_keep_an_image_and_what_refers_to_it_together(
    tmp_path, name, beside, size, expected
):
    file = io.BytesIO()
    Image.new("RGB", (12, 10)).save(file, "jpeg")
    features = [Feature("image", "bytes", (), "list"), Feature(name, beside.dtype.name, beside.shape, "raw")]
    names = {}
    exec(
        "\n".join(
            load_lines(write(tmp_path, features, {"train": [{"image": file.getvalue(), name: beside}]}))
        ),
        names,
    )
    for batch in (names["arrays"][0], next(names["batches"].as_numpy_iterator())):
        assert (batch["image"].shape[1:3], batch[name].shape[1:]) == (size, expected)
        assert set(np.unique(batch[name])) == set(np.unique(beside))
