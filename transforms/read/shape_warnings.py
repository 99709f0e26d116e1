"""Warns where the shapes of the chosen arrays suggest a mistake."""

from collections import Counter
from collections.abc import Mapping

from transforms.read.samples import sample_field
from transforms.read.selection import Selection
from transforms.recipe.model import Recipe
from transforms.sources.base import Field

_MOST_LIKELY_CHANNELS = 16


def mask_warnings(selection: Selection, fields: Mapping[str, Field], recipe: Recipe) -> list[str]:
    """Warn where a whole file is one sample, and its label has the shape of none of its partners."""
    label = selection.label
    if not recipe.source.files or recipe.tiles or label not in selection.features:
        return []
    shapes = {
        name: sample_field(source, fields[source.field], recipe).shape
        for name, source in selection.features.items()
        if fields[source.field].variable_shape
    }
    mask = tuple(length for length in shapes.pop(label, ()) if length != 1)
    others = {name: shape for name, shape in shapes.items() if len(shape) >= len(mask)}
    is_declared = recipe.features and recipe.features[label].shape is not None
    fits = any(Counter(mask) <= Counter(shape) for shape in others.values())
    if len(mask) < 2 or not others or fits or is_declared:
        return []
    name, shape = next(iter(others.items()))
    return [
        f"the label '{label}' has the shape {mask}, and '{name}' has {shape}. Correct the file, or if that "
        f"is meant, write `features: {{{label}: {{shape: [{', '.join(['null'] * len(mask))}]}}, ...}}`."
    ]


def colour_warnings(selection: Selection, fields: Mapping[str, Field], recipe: Recipe) -> list[str]:
    """Warn where the label is a partner file that looks like a picture in colour."""
    label, weights = selection.label or "", recipe.weights
    if label not in recipe.source.files or label not in selection.features or weights is None:
        return []
    mask = fields[selection.features[label].field]
    shape = mask.shape[1:] if mask.variable_shape and mask.shape[:1] == (1,) else mask.shape
    is_settled = weights.one_hot is not None or weights.column is not None or weights.multilabel
    if is_settled or mask.dtype != "uint8" or len(shape) != 3 or shape[-1] not in (3, 4):
        return []
    return [
        f"the label '{label}' looks like a picture in colour, and each channel's value counts as a class. "
        f'Make one class of each pixel, as in `features: {{{label}: {{expr: "{label}[..., 0]"}}, ...}}`. '
        "If its values are the classes, set weights.one_hot to true or false."
    ]


def channel_warnings(selection: Selection, fields: Mapping[str, Field], recipe: Recipe) -> list[str]:
    """Warn where tiles seem to be cut across the channels of an image that has them first."""
    tiles = recipe.tiles
    if tiles is None or None in tiles.tiles or len(tiles.sizes) < 2:
        return []
    shapes = {each.field: fields[each.field].shape for each in selection.sources if each.axes}
    return [
        f"'{name}' has the shape {shape}, and tiles are cut from its first {len(tiles.sizes)} axes. If the "
        f"first holds channels, keep it whole with `tiles: [null, {', '.join(map(str, tiles.sizes))}]`."
        for name, shape in shapes.items()
        if len(shape) == len(tiles.sizes) + 1
        and (shape[0] or 0) <= min(tiles.sizes[0] - 1, _MOST_LIKELY_CHANNELS)
        and (shape[-1] or 0) >= tiles.sizes[-1]
    ]


def dimension_warnings(selection: Selection, fields: Mapping[str, Field], recipe: Recipe) -> list[str]:
    """Warn where arrays are cut together along axes that the file names differently."""
    along = {}
    for name, source in (selection.operands | selection.features).items():
        names = fields[source.field].dimensions
        spec = (recipe.features or {}).get(name)
        cut = [names[axis] for axis in source.axes if axis < len(names)]
        if cut and None not in cut and not (spec and spec.shape is not None):
            along[name] = " x ".join(map(str, cut)), fields[source.field].nbytes
    leader = max(along, key=lambda name: (name == selection.label, along[name][1]), default="")
    return [
        f"'{name}' is cut along {axes} and '{leader}' along {along[leader][0]}, which only have equal "
        f"lengths. To repeat '{name}' on each sample, write `features: {{{name}: {{per: file}}, ...}}`; to "
        f"drop it, {'take it out of `features`' if recipe.features else f'`leave_out: [{name}]`'}. "
        "If they do go together, give the feature the `shape` of one sample."
        for name, (axes, _) in along.items()
        if axes != along[leader][0]
    ]


def gap_warnings(selection: Selection) -> list[str]:
    """Warn where an empty cell takes the other cells of a `columns()` with it."""
    return [
        f"'{gap}' has empty cells, and in their rows all of '{name}' is absent. To keep the other cells, "
        f"write `stack(fill({gap}, nan), ...)` in place of columns(). For a row of NaN, write "
        "`fill(columns(...), nan)`."
        for name in selection.derived
        if selection.derivation and (gap := selection.derivation.program.gap_in_columns(name))
    ]
