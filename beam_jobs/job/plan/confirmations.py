"""Recognises recipe lines that only spell out what a dataset has already, and so are no change."""

import codecs
import copy
import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import starmap
from typing import Any

from beam_jobs.job.plan.changes import values_in
from shardwright import open_dataset
from shardwright.example.schema import Feature
from shardwright.format.manifest import READING_RULES
from shardwright.format.snapshot import Snapshot
from transforms.core.files import InputFile
from transforms.recipe.csv import DEFAULT_MISSING
from transforms.recipe.model import loosely
from transforms.recipe.placeholders import SPLIT, compile_pattern, placeholders_in
from transforms.recipe.splits import DEFAULT_SPLIT
from transforms.sources.registry import format_by_name, formats

Record = dict[str, Any]

# What the CSV reader takes where a file gives no evidence, and so records no guess.
_USUAL_CSV = {"quote": '"', "escape": "", "skip_lines": 0, "skip_after_header": 0, "skip_footer": 0}
_UNICODE = ("utf-", "ascii")
_MAY_BE_TYPED = re.compile(
    r".*\d.*|\s*[+-]?(inf|infinity|nan|true|false|yes|no|[tfyn])\s*|\s*", re.IGNORECASE
)
_NETCDF_DECODINGS = ("unpacked", "unsigned")


def without_confirmations(
    before: Mapping[str, Any], now: Mapping[str, Any], dataset: Snapshot, found: Mapping[str, InputFile]
) -> Record:
    """Return the record `now`, spelt as `before` wherever the two mean the same for this dataset.

    A line that is taken out never confirms: what the files would give without it is not recorded.
    `found` has the dataset's sources as the new recipe lists them, by key.
    """
    now, facts = copy.deepcopy(dict(now)), _Facts(dataset, before, found)
    if not dataset.features:
        return now
    source, old_source = now.get("source", {}), before.get("source", {})
    _drop_added(source, old_source, facts.confirms_source)
    csv, old_csv = source.get("csv", {}), old_source.get("csv", {})
    _drop_added(csv, old_csv, facts.confirms_csv)
    for section, old, key, confirms in [
        (source, old_source, "pattern", facts.keeps_path_values),
        (csv, old_csv, "missing", facts.keeps_missing_cells),
    ]:
        if key in section and section[key] != old.get(key) and confirms(old.get(key), section[key]):
            _respell(section, old, key)
    _drop_added(now.get("weights", {}), before.get("weights", {}), facts.confirms_weights)
    _drop_added(now.get("splits", {}), before.get("splits", {}), facts.confirms_splits)
    for name, spec in now.get("features", {}).items():
        if feature := facts.features.get(name):
            old = before.get("features", {}).get(name, {})
            if dataset.reading_rules < READING_RULES and not feature.is_text:
                _as_palettes_were_read(spec, old, name)
            _drop_added(spec, old, partial(facts.confirms_feature, feature))
    if "features" not in before and now.get("features") == {name: {} for name in facts.features}:
        del now["features"]
        _respell(now, before, "leave_out")
    elif facts.leaves_out_no_more(now.get("leave_out", [])):
        _respell(now, before, "leave_out")
    if now.get("explode", facts.usual_explode) == before.get("explode", facts.explode):
        _respell(now, before, "explode")
    if source.get("csv") == {}:
        del source["csv"]
    return {key: value for key, value in now.items() if value != {}}


def _drop_added(section: Record, old: Mapping[str, Any], confirms: Callable[[str, Any], bool]) -> None:
    for key in [key for key, value in section.items() if key not in old and confirms(key, value)]:
        del section[key]


def _as_palettes_were_read(spec: Record, old: Mapping[str, Any], name: str) -> None:
    """Respell a request for a palette image's indices, which were all that earlier releases gave."""
    if spec.get("load") == "indices" and old.get("load") == "array":
        spec["load"] = "array"
    field = old.get("from", name)
    if spec.get("from") in (f"{field}/indices", *(["indices"] if field == "image" else [])):
        _respell(spec, old, "from")


def _respell(now: Record, before: Mapping[str, Any], key: str) -> None:
    now.pop(key, None)
    now |= {key: before[key]} if key in before else {}


class _Facts:
    """What a dataset's manifests show of how its sources were read."""

    def __init__(self, dataset: Snapshot, record: Mapping[str, Any], found: Mapping[str, InputFile]) -> None:
        self._dataset, self._record, self._found = dataset, record, found
        weight = dataset.label.stored_as if dataset.label else None
        self.features = {feature.name: feature for feature in dataset.features if feature.name != weight}
        first = next(dataset.each_source(), None)
        source = record.get("source", {})
        paths = [first.key, *first.linked][: len(source.get("files", ())) or 1] if first else []
        self._formats = {source.get("format") or format_by_name(path, secondary=True) for path in paths}
        self._is_one_each = dataset.samples <= sum(len(commit.sources) for commit in dataset.commits)
        of_one_sample = {name for name, format in formats().items() if format.one_sample}
        is_whole = not self._formats.isdisjoint(of_one_sample) and "loader" not in source
        self.usual_explode = "file" if is_whole else "rows"
        # Earlier releases did not always record `explode: rows`.
        self.explode = self.usual_explode if self._is_one_each else "rows"

    def confirms_source(self, key: str, value: Any) -> bool:
        if key == "decode":
            decodings = (meaning.decoding for meaning in self._dataset.meanings.values())
            return value is False and not any(each in _NETCDF_DECODINGS for each in decodings)
        return key == "format" and self._formats == {value}

    def confirms_csv(self, key: str, value: Any) -> bool:
        found = self._guessed(f"source.csv.{key}")
        has_text = any(feature.is_text for feature in self.features.values())
        if key == "encoding":  # A file that is valid Unicode is read as that, whatever the line says.
            names = {codecs.lookup(each).name for each in found}
            return all(name.startswith(_UNICODE) or name == codecs.lookup(value).name for name in names)
        if key == "missing":  # See `keeps_missing_cells`.
            return False
        if key == "columns":
            return bool(value == list(self.features))
        if key == "types":
            stored = ((kind, self.features.get(name)) for name, kind in value.items())
            only_empty = self._missing_tokens() <= {""}  # Else a cell that was absent would now be text.
            return all(
                kind != "text" or not f or (f.is_text and (only_empty or not f.optional))
                for kind, f in stored
            )
        if found:
            return all(each == value for each in found)
        if key == "decimal":  # No number had a mark, but text such as 1,5 would now be one.
            return value == "." or not has_text
        if key == "thousands":
            return not value or not (has_text or value in self._guessed("source.csv.decimal"))
        return key == "trim" or (key in _USUAL_CSV and value == _USUAL_CSV[key])

    def keeps_missing_cells(self, old: list[str] | None, new: list[str]) -> bool:
        """Tell whether `csv.missing` has only gained spellings that no converted cell has."""
        may_be_empty = old is None and any(feature.optional for feature in self.features.values())
        needed = self._missing_tokens() - {""} if old is None else set(old)
        if not needed <= set(new) or (may_be_empty and "" not in new):
            return False
        if not (added := set(new).difference(DEFAULT_MISSING if old is None else old)):
            return True
        # A cell that is not stored as text may still have been a number, or have steered the conversion.
        specs = self._record.get("features", {}).values()
        steers = {"column", "by"} & self._record.get("splits", {}).keys() or {
            "where",
            "define",
        } & self._record.keys()
        if (
            steers
            or "join" in self._record.get("source", {})
            or any({"expr", "load"} & s.keys() for s in specs)
        ):
            return False
        return not any(map(_MAY_BE_TYPED.fullmatch, added)) and not self._stores_any(added)

    def keeps_path_values(self, old: list[str] | None, new: list[str]) -> bool:
        """Tell whether other patterns give each source the values and the split that it has."""
        old_names, names = (
            {name for each in own for name in placeholders_in(each)} for own in (old or [], new)
        )
        adds_split = SPLIT in names - old_names  # As when test.csv joins train.csv.
        if adds_split and ("splits" in self._record or self._dataset.splits != [DEFAULT_SPLIT]):
            return False
        patterns = [compile_pattern(each, old_names) for each in old or ()]

        def keeps(key: str, file: InputFile) -> bool:
            before = values_in(key, patterns) | ({SPLIT: DEFAULT_SPLIT} if adds_split else {})
            now = {value.name: value.text for value in file.values} | {SPLIT: file.split}
            return all(name in before and before[name] == now.get(name) for name in names)

        return old_names <= names and bool(self._found) and all(starmap(keeps, self._found.items()))

    def confirms_weights(self, key: str, value: Any) -> bool:
        label = self._dataset.label
        return label is not None and key in ("one_hot", "multilabel") and value == getattr(label, key)

    def confirms_splits(self, key: str, value: Any) -> bool:
        if key == "by":  # A file's hash is that of its first sample.
            return value == "file" and self._is_one_each and not self._dataset.counters
        if "splits" in self._record:
            return False
        if key == "fractions":
            return value == {DEFAULT_SPLIT: 1} and self._dataset.splits == [DEFAULT_SPLIT]
        return key == "names" and set(value) == set(self._dataset.splits)

    def confirms_feature(self, feature: Feature, key: str, value: Any) -> bool:
        if key == "shape":
            pairs = zip(value, feature.shape, strict=False)
            return len(value) == len(feature.shape) and all(given in (None, own) for given, own in pairs)
        if key == "channels":
            if value == "none" or not feature.shape:
                return bool(value == "none" and feature.channel_count == 1)
            own = -1 if feature.channel_axis is None else feature.channel_axis
            return feature.channel_count != 1 and (value - own) % len(feature.shape) == 0
        if key == "from":
            return loosely(value) == loosely(feature.name)
        return key in ("dtype", "encoding") and value == getattr(feature, key)

    def leaves_out_no_more(self, names: list[str | int]) -> bool:
        """Tell whether `leave_out` has only gained names that are not stored."""
        old, stored = self._record.get("leave_out", []), set(map(loosely, self.features))
        added = [name for name in names if name not in old]
        return set(old) <= set(names) and all(isinstance(n, str) and loosely(n) not in stored for n in added)

    def _missing_tokens(self) -> set[str]:
        """Return the spellings of a missing cell that the recipe had, or else that the files had."""
        own = self._record.get("source", {}).get("csv", {}).get("missing")
        return set(own) if own is not None else set().union(*self._guessed("source.csv.missing"))

    def _stores_any(self, texts: set[str]) -> bool:
        """Search every text feature. That is done once, since the next commit records the new line."""
        if not (names := [name for name, feature in self.features.items() if feature.is_text]):
            return False
        wanted = {form for text in texts for form in (text.strip(), text.strip().encode())}
        dataset = open_dataset(self._dataset.folder.root)
        batches = dataset.batches(dataset.splits, 1 << 14, features=names)
        return any(
            cell.strip() in wanted for batch in batches for name in names for cell in set(batch[name].flat)
        )

    def _guessed(self, key: str) -> list[Any]:
        """List all that was found for a key, in any file. For partners, the file's name follows the key."""
        found = self._dataset.all_guesses.items()
        return [value for name, values in found if name.partition(" of ")[0] == key for value in values]
