"""Proposes a recipe's `source` from the names of the files alone."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from shardwright.errors import ShardwrightError
from transforms.read.data_files import is_secondary, named_format, never_data_test
from transforms.read.list_files import Listing, list_sources
from transforms.read.name_patterns import (
    by_split,
    class_patterns,
    common_folder,
    partner_patterns,
    split_pattern,
)
from transforms.recipe.load import load_recipe
from transforms.recipe.model import ONE_SAMPLE_FORMATS, Recipe
from transforms.sources.formats import detect_format

_FEW_TABLES = 3


@dataclass
class Layout:
    """Holds some keys of a recipe, and the files that they match."""

    keys: dict[str, Any]
    listing: Listing
    unmatched: list[str] = field(default_factory=list)  # Files among the inputs that fit no pattern.

    @classmethod
    def of(cls, source: dict[str, Any], **others: Any) -> "Layout":
        keys = {"source": source, **others}
        listing = list_sources(load_recipe({"version": 1, **keys}))
        listing.require_matches()
        return cls(keys, listing)

    @property
    def paths(self) -> list[str]:
        files = self.listing.files
        return sorted({path for file in files for path in (file.location, *file.partners)})

    @property
    def settings(self) -> dict[str, Any]:
        return {key: value for key, value in self.keys["source"].items() if key != "path"}

    @property
    def placeholders(self) -> list[str]:
        return [value.name for value in self.listing.files[0].values]

    def recipe(self, **others: Any) -> Recipe:
        return load_recipe({"version": 1, **self.keys, **others})

    def with_source(self, **settings: Any) -> "Layout":
        keys = self.keys | {"source": self.keys["source"] | settings}
        return Layout(keys, Layout.of(**keys).listing, self.unmatched)


def find_layout(inputs: Sequence[str]) -> Layout:
    """Join the files that are named like partners, or else find the splits in the names."""
    recipe = load_recipe(None, {"source.path": list(inputs)})
    source, listing = recipe.source, list_sources(recipe)
    if not listing.files and (format := _format_of(listing.left_out)):
        plain = Layout.of({"path": source.path, "format": format})
    else:
        listing.require_matches()
        plain = Layout({"source": {"path": source.path}}, listing)
    if any(map(source.placeholders_of, source.path)):
        return plain
    paths, settings = plain.paths, plain.settings
    return _with_images(plain) or _with_partners(paths, settings) or _with_splits(paths, settings) or plain


def with_classes(layout: Layout, name: str) -> Layout | None:
    """Put a placeholder for the class into a layout that has none, if the names show one."""
    if layout.placeholders or "files" in layout.keys["source"]:
        return None
    found = _with_classes(layout.paths, name, layout.settings)
    has_splits = any(file.split for file in layout.listing.files)
    return found if found and (found.listing.files[0].split or not has_splits) else None


def _maybe_data(paths: Sequence[str]) -> list[str]:
    names, is_never_data = common_folder(paths)[1] if paths else [], never_data_test()
    return [path for path, name in zip(paths, names, strict=True) if not is_never_data(name)]


def _format_of(paths: Sequence[str]) -> str | None:
    """Find by its content the format of files whose names tell none."""
    for path in _maybe_data(paths)[:1]:
        with contextlib.suppress(ShardwrightError):
            return detect_format(path)
    return None


def _with_images(plain: Layout) -> Layout | None:
    """Take the images that their masks or a stray table have pushed aside, if their names show a layout."""
    paths = plain.paths
    images = list(filter(is_secondary, _maybe_data(plain.listing.left_out)))
    if len(images) == len(paths):
        return _with_partners(sorted(images + paths), {})
    if len(paths) > _FEW_TABLES or len(images) <= 2 * len(paths):
        return None
    found, formats = _with_partners(images, {}), set(map(named_format, images))
    if found is None and len(formats) == 1:
        found = _with_classes(images, "label", {"format": formats.pop()})
    if found:
        found.unmatched += paths
    return found


def _with_partners(paths: list[str], settings: dict[str, Any]) -> Layout | None:
    folder, names = common_folder(paths)
    files = {key: folder + pattern for key, pattern in partner_patterns(names).items()}
    return _tried({"files": files, **settings}, paths) if files else None


def _with_splits(paths: list[str], settings: dict[str, Any]) -> Layout | None:
    folder, names = common_folder(paths)
    if (found := split_pattern(by_split(names))) is None:
        return None
    source = {"path": [folder + found.pattern], **settings}
    short = _tried(source, paths)
    if short and sorted({file.split or "" for file in short.listing.files}) == found.names:
        return short
    return _tried(source, paths, splits={"names": found.names})


def _with_classes(paths: list[str], name: str, settings: dict[str, Any]) -> Layout | None:
    ((depth, count),) = Counter(path.count("/") for path in paths).most_common(1)
    if 4 * count < 3 * len(paths):
        return None
    folder, names = common_folder([path for path in paths if path.count("/") == depth])
    are_samples = named_format(names[0]) in ONE_SAMPLE_FORMATS
    patterns = class_patterns(names, name, files_are_samples=are_samples)
    return _tried({"path": [folder + each for each in patterns], **settings}, paths) if patterns else None


def _tried(source: dict[str, Any], paths: list[str], **others: Any) -> Layout | None:
    """Return the layout if it takes no file but those that were asked for."""
    try:
        layout = Layout.of(source, **others)
    except ShardwrightError:
        return None
    matched = set(layout.paths)
    layout.unmatched = [path for path in paths if path not in matched]
    return layout if matched.issubset(paths) else None
