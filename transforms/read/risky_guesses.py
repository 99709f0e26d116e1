"""Stops an append whose files are named like another split than those of the dataset."""

from collections.abc import Sequence

from shardwright.errors import ShardwrightError
from transforms.checks.paths import doubt_about_splits
from transforms.recipe.model import Recipe


def about_split_names(recipe: Recipe, paths: Sequence[str]) -> list[str]:
    if doubt := doubt_about_splits(recipe, paths):
        raise ShardwrightError(str(doubt))
    return []
