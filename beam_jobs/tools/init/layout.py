"""Proposes a recipe's `source` from the names of the files, with a look into those that may not belong."""

import contextlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from beam_jobs.tools.init.joins import find_joins
from beam_jobs.tools.init.partners import are_partners, content_of
from beam_jobs.tools.init.peek import field_names, named_files
from shardwright.errors import ShardwrightError
from shardwright.io import storage
from shardwright.io.storage import is_archive_name
from transforms.checks.file_kinds import (
    is_note,
    is_one_sample,
    is_secondary,
    is_table,
    named_format,
    never_data_test,
    suffix_of,
)
from transforms.checks.names import (
    by_split,
    case_patterns,
    class_patterns,
    common_folder,
    has_target,
    names_a_target,
    pairings,
    split_in,
    split_pattern,
)
from transforms.core.files import InputFile
from transforms.read.list_files import Listing, find_sources
from transforms.recipe.csv import CsvOptions
from transforms.recipe.load import load_recipe
from transforms.recipe.model import Recipe
from transforms.recipe.splits import is_training
from transforms.sources.api import UNNAMED
from transforms.sources.registry import detect_format, stem_of

_FEW_TABLES = 3
_MOST_OPENED = 20
_MOST_TABLES = 200
_LIST_SUFFIXES = (".txt", ".lst", ".list")
_MOST_PAIRINGS = 4


@dataclass
class Layout:
    """Holds some keys of a recipe, and the files that they match."""

    keys: dict[str, Any]
    listing: Listing
    offered: list[str] = field(default_factory=list)  # The data files among the inputs.
    loaded: dict[str, dict[str, str]] = field(default_factory=dict)  # Features for files that a table names.
    used: list[str] = field(default_factory=list)  # The files that are loaded or joined.
    lacking: int = 0  # How many sources a join drops.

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
        return sorted(set(self.offered).difference(self.paths, self.used))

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
    offered = _opened_up(sorted({*plain.paths, *_maybe_data(plain.listing.left_out)}))
    return replace(_best_layout(plain, offered), offered=offered)


def _opened_up(paths: list[str]) -> list[str]:
    """Replace by their members the archives of samples beside tables, and folders that are no series."""
    folders = [
        path for path in paths if not (named_format(path) or is_note(path)) and storage.is_folder(path)
    ]
    packed = folders if folders and field_names(folders[0]) is None else []
    if not folders and not any(map(is_one_sample, paths)):
        packed = list(filter(is_archive_name, paths))
    members = {}
    for path in packed:
        with contextlib.suppress(ShardwrightError):
            members[path] = _maybe_data([file.path for file in storage.list_files(path)])
    if not any(is_one_sample(path) for inside in members.values() for path in inside):
        return paths
    return sorted(each for path in paths for each in members.get(path, [path]))


def _best_layout(plain: Layout, offered: list[str]) -> Layout:
    """Try the layouts that explain most first: COCO, partners, files that a table names, then splits."""
    # A competition's form for the answers has the columns of real data.
    answers = {path for path in offered if stem_of(path).lower().endswith("submission")}
    has_others = answers != set(plain.paths) or any(map(is_one_sample, offered))
    answers = answers if has_others else set()
    taken = set(plain.paths) - answers
    readable = [path for path in offered if path not in answers and (path in taken or _is_readable(path))]
    tables, arrays = (list(each(_may_be_table, readable)) for each in (filter, itertools.filterfalse))
    if found := _with_coco(tables, arrays):
        return found
    partners = _with_partners(readable, plain.settings)
    if partners and partners.placeholders:
        return _with_joins(partners, sorted(set(tables).difference(partners.paths))) or partners
    if 0 < len(tables) <= _MOST_TABLES and len(arrays) > 1 and (found := _with_tables(tables, arrays)):
        return found
    if partners:  # Single files, such as x.npy and y.npy.
        return partners
    paths = sorted(taken)
    images = [path for path in arrays if path not in taken and is_secondary(path)]
    if len(paths) <= _FEW_TABLES and len(images) > 2 * len(paths):  # A stray table has pushed them aside.
        ((format, count),) = Counter(map(named_format, images)).most_common(1)
        if count == len(images) and (found := _with_classes(images, "label", {"format": format})):
            return found
        if not paths and (found := _tried({**plain.keys["source"], "format": format}, images)):
            plain, paths = found, found.paths
    paths = _without_side_files(paths or plain.paths)
    found = _with_splits(paths, plain.settings)
    if not found and len(paths) < len(plain.paths):
        by_format = _tried({**plain.keys["source"], "format": named_format(paths[0])}, paths)
        is_right = by_format and by_format.paths == paths
        found = by_format if is_right else _tried({"path": paths, **plain.settings}, paths)
    return found or plain


def _is_readable(path: str) -> bool:
    if named_format(path) or path.endswith((*_LIST_SUFFIXES, ".caption")):
        return True
    return not is_note(path) and storage.is_folder(path)


def _may_be_table(path: str) -> bool:
    return is_table(path) or is_note(path)


def with_classes(layout: Layout, name: str) -> Layout | None:
    """Put a placeholder for the class into a layout that has none, if the names show one."""
    paths = layout.paths
    if layout.placeholders or layout.loaded or not layout.keys["source"].keys().isdisjoint(["files", "join"]):
        return None
    found = _with_unlabelled_split(layout, name) or _with_classes(paths, name, layout.settings)
    has_splits = any(file.split for file in layout.listing.files)
    if not found or (has_splits and not found.listing.files[0].split):
        return None
    classes: dict[str | None, set[str | None]] = defaultdict(set)
    for file in found.listing.files:
        classes[file.split].update(value.text for value in file.values)
    if len(labelled := list(filter(None, classes.values()))) > 1 and not set.intersection(*labelled):
        return None  # Folders that no two splits share are cases, such as songs or patients.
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


def _with_coco(tables: list[str], arrays: list[str]) -> Layout | None:
    """Take the `images` of COCO files as sources, with their `annotations` joined."""
    documents = [path for path in tables if path.endswith(".json")]
    documents = [path for path in documents if "instances" in stem_of(path)] or documents
    if len(documents) > _MOST_TABLES:
        return None
    documents = [path for path in documents if "image_id" in (field_names(f"{path}#/annotations") or ())]
    whole = documents and (_with_splits(documents, {}) or _tried({"path": documents[:1]}, documents))
    if not whole:
        return None
    (path,) = whole.keys["source"]["path"]
    objects = {"path": f"{path}#/annotations", "key": {"id": "image_id"}, "many": True}
    layout = _tried(**whole.keys | {"source": {"path": [f"{path}#/images"]}}, paths=documents)
    layout = layout and (_with_loaded(layout, arrays) or layout)
    return layout and layout.with_source(join={"objects": objects})


def _with_tables(tables: list[str], arrays: list[str]) -> Layout | None:
    """Take files with the tables that name them: loaded by a table's rows, or else with it joined."""
    kept = _without_side_files(true_tables) if (true_tables := list(filter(is_table, tables))) else []
    of_splits = [path for path in kept if split_in(stem_of(path))]
    together = (_with_splits(each, {}) for each in (kept, of_splits) if each)
    lone = (_tried({"path": [table]}, tables) for table in sorted(kept, key=lambda p: not _is_training(p)))
    layouts = filter(None, itertools.chain(together, lone))
    loaded = next(filter(None, (_with_loaded(layout, arrays) for layout in layouts)), None)
    # Loading would lose the splits that only the files' paths show, and what other tables hold.
    splits = set(map(split_in, common_folder(loaded.used)[1])) if loaded else set()
    if (
        loaded
        and (loaded.listing.files[0].split or len(splits) < 2)
        and not storage.is_folder(loaded.used[0])
    ):
        return loaded
    ((kind, _),) = Counter((path.count("/"), suffix_of(path)) for path in arrays).most_common(1)
    folder, names = common_folder([path for path in arrays if (path.count("/"), suffix_of(path)) == kind])
    for pattern in dict.fromkeys(case_patterns(names)):
        layout = _tried({"path": [folder + pattern]}, arrays) if "{" in pattern else None
        if found := layout and _with_joins(layout, tables):
            return found
    return loaded


def _with_loaded(layout: Layout, arrays: list[str]) -> Layout | None:
    """Add a feature for each column of a layout's tables that names files."""
    files = sorted(layout.listing.files, key=lambda file: not is_training(file.split or ""))
    tables = {file.split or "": file.path for file in files}
    # `load` takes a file's only array.
    found = [each for each in named_files(tables, arrays) if len(field_names(each.paths[0]) or ()) < 2]
    loaded = {}
    for column, template, paths in found:
        is_image = named_format(paths[0]) == "image"
        name = "image" if is_image else min(field_names(paths[0]) or {UNNAMED}).replace(UNNAMED, "array")
        spec = {"from": column} | ({"path": template} if template != "{}" else {})
        loaded[f"{column}_content" if found[1:] else name] = spec | {"load": "bytes" if is_image else "array"}
    used = [path for each in found for path in each.paths]
    if not used:
        return None
    folder = common_folder([file.location for file in files])[0]
    if not all(path.startswith(folder) for path in used):
        layout = layout.with_source(allow=[common_folder(used)[0]])
    return replace(layout, loaded=loaded, used=used)


def _with_joins(layout: Layout, tables: list[str]) -> Layout | None:
    source = layout.keys["source"]
    patterns = list(source["files"].values()) if "files" in source else source["path"]
    files = [file for file in layout.listing.files if not file.problem]
    if not files or not layout.placeholders or len(tables) > _MOST_TABLES:
        return None
    lists = [path for path in tables if path.endswith(_LIST_SUFFIXES)]
    # `source.csv` holds for all tables, so lists cannot be joined beside others.
    choices: list[tuple[list[str], dict[str, Any]]] = [
        (sorted(set(tables).difference(lists)), {}),
        (lists, {"header": False}),
        (lists, {"header": False, "separator": " "}),
    ]
    for alike, csv in choices:
        if joins := find_joins(patterns, files, alike, CsvOptions(**csv)):
            break
    else:
        return None
    source = source | ({"csv": csv} if csv else {})
    splits = {"splits": {"names": joins[-1].splits}} if joins[-1].splits else {}
    source["join"] = {join.name: join.keys for join in joins}
    found = _tried(source, layout.paths, **splits)
    used, lacking = [path for join in joins for path in join.tables], max(join.lacking for join in joins)
    return found and replace(found, used=used, lacking=lacking)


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
    for patterns in pairings(names)[:_MOST_PAIRINGS]:
        layout = _tried({"files": {key: folder + each for key, each in patterns.items()}, **settings}, paths)
        if layout and are_partners(patterns, layout.listing.files):
            keys = _named_by_content(patterns, layout.listing.files)
            files = {key: folder + each for key, each in zip(keys, patterns.values(), strict=True)}
            return layout if keys == list(patterns) else layout.with_source(files=files)
    return None


def _named_by_content(patterns: dict[str, str], files: list[InputFile]) -> list[str]:
    """Name partners that no word names: a PNG of few colours is a mask, and a variable has its own name."""
    if has_target(patterns):
        return list(patterns)
    file = next(file for file in files if not file.problem)
    contents = list(map(content_of, (file.path, *file.partners)))
    names = [name for content in contents for name in content.kinds]
    if len(set(names)) == len(names) == len(patterns) and not any(map(is_one_sample, patterns.values())):
        return [name.replace("/", "_") for name in names]
    return [
        "mask" if key == "png" and each.is_mask else key for key, each in zip(patterns, contents, strict=True)
    ]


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
