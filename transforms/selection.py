"""Which arrays of a file become which features, and how many samples they make."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from shardwright import limits
from shardwright.errors import SourceError, did_you_mean, listed
from transforms.layouts import find_layout, without_split
from transforms.recipe import FeatureSpec, Recipe
from transforms.sources.base import Field


@dataclass(frozen=True)
class Choice:
    field: str
    per_file: bool


@dataclass(frozen=True)
class Selection:
    """Arrays that share their sample axes. A file with a split layout has one Selection for each split."""

    split: str | None
    features: dict[str, Choice]
    label: str | None
    # What decides a sample's split: the name of a feature, or a field that is not stored.
    key: str | Choice | None
    lengths: tuple[int, ...]  # Of the sample axes: one for rows, several for tiles, none for whole files.


@dataclass(frozen=True)
class _View:
    """A file's fields as one split sees them."""

    fields: Mapping[str, Field]
    split: str | None
    own: dict[str, str] = field(default_factory=dict)  # Its own fields, by their names without the split.

    def find(self, name: str) -> str | None:
        name = name.replace("{split}", self.split or "")
        if name in self.own or name in self.fields:
            return self.own.get(name, name)
        names = {**{known: known for known in self.fields}, **self.own}
        wanted = _loosely(name)
        alike = [found for known, found in names.items() if _loosely(known) == wanted]
        # A column of a table inside the file, by the name that its user knows.
        alike = alike or [found for known, found in names.items() if known.endswith(f"/{name}")]
        return alike[0] if len(set(alike)) == 1 else None

    def require(self, name: str) -> str:
        found = self.find(name)
        if found is None:
            name = name.replace("{split}", self.split or "")
            known = [known for known, field in self.fields.items() if not field.hidden] or list(self.fields)
            within = f" for the split {self.split}" if self.own else ""
            raise SourceError(
                f"there is no array or column '{name}'{within}."
                f"{did_you_mean(name, self.own or self.fields)} It has: {listed(known, 50)}."
            )
        return self.readable(found)

    def readable(self, name: str) -> str:
        if problem := self.fields[name].problem:
            raise SourceError(f"'{name}': {problem}")
        return name


def select(fields: Mapping[str, Field], recipe: Recipe, split: str | None) -> list[Selection]:
    """`split` is the one that the file's path gives it, if any."""
    views = _views(fields, recipe, split)
    label = recipe.weights.label if recipe.weights else None
    if label and views[0].own and not recipe.features and label not in views[0].own:
        label = (without_split(label, recipe.splits.names if recipe.splits else None) or (None, label))[1]
    if recipe.features:
        return [_as_named(view, recipe, recipe.features, label) for view in views]
    selections = [_as_found(view, recipe, label) for view in views]
    shared = set.intersection(*(set(selection.features) for selection in selections))
    if not shared:
        raise SourceError("its splits have no array in common. Name the arrays under `features`.")
    return [replace(s, features={n: c for n, c in s.features.items() if n in shared}) for s in selections]


def without(fields: Mapping[str, Field], unwanted: Sequence[int | str]) -> Mapping[str, Field]:
    """The fields, with those of `leave_out` hidden. A split can still go by one of them."""
    names, hidden = list(fields), {}
    for item in unwanted:
        if isinstance(item, int) and item >= len(names):
            raise SourceError(f"leave_out names position {item}, and the last is {len(names) - 1}.")
        name = names[item] if isinstance(item, int) else _View(fields, None).find(item)
        if name is None:
            raise SourceError(
                f"leave_out names '{item}', and there is no such array or column."
                f"{did_you_mean(str(item), names)} It has: {listed(names, 50)}."
            )
        hidden[name] = replace(fields[name], hidden=True)
    return {**fields, **hidden}


def left_out(fields: Mapping[str, Field], selections: list[Selection]) -> list[str]:
    taken = {choice.field for selection in selections for choice in selection.features.values()}
    return [
        name for name, field in fields.items() if name not in taken and (field.problem or not field.hidden)
    ]


def _views(fields: Mapping[str, Field], recipe: Recipe, split: str | None) -> list[_View]:
    names = recipe.splits.names if recipe.splits else None
    plain = _View(fields, split)
    if split is not None or (recipe.splits and not names):
        return [plain]
    wanted = [spec.source or name for name, spec in (recipe.features or {}).items()]
    if any("{split}" in name for name in wanted):
        if not names:
            raise SourceError("a feature's `from` holds {split}, so list the splits in splits.names.")
        return [_View(fields, name) for name in names]
    if not names and wanted and all(map(plain.find, wanted)):
        return [plain]
    layout = find_layout(fields, names)
    if names and (empty := [name for name in names if not layout.get(name)]):
        raise SourceError(
            f"no array has the split {empty[0]} in its name. Put {{split}} in source.path or in each "
            f"feature's `from`. It has: {listed(fields, 50)}."
        )
    return [_View(fields, name, own) for name, own in layout.items()] or [plain]


def _as_named(view: _View, recipe: Recipe, specs: Mapping[str, FeatureSpec], label: str | None) -> Selection:
    axes = _sample_axes(recipe)
    features = {}
    for name, spec in specs.items():
        found = view.require(spec.source or name)
        features[name] = Choice(found, spec.per == "file" or not axes or not view.fields[found].shape)
    cut = [choice.field for choice in features.values() if not choice.per_file]
    if axes and not cut:
        raise SourceError("every feature is one value for the whole file. Use `explode: file`.")
    lengths = _lengths(view, cut[0], axes) if cut else ()
    for name in cut:
        if _lengths(view, name, axes) != lengths:
            raise SourceError(_unequal(view, cut[0], name, axes))
    return Selection(view.split, features, label, _key(view, recipe, features, lengths), lengths)


def _as_found(view: _View, recipe: Recipe, label: str | None) -> Selection:
    axes = _sample_axes(recipe)
    names = view.own or {name: name for name in view.fields}
    usable = {name: found for name, found in names.items() if not view.fields[found].hidden}
    label_field = view.require(label) if label else None
    if label_field is not None:
        label = next((name for name, found in names.items() if found == label_field), label_field)
        usable.setdefault(label, label_field)
    for found in usable.values():
        if not view.fields[found].shape:  # A broken link has no shape, yet may stand for the main array.
            view.readable(found)
    deep = [found for found in usable.values() if len(view.fields[found].shape) >= axes]
    if not deep:
        raise SourceError(_nothing_to_take(view, axes))
    leader = label_field if label_field in deep else max(deep, key=lambda found: view.fields[found].nbytes)
    assert leader is not None
    lengths = _lengths(view, view.readable(leader), axes)
    features = {
        name: Choice(view.readable(found), not axes or found not in deep)
        for name, found in usable.items()
        if view.fields[found].shape[:axes] == lengths or found == label_field
    }
    if len(features) > limits.FEATURES:
        raise SourceError(f"it has {len(features)} features, and the limit is {limits.FEATURES}. Name fewer.")
    if len(features) == 1 and label_field in deep and len(deep) > 1:
        largest = max(
            (found for found in deep if found != leader), key=lambda found: view.fields[found].nbytes
        )
        raise SourceError(f"no array goes with the label: {_unequal(view, leader, largest, axes)}")
    return Selection(view.split, features, label, _key(view, recipe, features, lengths), lengths)


def _key(
    view: _View, recipe: Recipe, features: dict[str, Choice], lengths: tuple[int, ...]
) -> str | Choice | None:
    splits = recipe.splits
    name = splits and (splits.column or (None if splits.by in ("sample", "file") else splits.by))
    if not name:
        return None
    if name in features:
        return name
    found = view.require(name)
    if stored := next((feature for feature, choice in features.items() if choice.field == found), None):
        return stored
    shape = view.fields[found].shape
    if recipe.explode == "rows" and shape and shape[:1] != lengths:
        other = next(choice.field for choice in features.values() if not choice.per_file)
        raise SourceError(_unequal(view, other, found, 1))
    return Choice(found, recipe.explode != "rows" or not shape)


def _sample_axes(recipe: Recipe) -> int:
    return len(recipe.tiles.tiles) if recipe.tiles else int(recipe.explode == "rows")


def _lengths(view: _View, name: str, axes: int) -> tuple[int, ...]:
    shape = view.fields[name].shape
    lengths = tuple(length for length in shape[:axes] if length is not None)
    if len(lengths) < axes:
        raise SourceError(
            f"'{name}' has the shape {shape}, and the tiles need {axes} fixed axes. "
            "To repeat it on each tile, give it `per: file`."
        )
    return lengths


def _unequal(view: _View, first: str, second: str, axes: int) -> str:
    sizes = [" x ".join(map(str, view.fields[name].shape[:axes])) for name in (first, second)]
    return (
        f"'{first}' has {sizes[0]} {'rows' if axes == 1 else 'elements'} and '{second}' has {sizes[1]}. "
        "Name arrays of one length under `features`, with `per: file` for any that belongs to the whole file."
    )


def _nothing_to_take(view: _View, axes: int) -> str:
    for name, found in view.fields.items():
        if found.problem:
            return f"'{name}': {found.problem}"
    shapes = listed(f"{name} {found.shape}" for name, found in view.fields.items())
    return f"it has no array with {axes} or more axes to make samples of. It has: {shapes}."


def _loosely(name: str) -> str:
    return " ".join(name.lstrip("/").split()).casefold()
