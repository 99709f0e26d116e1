"""A file's arrays as each of its splits sees them, and finding one by the name that a user gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from shardwright.errors import SourceError, did_you_mean, listed
from transforms.checks.doubt import Doubt, with_features
from transforms.expressions.language import CONSTANTS
from transforms.read.split_names import fields_by_split
from transforms.recipe.model import Recipe, loosely
from transforms.sources.api import Field


@dataclass(frozen=True)
class View:
    """A file's fields as one split sees them."""

    fields: Mapping[str, Field]
    split: str | None
    own: dict[str, str] = field(default_factory=dict)  # Its own fields, by their names without the split.
    foreign: dict[str, str] = field(default_factory=dict)  # The fields of other splits, and whose they are.

    def find(self, name: str) -> str | None:
        """Return the field that a user's name means, allowing for letter case and spaces."""
        name = name.replace("{split}", self.split or "")
        if name in self.own or (name in self.fields and name not in self.foreign):
            return self.own.get(name, name)
        names = {**{known: known for known in self.fields if known not in self.foreign}, **self.own}
        wanted = loosely(name)
        alike = [found for known, found in names.items() if loosely(known) == wanted]
        # A column of a table inside the file, by the name that its user knows.
        alike = alike or [found for known, found in names.items() if known.endswith(f"/{name}")]
        return alike[0] if len(set(alike)) == 1 else None

    def require(self, name: str) -> str:
        if (found := self.find(name)) is not None:
            return self.readable(found)
        name = name.replace("{split}", self.split or "")
        if name in self.foreign:
            raise SourceError(
                f"'{name}' belongs to the split {self.foreign[name]}, so {self.split} cannot take it. "
                "Name it without the split, or write {split} in its place."
            )
        known = [known for known, field in self.fields.items() if not field.hidden] or list(self.fields)
        within = f" for the split {self.split}" if self.own else ""
        raise SourceError(
            f"there is no array or column '{name}'{within}."
            f"{did_you_mean(name, self.own or self.fields)} It has: {listed(known, 50)}."
        )

    def readable(self, name: str) -> str:
        if problem := self.fields[name].problem:
            raise SourceError(f"'{name}': {problem}")
        return name


def views_of(fields: Mapping[str, Field], recipe: Recipe, split: str | None) -> list[View]:
    """Return a view for each split in the file, or a single one if it has none."""
    names = recipe.split_names
    plain = View(fields, split)
    if split is not None:
        return [plain]
    derived, read = recipe.derived, [name for name in recipe.names_read() if name not in CONSTANTS]
    wanted = [spec.source or name for name, spec in (recipe.features or {}).items() if name not in derived]
    wanted += read if recipe.features else ()
    if any("{split}" in name for name in wanted):
        if not names:
            raise SourceError("a feature's `from` holds {split}, so list the splits in splits.names.")
        return [View(fields, name) for name in names]
    asked = wanted or [name for name in recipe.supervision if name not in derived] + read
    unfound = [name for name in asked if plain.find(name) is None]
    if not names and wanted and not unfound:
        return [plain]
    layout = fields_by_split(fields, names, unfound)
    if recipe.divides_anew:
        if any(name in own for name in unfound for own in layout.values()):
            raise SourceError(str(_own_splits(layout, fields, recipe)))
        return [plain]
    if names and (empty := [name for name in names if not layout.get(name)]):
        raise SourceError(
            f"no array has the split {empty[0]} in its name. Put {{split}} in source.path or in each "
            f"feature's `from`. It has: {listed(fields, 50)}."
        )
    owners = {found: name for name, own in layout.items() for found in own.values()}
    return [
        View(fields, name, own, {found: owner for found, owner in owners.items() if owner != name})
        for name, own in layout.items()
    ] or [plain]


def doubt_about_own_splits(fields: Mapping[str, Field], recipe: Recipe) -> Doubt | None:
    """Tell if the recipe's splits override the file's own, and it does not name the arrays to divide."""
    layout = fields_by_split(fields, None) if recipe.divides_anew and not recipe.features else None
    return _own_splits(layout, fields, recipe) if layout else None


def without(fields: Mapping[str, Field], recipe: Recipe) -> Mapping[str, Field]:
    """Hide the fields of `leave_out`. A split can still go by one of them."""
    if not recipe.leave_out:
        return fields
    names = list(fields)
    layout = fields_by_split(fields, recipe.split_names)
    views = [View(fields, split, own) for split, own in layout.items()] or [View(fields, None)]
    hidden: dict[str, Field] = {}
    for item in recipe.leave_out:
        if isinstance(item, int) and item >= len(names):
            raise SourceError(f"leave_out names position {item}, and the last is {len(names) - 1}.")
        found: Sequence[str | None] = (
            [names[item]] if isinstance(item, int) else [v.find(item) for v in views]
        )
        if all(name is None for name in found):
            raise SourceError(
                f"leave_out names '{item}', and there is no such array or column."
                f"{did_you_mean(str(item), names)} It has: {listed(names, 50)}."
            )
        hidden |= {name: replace(fields[name], hidden=True) for name in found if name is not None}
    return {**fields, **hidden}


def _own_splits(
    layout: Mapping[str, Mapping[str, str]], fields: Mapping[str, Field], recipe: Recipe
) -> Doubt:
    split, own = next(iter(layout.items()))
    rows = fields[max(own.values(), key=lambda found: fields[found].nbytes)].shape[:1]
    own = {name: found for name, found in own.items() if fields[found].shape[:1] == rows}
    own = {name: found for name, found in own.items() if not fields[found].hidden}
    if recipe.features:
        own = {
            name: own[spec.source or name]
            for name, spec in recipe.features.items()
            if (spec.source or name) in own
        }
    elif own.keys().isdisjoint(recipe.field_names):  # They keep their full names.
        own = {found: found for found in own.values()}
    changes = {name: {} if name == found else {"from": found} for name, found in own.items()}
    return Doubt(
        f"its arrays have splits of their own ({listed(layout)}), which --split or `splits` overrides. "
        "Leave that out to keep them.",
        [with_features(f"To divide {split} alone, and drop the others", recipe, [], changes)],
    )
