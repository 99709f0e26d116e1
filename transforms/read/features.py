"""Which arrays of a file become which features, and how many samples they make."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from shardwright.errors import SourceError, did_you_mean, listed, size_text
from shardwright.tfrecord.framing import RECORD_BYTES
from transforms import limits
from transforms.checks.arrays import Choice, doubt_about_arrays, reading_groups
from transforms.checks.doubt import Doubt, completed
from transforms.checks.lookups import candidates
from transforms.checks.names import group_pattern
from transforms.expressions import parse
from transforms.read.derived import can_derive, derive
from transforms.read.path_values import PlaceholderField, stored_fields
from transforms.read.samples import FeatureSource, Selection, item_bytes, sample_field
from transforms.read.split_names import without_split
from transforms.read.views import View, doubt_about_own_splits, views_of, without
from transforms.recipe.features import FeatureSpec
from transforms.recipe.model import Recipe
from transforms.sources.api import Field

LACKS_SAMPLE_AXIS = "it lacks the sample axis"


class ProposedFeatures(NamedTuple):
    selections: list[Selection]
    left_out: dict[str, str]  # Why, by the array's name.
    warnings: list[str]


@dataclass(frozen=True, eq=False)
class ChosenFields:
    """The features of a file, and the fields that they use. Files with equal fields share one."""

    selections: list[Selection]
    fields: dict[str, Field]
    names: list[str]  # Of those fields.
    unsettled: list[str]  # Those whose warning or ambiguity, if they have one, the recipe does not answer.
    lookups: list[str]  # Other fields that may name classes or columns, in which files must agree.
    left_out: dict[str, str]  # Why, by the array's name.
    warnings: list[str]

    @classmethod
    def of(cls, proposed: ProposedFeatures, fields: Mapping[str, Field], recipe: Recipe) -> Self:
        selections, specs = proposed.selections, recipe.features or {}
        _check_sample_sizes(selections, fields, recipe)  # Before any copy to the cache, which may take hours.
        used = {name for selection in selections for name in selection.field_names}
        settled = {
            source.field
            for selection in selections
            for name, source in selection.features.items()
            if (key := fields[source.field].settled_by) and getattr(specs.get(name), key, None) is not None
        }
        own = {name: field for name, field in fields.items() if name in used}
        unsettled = [name for name in own if name not in settled]
        lookups = candidates(fields, proposed.left_out) if len(own) < len(fields) else []
        return cls(selections, own, list(own), unsettled, lookups, *proposed[1:])


def choose_features(
    fields: Mapping[str, Field], recipe: Recipe, split: str | None, path: str | None = None
) -> ChosenFields:
    """Choose a file's features from its fields, and stop if that leaves a doubt.

    `path` serves only to fit advice to the file's format.
    """
    offered = without(fields, recipe)
    proposed = propose_features(fields, recipe, split, path)
    for selection in proposed.selections[:1]:
        doubt = None if split else doubt_about_own_splits(offered, recipe)
        doubt = doubt or doubt_about_arrays(choice_of(offered, proposed.selections, recipe, path))
        if doubt := doubt or _about_gaps(selection):
            raise SourceError(str(doubt))
    chosen = ChosenFields.of(proposed, fields, recipe)
    if doubts := [f"'{n}': {fields[n].ambiguity}" for n in chosen.unsettled if fields[n].ambiguity]:
        taken = [*chosen.selections[0].features, *chosen.selections[0].derived]
        raise SourceError(completed(doubts, recipe, taken))
    return chosen


def propose_features(
    fields: Mapping[str, Field], recipe: Recipe, split: str | None, path: str | None = None
) -> ProposedFeatures:
    """Choose a file's features by the likeliest reading, whatever the doubts."""
    offered = without(fields, recipe)
    # A user's code that yields nothing leaves no fields to select from.
    is_empty = not offered and recipe.source.has_user_code
    try:
        selections = [] if is_empty else select(offered, recipe, split)
    except SourceError as error:
        if advice := _about_unfound_names(offered, recipe, path):
            raise SourceError(f"{error} {advice}") from None
        raise
    unused = {} if recipe.features else left_out(offered, selections, recipe)
    unreadable = [f"'{name}' is left out: {why}" for name, why in unused.items() if offered[name].problem]
    return ProposedFeatures(selections, unused, unreadable)


def choice_of(
    fields: Mapping[str, Field], selections: list[Selection], recipe: Recipe, path: str | None
) -> Choice:
    """Describe the selections as the checks take them."""
    first, own = selections[0], stored_fields(fields)
    label = first.label or ""
    behind = recipe.names_read([recipe.derived[label]]) if label in first.derived else []
    in_path = {name for name, source in first.operands.items() if source.field not in own}
    return Choice(
        recipe,
        path,
        own,
        taken=frozenset(name for selection in selections for name in selection.field_names),
        features={n: s.field for n, s in (first.operands | first.features).items() if s.field in own},
        stored=[*first.features, *first.derived],
        cut_along={source.field: source.axes for source in first.sources if source.field in own},
        lengths=first.lengths,
        label=first.label,
        label_is_in_path=label in first.placeholders or (bool(behind) and in_path.issuperset(behind)),
        has_splits=len(selections) > 1,
    )


def _about_gaps(selection: Selection) -> Doubt | None:
    """Tell if an empty cell would take the other cells of a `columns()` with it."""
    for name in selection.derived:
        if selection.derivation and (gap := selection.derivation.program.gap_in_columns(name)):
            return Doubt(
                f"'{gap}' has empty cells, and in their rows all of '{name}' would be absent. To keep the "
                f"other cells, write `stack(fill({gap}, nan), ...)` in place of columns(). For a row of NaN, "
                "write `fill(columns(...), nan)`."
            )
    return None


def _about_unfound_names(fields: Mapping[str, Field], recipe: Recipe, path: str | None) -> str | None:
    """Give advice where the recipe names an array that several groups have, or the label of a lone array."""
    if recipe.source.loader or recipe.source.files:
        return None
    label = recipe.weights.label if recipe.weights else ""
    is_lone = len(fields) == 1 and label.isidentifier() and not recipe.features
    if is_lone and not View(fields, None).find(label):
        # Keywords have capitals, and formats list only those that are asked for.
        keyword = f"For a keyword of its header, write '@{label}'. " if label[0].isupper() else ""
        in_path = f"If the class is in the name of a folder or file, write {{{label}}} for it in the path."
        return keyword + in_path
    for name in recipe.field_names:
        alike = [found for found in fields if found.endswith(f"/{name}")]
        if alike[1:] and name not in fields and (found := group_pattern(alike)):
            return f"Several groups have '{name}'. {str(reading_groups(found.pattern, recipe, path)).strip()}"
    return None


def select(fields: Mapping[str, Field], recipe: Recipe, split: str | None) -> list[Selection]:
    """Choose a file's features, for each of its splits. `split` is the one that its path gives it."""
    views = views_of(fields, recipe, split)
    label = recipe.weights.label if recipe.weights else None
    if label and views[0].own and not recipe.features and label not in (*views[0].own, *recipe.derived):
        label = (without_split(label, recipe.split_names) or (None, label))[1]
    if recipe.features:
        selections = [_as_named(view, recipe, recipe.features, label) for view in views]
    else:
        selections = _in_common([_as_found(view, recipe, label) for view in views])
    for first, second in itertools.combinations(selections, 2):
        _check_apart(first, second)
    if recipe.source.files:
        _check_partners(selections, views, recipe)
    taken = [*selections[0].features, *selections[0].derived, *selections[0].absent]
    if unknown := [target for target in recipe.targets if target not in taken]:
        raise SourceError(
            f"the target '{unknown[0]}' is no feature.{did_you_mean(unknown[0], taken)} "
            f"They are: {listed(taken, 50)}."
        )
    selections = [replace(s, placeholders=frozenset(_from_the_path(s.features, fields))) for s in selections]
    return [replace(each, non_inputs=_non_inputs(each, recipe)) for each in selections]


def _non_inputs(selection: Selection, recipe: Recipe) -> frozenset[str]:
    """Name the features that would give a model the answer, or the group that decides the split."""
    answers = [name for name in (selection.label, *recipe.targets) if name]
    fields = {selection.features[name].field for name in answers if name in selection.features}
    expressions = [recipe.derived[name] for name in answers if name in selection.derived]
    if expressions and selection.derivation:
        read = selection.derivation.program.reads([name for name in answers if name in selection.derived])
        fields |= {selection.operands[name].field for name, _ in read}
    defines: set[str] = set()
    for expression in expressions:
        found = set(expression.names).intersection(recipe.define) - defines
        defines |= found
        expressions += [parse(recipe.define[name]) for name in found]
    others = {*selection.features, *selection.derived} - {*answers, *recipe.supervision}
    behind = {name for name, source in selection.features.items() if source.field in fields} | defines
    key = {selection.key} if isinstance(selection.key, str) else set()
    # With nothing else to learn from, what the target is made from is the input, as in an autoencoder.
    has_more = bool(others - behind - key - set(selection.placeholders))
    return frozenset(others & (key | behind if has_more else key))


def left_out(fields: Mapping[str, Field], selections: list[Selection], recipe: Recipe) -> dict[str, str]:
    """Say why each array that is not taken is left out."""
    taken = {source.field for selection in selections for source in selection.features.values()}
    views = views_of(fields, recipe, None) if selections[1:] else []
    reasons = {}
    for view in views:
        for name, found in view.own.items():
            if lacking := [other.split for other in views if name not in other.own]:
                reasons[found] = f"there is no '{name}' for {listed(lacking)}"
    return {
        name: field.problem or reasons.get(name, LACKS_SAMPLE_AXIS)
        for name, field in fields.items()
        if name not in taken and (field.problem or not field.hidden)
    }


def _check_sample_sizes(selections: list[Selection], fields: Mapping[str, Field], recipe: Recipe) -> None:
    """Refuse, from its shape alone, a sample that is too large for a record."""
    for name, sample in (item for each in selections for item in sample_fields(each, fields, recipe).items()):
        spec = (recipe.features or {}).get(name)
        dtype = "float32" if recipe.output.float32 and sample.dtype.startswith("float") else sample.dtype
        size = math.prod(length or 1 for length in sample.shape) * item_bytes((spec and spec.dtype) or dtype)
        if size > RECORD_BYTES:
            raise SourceError(
                f"one sample of '{name}' has the shape {sample.shape} and takes {size_text(size)}, and a "
                "record is limited to 2 GB. Cut it up with `explode: {tiles: [...]}`."
            )


def sample_fields(selection: Selection, fields: Mapping[str, Field], recipe: Recipe) -> dict[str, Field]:
    """Describe one sample of each feature, in the order of the recipe."""
    samples = {
        name: sample_field(each, fields[each.field], recipe) for name, each in selection.features.items()
    }
    if selection.derivation is None:
        return samples
    samples |= {name: selection.derivation.results[name] for name in selection.derived}
    return {name: samples[name] for name in recipe.features or samples if name in samples}


def _from_the_path(features: Mapping[str, FeatureSource], fields: Mapping[str, Field]) -> list[str]:
    return [name for name, source in features.items() if isinstance(fields[source.field], PlaceholderField)]


def _check_partners(selections: list[Selection], views: list[View], recipe: Recipe) -> None:
    """Refuse to leave out one of `source.files` because its shape does not go with the others."""
    view = views[0]
    cut = [source.field for source in selections[0].features.values() if not source.per_file]
    taken = {name.partition("/")[0] for selection in selections for name in selection.field_names}
    for name, field in view.fields.items() if cut and not recipe.features else ():
        key = name.partition("/")[0]
        if key in recipe.source.files and key not in taken and not (field.hidden or field.is_blank):
            raise SourceError(_unequal(view, cut[0], view.readable(name), recipe))


def _in_common(selections: list[Selection]) -> list[Selection]:
    if not selections[1:]:
        return selections
    # A split that lacks the label may have it under the name that the others found.
    label = next((each.label for each in selections if each.label not in each.absent), None)
    selections = [
        replace(each, label=label, absent=(label, *each.absent[1:]))
        if label and each.label in each.absent
        else each
        for each in selections
    ]
    shared = set.intersection(*({*selection.features, *selection.absent} for selection in selections))
    if not shared:
        raise SourceError("its splits have no array in common. Name the arrays under `features`.")
    if len(labels := dict.fromkeys(selection.label for selection in selections)) > 1:
        raise SourceError(
            f"its splits spell the label differently: {listed(labels)}. Name it under `features`."
        )
    return [replace(s, features={n: c for n, c in s.features.items() if n in shared}) for s in selections]


def _check_apart(first: Selection, second: Selection) -> None:
    """Refuse two splits that share samples. They may share what belongs to the whole file."""
    same = [source for name, source in first.features.items() if second.features.get(name) == source]
    same += [source for name, source in first.operands.items() if second.operands.get(name) == source]
    if len(same) < len(first.features) + len(first.operands):
        same = [source for source in same if not source.per_file]
    if same:
        raise SourceError(
            f"the splits {first.split} and {second.split} would both take the samples of '{same[0].field}'. "
            "Put {split} in the feature's `from`, or give it `per: file` if it belongs to the whole file."
        )


def _as_named(view: View, recipe: Recipe, specs: Mapping[str, FeatureSpec], label: str | None) -> Selection:
    """Select the features that the recipe names."""
    within, absent = _within(view, recipe), _absent(view, recipe, label)
    not_read = {*absent, *recipe.derived}
    features = {}
    for name, spec in specs.items():
        if name in not_read:
            continue
        found = view.require(spec.source or name)
        source = FeatureSource.of(found, view.fields[found], recipe, within)
        if recipe.tiles and spec.per != "file" and source.per_file and view.fields[found].shape:
            raise SourceError(_too_few_axes(view, found, recipe))
        features[name] = FeatureSource(found, ()) if spec.per == "file" else source
    return _completed(view, recipe, features, label, absent, within)


def _as_found(view: View, recipe: Recipe, label: str | None) -> Selection:
    """Select every array that has the sample axes of the label or target, or else of the largest array."""
    axes, within, absent = _sample_axes(recipe), _within(view, recipe), _absent(view, recipe, label)
    in_path = {name: name for name, field in view.fields.items() if isinstance(field, PlaceholderField)}
    names = view.own | in_path if view.own else {name: name for name in view.fields}
    usable = {name: found for name, found in names.items() if not view.fields[found].hidden}
    if label and label in absent and label not in recipe.derived and (blank := view.find(label)):
        label = next((name for name, found in names.items() if found == blank), blank)
        absent = (label, *absent[1:])
    usable = {name: found for name, found in usable.items() if found not in map(view.find, absent)}
    label_field = view.require(label) if label and label not in (*absent, *recipe.derived) else None
    if label_field is not None:
        label = next((name for name, found in names.items() if found == label_field), label_field)
        usable.setdefault(label, label_field)
    usable |= {name: names[name] for name in recipe.supervision if name in names}
    asked = [found for found in (label_field, *map(usable.get, recipe.targets)) if found]
    for found in usable.values():
        if not view.fields[found].shape:  # A broken link has no shape, yet may stand for the main array.
            view.readable(found)
    sources = {
        found: FeatureSource.of(found, view.fields[found], recipe, within) for found in usable.values()
    }
    deep = [found for found, source in sources.items() if (source.axes or not axes) and found not in in_path]
    if not deep:
        raise SourceError(_nothing_to_take(view, axes))

    def largest(among: list[str]) -> str:
        return max(among, key=lambda found: view.fields[found].nbytes)

    leader = next((found for found in asked if found in deep), None) or largest(deep)
    lengths = _lengths(view, sources[view.readable(leader)], recipe)
    features = {
        name: sources[view.readable(found)]
        for name, found in usable.items()
        if sources[found].lengths(view.fields[found]) == lengths or found in asked or found in in_path
    }
    if len(features) > limits.FEATURES:
        raise SourceError(f"it has {len(features)} features, and the limit is {limits.FEATURES}. Name fewer.")
    if len(features.keys() - in_path) == 1 and leader in asked and len(deep) > 1:
        other = largest([found for found in deep if found != leader])
        what = "label" if leader == label_field else "target"
        raise SourceError(f"no array goes with the {what}: {_unequal(view, leader, other, recipe)}")
    return _completed(view, recipe, features, label, absent, within)


def _completed(
    view: View,
    recipe: Recipe,
    features: dict[str, FeatureSource],
    label: str | None,
    absent: tuple[str, ...],
    within: str | None,
) -> Selection:
    """Add what is computed to the features that are read, and check that all have the same sample axes."""
    computed = [name for name in recipe.derived if name not in absent]
    whole = {source.field for source in features.values() if source.per_file}
    has_expressions = computed or recipe.where
    derivation, operands = derive(view, recipe, computed, whole, within) if has_expressions else (None, {})
    runs = FeatureSource(within, (0,), per_window=True) if within else None
    cut = [source for source in (*features.values(), *operands.values()) if source.axes]
    if _sample_axes(recipe) and not cut:
        raise SourceError("every feature is one value for the whole file. Use `explode: file`.")
    lengths = _lengths(view, cut[0], recipe) if cut else ()
    for source in (*cut, *filter(None, [runs])):
        if _lengths(view, source, recipe) != lengths:
            raise SourceError(_unequal(view, cut[0].field, source.field, recipe))
    return Selection(
        view.split,
        features,
        label,
        _key(view, recipe, features, cut, runs),
        lengths,
        derivation=derivation,
        operands=operands,
        derived=tuple(name for name in computed if name in (recipe.features or recipe.supervision)),
        within=runs,
        absent=absent,
        has_blank_label=label in absent and _is_blank(view, recipe, label),
    )


def _within(view: View, recipe: Recipe) -> str | None:
    """Find the column within whose runs windows lie. A value of the whole file has only one run."""
    if not (recipe.tiles and recipe.tiles.within):
        return None
    spec = (recipe.features or {}).get(recipe.tiles.within)
    found = view.require((spec and spec.source) or recipe.tiles.within)
    if (shape := view.fields[found].shape)[1:]:
        raise SourceError(
            f"explode.within needs one value for each row, and '{found}' has the shape {shape}."
        )
    return found if shape else None


def _absent(view: View, recipe: Recipe, label: str | None) -> tuple[str, ...]:
    """List the optional features that are lacking and, unless the split trains, such a label or target."""

    def lacks(name: str) -> bool:
        if name in (label, recipe.weights and recipe.weights.times) and _is_blank(view, recipe, name):
            return True
        if name in recipe.derived:
            return not can_derive(view, recipe, name)
        spec = (recipe.features or {}).get(name)
        return view.find((spec and spec.source) or name) is None

    optional = [name for name, spec in (recipe.features or {}).items() if spec.optional and lacks(name)]
    if recipe.needs_labels(view.split):
        return tuple(optional)
    times = recipe.weights.times if recipe.weights and label and lacks(label) else None
    names = dict.fromkeys((label, times, *recipe.targets, *optional))
    return tuple(name for name in names if name and lacks(name))


def _is_blank(view: View, recipe: Recipe, name: str) -> bool:
    """Tell whether a feature is made from a column that is wholly empty, and that nothing fills."""
    spec = (recipe.features or {}).get(name)
    read = [(spec and spec.source) or name]
    if expression := recipe.derived.get(name):
        may_fill = any("fill" in text for text in (expression.text, *recipe.define.values()))
        read = [] if may_fill else recipe.names_read([expression])
    return any(view.fields[found].is_blank for found in map(view.find, read) if found)


def _key(
    view: View,
    recipe: Recipe,
    features: dict[str, FeatureSource],
    cut: list[FeatureSource],
    runs: FeatureSource | None,
) -> str | FeatureSource | None:
    """Find what decides a sample's split, if a column does."""
    splits = recipe.splits
    if splits and splits.by in ("sample", "file") and (splits.by in features or view.find(splits.by)):
        column = features[splits.by].field if splits.by in features else view.find(splits.by)
        raise SourceError(
            f"to split by `{splits.by}` is ambiguous, since a column has that name. "
            f"Write `/{column}` to keep its groups together, or `each-{splits.by}` to hash each {splits.by}."
        )
    if not (name := recipe.key_column) or name in features or name in recipe.derived:
        return name or None
    found = view.require(name)
    if stored := next((feature for feature, source in features.items() if source.field == found), None):
        return stored
    if runs and found == runs.field:
        return runs
    source = FeatureSource(found, ()) if recipe.tiles else FeatureSource.of(found, view.fields[found], recipe)
    if source.axes and _lengths(view, source, recipe) != _lengths(view, cut[0], recipe):
        raise SourceError(_unequal(view, cut[0].field, found, recipe))
    return source


def _sample_axes(recipe: Recipe) -> int:
    return len(recipe.tiles.sizes) if recipe.tiles else int(recipe.explode == "rows")


def _lengths(view: View, source: FeatureSource, recipe: Recipe) -> tuple[int, ...]:
    lengths = tuple(length for length in source.lengths(view.fields[source.field]) if length is not None)
    if len(lengths) < len(source.axes):
        raise SourceError(_too_few_axes(view, source.field, recipe))
    return lengths


def _too_few_axes(view: View, name: str, recipe: Recipe) -> str:
    return (
        f"'{name}' has the shape {view.fields[name].shape}, and the tiles need {_sample_axes(recipe)} fixed "
        "axes. To repeat it on each tile, give it `per: file`."
    )


def _unequal(view: View, first: str, second: str, recipe: Recipe) -> str:
    axes, sizes = _sample_axes(recipe), []
    for name in (first, second):
        array = view.fields[name]
        lengths = FeatureSource.of(name, array, recipe).lengths(array) or array.shape[:axes]
        sizes.append(" x ".join(map(str, lengths)) or "none")
    fix = "Name arrays of one length under `features`"
    if recipe.source.files:
        fix = "Correct the file whose shape is wrong, or name the arrays under `features`"
    return (
        f"'{first}' has {sizes[0]} {'rows' if axes == 1 else 'elements'} and '{second}' has {sizes[1]}. "
        f"{fix}, with `per: file` for any that belongs to the whole file."
    )


def _nothing_to_take(view: View, axes: int) -> str:
    for name, found in view.fields.items():
        if found.problem:
            return f"'{name}': {found.problem}"
    shapes = listed(f"{name} {found.shape}" for name, found in view.fields.items())
    fix = " If the file is one sample, write `explode: file`." if axes == 1 and view.fields else ""
    return f"it has no array with {axes} or more axes to make samples of. It has: {shapes}.{fix}"
