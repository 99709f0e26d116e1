"""Proposes a recipe's `source` from the names of the files, with a look into those that may not belong."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from beam_jobs.tools.init.peek import field_names, named_files
from shardwright.errors import ShardwrightError
from transforms.checks.file_kinds import is_one_sample, is_secondary, is_table, named_format, never_data_test
from transforms.checks.names import (
    by_split,
    class_patterns,
    common_folder,
    names_a_target,
    partner_patterns,
    split_in,
    split_pattern,
)
from transforms.read.list_files import Listing, find_sources
from transforms.recipe.load import load_recipe
from transforms.recipe.model import Recipe
from transforms.recipe.splits import is_training
from transforms.sources.registry import detect_format, stem_of

_FEW_TABLES = 3
_MOST_OPENED = 20


@dataclass
class Layout:
    """Holds some keys of a recipe, and the files that they match."""

    keys: dict[str, Any]
    listing: Listing
    offered: list[str] = field(default_factory=list)  # The data files among the inputs.
    loaded: dict[str, str] = field(default_factory=dict)  # The feature for the files that a table names.

    @classmethod
    def of(cls, source: dict[str, Any], **others: Any) -> "Layout":
        keys = {"source": source, **others}
        listing = find_sources(load_recipe({"version": 1, **keys}))
        listing.require_matches()
        return cls(keys, listing)

    @property
    def paths(self) -> list[str]:
        files = self.listing.files
        return sorted({path for file in files for path in (file.location, *file.partners)})

    @property
    def unmatched(self) -> list[str]:
        return sorted(set(self.offered).difference(self.paths))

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
        return replace(self, keys=keys, listing=Layout.of(**keys).listing)


def find_layout(inputs: Sequence[str]) -> Layout:
    """Join the files that are named like partners, or else find the splits in the names."""
    recipe = load_recipe(None, {"source.path": list(inputs)})
    source, listing = recipe.source, find_sources(recipe)
    if not listing.files and (format := _format_of(listing.left_out)):
        plain = Layout.of({"path": source.path, "format": format})
    else:
        listing.require_matches()
        plain = Layout({"source": {"path": source.path}}, listing)
    if any(map(source.placeholders_of, source.path)):
        return plain
    images = list(filter(is_secondary, _maybe_data(plain.listing.left_out)))
    # A competition's form for the answers has the columns of real data.
    paths = [path for path in plain.paths if not stem_of(path).lower().endswith("submission")] or plain.paths
    offered = [*plain.paths, *images]
    if found := _with_images(paths, images):
        return replace(found, offered=offered)
    if named := _with_named_files([*paths, *images]):
        return replace(named[0], offered=sorted(set(offered).difference(named[1])))
    paths, settings = _without_side_files(paths), plain.settings
    found = _with_partners(paths, settings) or _with_splits(paths, settings)
    if not found and len(paths) < len(plain.paths):
        by_format = _tried({**plain.keys["source"], "format": named_format(paths[0])}, paths)
        found = (
            by_format
            if by_format and by_format.paths == paths
            else _tried({"path": paths, **settings}, paths)
        )
    return replace(found or plain, offered=offered)


def with_classes(layout: Layout, name: str) -> Layout | None:
    """Put a placeholder for the class into a layout that has none, if the names show one."""
    paths = layout.paths
    if layout.placeholders or layout.loaded or "files" in layout.keys["source"]:
        return None
    found = _with_unlabelled_split(layout, name) or _with_classes(paths, name, layout.settings)
    has_splits = any(file.split for file in layout.listing.files)
    if not found or (has_splits and not found.listing.files[0].split):
        return None
    some = list(filter(None, map(field_names, found.paths[:: len(paths) // _MOST_OPENED + 1])))
    are_alike = all(2 * len(names & some[0]) >= len(names | some[0]) for names in some)
    return replace(found, offered=layout.offered) if are_alike else None


def _maybe_data(paths: Sequence[str]) -> list[str]:
    names, is_never_data = common_folder(paths)[1] if paths else [], never_data_test()
    return [path for path, name in zip(paths, names, strict=True) if not is_never_data(name)]


def _format_of(paths: Sequence[str]) -> str | None:
    """Find by its content the format of files whose names tell none."""
    for path in _maybe_data(paths)[:1]:
        with contextlib.suppress(ShardwrightError):
            return detect_format(path)
    return None


def _with_images(paths: list[str], images: list[str]) -> Layout | None:
    """Take the images that their masks or a stray table have pushed aside, if their names show a layout."""
    if len(images) == len(paths):
        return _with_partners(sorted(images + paths), {})
    if len(paths) > _FEW_TABLES or len(images) <= 2 * len(paths):
        return None
    found, formats = _with_partners(images, {}), set(map(named_format, images))
    if found is None and len(formats) == 1:
        found = _with_classes(images, "label", {"format": formats.pop()})
    return found


def _with_named_files(paths: list[str]) -> tuple[Layout, list[str]] | None:
    """Take the tables whose ids name the other files. Returns those files too."""
    tables = [path for path in paths if is_table(path)]
    if not 0 < len(tables) <= min(_MOST_OPENED, len(paths) - len(tables)):
        return None
    others, kept = sorted(set(paths).difference(tables)), _without_side_files(tables)
    lone = (
        _tried({"path": [table]}, tables) for table in sorted(kept, key=lambda path: not _is_training(path))
    )
    for layout in filter(None, itertools.chain([_with_splits(kept, {})], lone)):
        files = sorted(layout.listing.files, key=lambda file: not is_training(file.split or ""))
        named = named_files({file.split or "": file.path for file in files}, others)
        if named and len(field_names(named.paths[0]) or ()) < 2:  # `load` takes a file's only array.
            formats = set(map(named_format, named.paths))
            layout.loaded = {"from": named.column} | (
                {"path": named.template} if named.template != "{}" else {}
            )
            layout.loaded["load"] = "bytes" if "image" in formats else "array"
            if named.template.startswith("../"):
                layout = layout.with_source(allow=[common_folder(named.paths)[0]])
            return layout, named.paths
    return None


def _is_training(path: str) -> bool:
    return is_training(split_in(stem_of(path)) or "")


def _without_side_files(paths: list[str]) -> list[str]:
    """Leave out a few tables among many arrays, and beside a training split what is like no split."""
    tables = [path for path in paths if is_table(path)]
    if len(tables) <= _FEW_TABLES and len(paths) > 3 * len(tables):
        paths = [path for path in paths if path not in tables or names_a_target(stem_of(path))]
    folder, names = common_folder(paths)
    groups = by_split(names)
    rest = groups.pop(None, [])
    if not 0 < len(rest) <= _MOST_OPENED or not any(is_training(split or "") for split in groups):
        return paths
    usual = {field_names(folder + group[0]) for group in groups.values()}
    aside = {folder + name for name in rest if None not in usual and field_names(folder + name) not in usual}
    return [path for path in paths if path not in aside]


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
    are_samples = is_one_sample(names[0])
    patterns = class_patterns(names, name, files_are_samples=are_samples)
    found = _tried({"path": [folder + each for each in patterns], **settings}, paths) if patterns else None
    classes = {value.text or "" for file in found.listing.files for value in file.values} if found else ()
    return None if 2 * sum(1 for each in classes if split_in(each)) > len(classes) else found


def _with_unlabelled_split(layout: Layout, name: str) -> Layout | None:
    """Take class folders in the training split, where another split has its files in none."""
    pattern = layout.keys["source"]["path"][0]
    if not pattern.endswith("/**") or "{split}" not in pattern:
        return None
    patterns = [pattern.removesuffix("**") + end for end in (f"{{{name}}}/*", "*")]
    found = _tried({"path": patterns, **layout.settings}, layout.paths)
    if not found or found.paths != layout.paths:
        return None
    return found if all(f.values for f in found.listing.files if is_training(f.split or "")) else None


def _tried(source: dict[str, Any], paths: list[str], **others: Any) -> Layout | None:
    """Return the layout if it takes no file but those that were asked for."""
    try:
        layout = Layout.of(source, **others)
    except ShardwrightError:
        return None
    return layout if set(layout.paths).issubset(paths) else None
