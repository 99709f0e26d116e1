"""Splits that show in the names of a file's arrays: x_train and x_test, train_images, train/x."""

import re
from collections.abc import Collection, Mapping, Sequence

from shardwright.example.schema import USUAL_SPLITS
from transforms.recipe.splits import DEFAULT_SPLIT, is_training
from transforms.sources.api import UNNAMED, Field

_SEPARATORS = "_-/. "
_ROW_NUMBERS = re.compile(r"idxs?|ind(ex|ices|s)?|ids?|rows", re.IGNORECASE)


def fields_by_split(
    fields: Mapping[str, Field], names: Sequence[str] | None, needed: Collection[str] = ()
) -> dict[str, dict[str, str]]:
    """Group fields by the split in their names, and name them without it. Empty if they show no splits.

    `needed` are names that the recipe asks for and no field has. If a split gives one, it is meant.
    """
    layout: dict[str, dict[str, str]] = {}
    for name in fields:
        if found := without_split(name, names):
            layout.setdefault(found[0], {})[found[1]] = name
    if names:
        return {split: layout.get(split, {}) for split in names} if layout else {}
    layout = {
        split: view for split, view in layout.items() if any(not fields[f].hidden for f in view.values())
    }
    if layout and not any(map(is_training, layout)) and (unmarked := _unmarked(fields, layout)):
        layout[DEFAULT_SPLIT] = unmarked
    shared = set.intersection(*map(set, layout.values())) if layout else set()
    if len(layout) < 2 or not shared or (shared.isdisjoint(needed) and _is_one_table(fields, layout, shared)):
        return {}
    return dict(sorted(layout.items(), key=lambda item: USUAL_SPLITS.index(item[0])))


def without_split(name: str, names: Sequence[str] | None) -> tuple[str, str] | None:
    """Separate a name into the split that it holds and the rest."""
    for split in sorted(names, key=len, reverse=True) if names else USUAL_SPLITS:
        if name.isascii() and split.isascii() and split.lower() not in name.lower():  # Spares the search.
            continue
        # A word of its own, or joined to a lone x or y as in Xtrain and trainY.
        word = rf"(?:(?<![^\W_])|(?<=^[xy])){re.escape(split)}(?:(?![^\W_])|(?=[xy]$))"
        if match := re.search(word, name, re.IGNORECASE):
            before, after = name[: match.start()], name[match.end() :]
            rest = before.rstrip(_SEPARATORS) + after if before else after.lstrip(_SEPARATORS)
            return split, rest or UNNAMED
    return None


def _unmarked(fields: Mapping[str, Field], layout: dict[str, dict[str, str]]) -> dict[str, str]:
    """Find the arrays for training where only the others name their split, as x beside x_test."""
    twins = [
        (split, name, fields[name].shape, fields[found].shape)
        for split, view in layout.items()
        for name, found in view.items()
        if name in fields and not fields[name].hidden and fields[name].shape and fields[found].shape
    ]
    if not twins or any(ours[1:] != theirs[1:] for _, _, ours, theirs in twins):
        return {}
    # With equally many rows, x_valid is more likely to say which values of x are valid.
    if all(ours == theirs and not split.startswith("test") for split, _, ours, theirs in twins):
        return {}
    rows = {ours[0] for _, _, ours, _ in twins}
    marked = {found for view in layout.values() for found in view.values()}
    return {
        name: name
        for name, field in fields.items()
        if name not in marked and field.shape and field.shape[0] in rows and not field.hidden
    }


def _is_one_table(fields: Mapping[str, Field], layout: dict[str, dict[str, str]], shared: set[str]) -> bool:
    """Tell splits from columns such as train_score and test_score, and from lists such as train_idx."""
    in_splits = {name for view in layout.values() for name in view.values() if not fields[name].hidden}
    lengths = {fields[name].shape[:1] for name in in_splits}
    others = [field for name, field in fields.items() if name not in in_splits and not field.hidden]
    if len(lengths) > 1:
        return any(field.shape for field in others) and all(map(_ROW_NUMBERS.fullmatch, shared))
    parsed = any(fields[name].candidate_dtypes for name in in_splits)
    is_unmarked = any(name == found for view in layout.values() for name, found in view.items())
    columns = (parsed or is_unmarked or len(shared) < 2) and all(
        len(fields[name].shape) == 1 for name in in_splits
    )
    return columns or any(field.shape[:1] in lengths for field in others)
