"""Keeps the samples that `delete` took out of a dataset out of a later conversion of their source."""

import re
from collections.abc import Mapping

import numpy as np
import xxhash

from transforms.explode.block_reader import Block
from transforms.recipe.splits import is_training


def split_digest(split: str) -> str:
    """Name a split without revealing it. Folds count as the training split that they were cut from."""
    is_trained_on = is_training(split) or re.fullmatch(r"fold\d+", split)
    return xxhash.xxh3_64_hexdigest(b"train" if is_trained_on else split.encode())


def not_deleted(
    block: Block, deleted: Mapping[str, Mapping[str, np.ndarray]], split: str | None
) -> np.ndarray:
    """Return the rows of a block that stay. `split` is the one that the files give it, if any.

    A file with arrays for several splits, such as x_train and x_test, counts positions in each anew.
    """
    rows = np.arange(len(block.kept))
    if not deleted or not len(rows):
        return rows
    stays = np.ones(len(rows), bool)
    for file, start, stop in zip(block.files, block.file_bounds, block.file_bounds[1:], strict=False):
        for digest, positions in deleted.get(file.path, {}).items():
            if split is None or file.split or digest == split_digest(split):
                stays[start:stop] &= ~np.isin(block.positions[start:stop], positions)
    return rows[stays]
