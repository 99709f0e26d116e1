"""Writes the lines of Python that feed a new dataset to Keras, to suit its label and features."""

import contextlib

from shardwright.errors import ShardwrightError
from shardwright.example.schema import Label
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import training_split, weight_shape
from shardwright.reader.preparation import image_features
from shardwright.reader.projection import default_inputs
from shardwright.reader.shards import ShardReader

_IMAGE_SIZE = (224, 224)
_MOST_NAMED = 20


def load_lines(dataset: Snapshot) -> list[str]:
    if not dataset.splits:
        return []
    label, recipe = dataset.label, dataset.head.recipe
    has_folds = recipe.get("splits", {}).get("folds") and "validation" not in dataset.splits
    fullest = max(dataset.splits, key=lambda split: bool(dataset.class_counts(split)))
    split = "train" if has_folds else training_split(label, dataset.splits) or fullest
    arguments = [repr(split), "batch_size=32", "shuffle=True"]
    if (label or "target" in recipe) and default_inputs(dataset):
        arguments.append("supervised=True")
        inputs = default_inputs(dataset)
        texts = {feature.name for feature in dataset.features if feature.dtype == "string"}
        # Text such as an id is no input to a plain model. A long list is left to the user.
        if 0 < len(numbers := [name for name in inputs if name not in texts]) < min(len(inputs), _MOST_NAMED):
            arguments.append(f"features={numbers}")
        if label and recipe.get("target", label.feature) == label.feature and _needs_numbers(dataset, label):
            arguments.append("class_index=True")
    with contextlib.suppress(ShardwrightError, OSError):  # Another run may have replaced the shards.
        if image_features(ShardReader(dataset)):
            # An image must keep the size of its mask.
            arguments.append(f"decode_images={True if label and _is_mask(dataset, label) else _IMAGE_SIZE}")
    return [
        "import shardwright",
        f"ds = shardwright.open_dataset({dataset.folder.root!r}){'.fold(0)' if has_folds else ''}",
        f"batches = ds.to_tf({', '.join(arguments)})",
    ]


def _needs_numbers(dataset: Snapshot, label: Label) -> bool:
    """Tell whether the label is one number for each class, but not the 0 to K - 1 that a loss takes."""
    classes = list(dataset.class_weights())
    if label.multilabel or label.bins or label.one_hot or label.column is not None:
        return False
    is_text = any(isinstance(name, str) for name in classes)
    return not is_text and (bool(label.ignore) or classes != list(range(len(classes))))


def _is_mask(dataset: Snapshot, label: Label) -> bool:
    return any(f.name == label.feature and len(weight_shape(f.shape, label)) > 1 for f in dataset.features)
