"""Writes the lines of Python that feed a new dataset to Keras and PyTorch, to suit its label and features."""

import contextlib
import re
from collections.abc import Collection

from shardwright.errors import ShardwrightError
from shardwright.example.schema import Feature, Label
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import training_split

_IMAGE_SIZE = (224, 224)
_MOST_NAMED = 20
_COORDINATES = re.compile(
    r"box|point|landmark|polygon|(^|[\W_])([xy]_?(min|max|\d)|c?[xy]_\w+)$", re.IGNORECASE
)


def load_lines(dataset: Snapshot) -> list[str]:
    if not dataset.splits:
        return []
    label, recipe, targets = dataset.label, dataset.head.recipe, dataset.targets
    has_folds = recipe.get("splits", {}).get("folds") and "validation" not in dataset.splits
    fullest = max(dataset.splits, key=lambda split: bool(dataset.class_counts(split)))
    split = "train" if has_folds else training_split(label, dataset.splits) or fullest
    arguments, batch = [repr(split), "batch_size=32", "shuffle=True"], "batch"
    if (label or targets) and (inputs := dataset.inputs):
        arguments.append("supervised=True")
        may_lack = any(feature.optional and feature.name in targets for feature in dataset.features)
        batch = "x, y, weight" if label else "x, y, *weight" if may_lack else "x, y"
        texts = {feature.name for feature in dataset.features if feature.dtype == "string"}
        numbers = [name for name in inputs if name not in texts]
        # Text such as an id is no input to a plain model. A long list is left to the user.
        if "inputs" not in recipe and 0 < len(numbers) < min(len(inputs), _MOST_NAMED):
            arguments.append(f"features={numbers}")
        if label and label.feature in (targets or [label.feature]) and _needs_numbers(dataset, label):
            arguments.append("class_index=True")
    if any(feature.dtype == "bytes" for feature in dataset.features):
        arguments += _image_arguments(dataset)
    given = ", ".join(arguments)
    return [
        "import shardwright",
        f"ds = shardwright.open_dataset({dataset.folder.root!r}){'.fold(0)' if has_folds else ''}",
        f"# Keras: {'for batch in batches' if batch == 'batch' else 'model.fit(batches, epochs=5)'}",
        f"batches = ds.to_tf({given})",
        f"# PyTorch, in each epoch: for {batch} in torch.utils.data.DataLoader(arrays, batch_size=None)",
        f"arrays = ds.batches({given}, epoch=0)",
    ]


def _image_arguments(dataset: Snapshot) -> list[str]:
    from shardwright.reader.measuring import Preparer
    from shardwright.reader.shards import ShardReader

    with contextlib.suppress(ShardwrightError, OSError):  # Another run may have replaced the shards.
        preparer = Preparer(ShardReader(dataset))
        if preparer.image_files:
            is_tied = any(_is_in_pixels(feature, preparer.masks) for feature in dataset.features)
            return [f"decode_images={True if is_tied else _IMAGE_SIZE}"]
    return []


def _needs_numbers(dataset: Snapshot, label: Label) -> bool:
    """Return True if the label is one number for each class, but not the 0 to K - 1 that a loss takes."""
    classes = list(dataset.class_weights())
    if label.multilabel or label.bins or label.one_hot or label.column is not None:
        return False
    is_text = any(isinstance(name, str) for name in classes)
    return not is_text and (bool(label.uncounted) or classes != list(range(len(classes))))


def _is_in_pixels(feature: Feature, masks: Collection[str]) -> bool:
    """Return True if a feature may refer to an image's pixels, as boxes do, and would not follow a resize."""
    if feature.is_text or feature.name in masks:
        return False
    return (
        len(feature.shape) > 1 or feature.shape in ((4,), (None,)) or bool(_COORDINATES.search(feature.name))
    )
