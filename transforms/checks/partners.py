"""Finds where the files of one source (`source.files`) do not go together: in ids, size or meaning."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from shardwright.errors import printable
from shardwright.example.columns import pc
from shardwright.example.schema import TEXT_DTYPES, Shape
from shardwright.format.meaning import Meaning, conflict
from transforms.checks.doubt import Doubt, ignoring_meaning
from transforms.checks.names import ID_NAME, MASK_NAMES, MASK_NOUNS
from transforms.recipe.model import Recipe, loosely
from transforms.sources.api import ArraySource, Field

_ROWS_AT_ONCE = 1 << 18
_CHANNELS = 4
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+")
_MAY_BE_MASKS = {*MASK_NAMES, "annotations", "label", "labels", "lbl", "msk", "groundtruth", "roi"}
_MAY_BE_SHARPER = {"gt", "ground", "truth", "groundtruth"}  # As in super-resolution.


class Partner(NamedTuple):
    key: str  # In `source.files`.
    path: str
    source: ArraySource
    names: Mapping[str, str]  # For each of its fields, the name that the recipe knows it by.


class _Array(NamedTuple):
    partner: Partner
    own: str

    @property
    def name(self) -> str:
        return self.partner.names[self.own]

    @property
    def field(self) -> Field:
        return self.partner.source.fields[self.own]

    def __str__(self) -> str:
        return printable(f"'{self.name}' of {self.partner.path}")


def doubt_about_partners(recipe: Recipe, partners: Sequence[Partner], *, by_rows: bool) -> Doubt | None:
    """Return the first disagreement among open partner files. `by_rows`: their rows are joined."""
    ignored = set(recipe.ignore_meaning)
    ignored |= {
        spec.source for name, spec in (recipe.features or {}).items() if name in ignored and spec.source
    }
    every = [
        [_Array(each, own) for own, name in each.names.items() if name not in ignored] for each in partners
    ]
    used = [[array for array in arrays if _is_used(array, recipe)] for arrays in every]
    findings = itertools.chain(
        *(_other_ids(*pair, by_rows=by_rows) for pair in itertools.combinations(every, 2)),
        _misfits(list(itertools.chain(*used)), recipe, by_rows=by_rows and not recipe.tiles),
        *(_conflicts(*pair) for pair in itertools.combinations(used, 2)),
    )
    for array, finding in findings:
        return Doubt(finding, [ignoring_meaning("If they go together as they are", recipe, array.name)])
    return None


def _is_used(array: _Array, recipe: Recipe) -> bool:
    names = {loosely(array.name), loosely(array.own)}
    if array.field.problem or not names.isdisjoint(loosely(str(name)) for name in recipe.leave_out):
        return False
    is_named = not names.isdisjoint(map(loosely, recipe.field_names))
    return is_named or not (recipe.features or array.field.hidden)


def _other_ids(ours: list[_Array], theirs: list[_Array], *, by_rows: bool) -> Iterator[tuple[_Array, str]]:
    """Compare the columns that two tables share, and their columns of ids, since rows join by position."""
    here, there = ([array for array in arrays if _may_be_ids(array)] for arrays in (ours, theirs))
    by_name = {loosely(array.own): array for array in there}
    pairs = [(array, by_name[loosely(array.own)]) for array in here if loosely(array.own) in by_name]
    named = [[array for array in arrays if ID_NAME.search(array.own)] for arrays in (here, there)]
    if len(named[0]) == len(named[1]) == 1 and not any(first is named[0][0] for first, _ in pairs):
        pairs.append((named[0][0], named[1][0]))
    for first, second in pairs:
        if first.field.shape != second.field.shape or not (found := _first_difference(first, second)):
            continue
        are_ids = by_rows and ID_NAME.search(first.own) and loosely(first.own) == loosely(second.own)
        if are_ids or _hold_the_same_things(first, second, by_rows=by_rows):
            row, a, b = found
            yield (
                second,
                f"{second.partner.source.locate(row)}: {second} is {b!r}, and {first} is {a!r}. Rows are "
                "joined by position, so give both files the same ids in the same order, or merge them.",
            )


def _may_be_ids(array: _Array) -> bool:
    field = array.field
    if field.problem or len(field.shape) != 1 or len(array.partner.names) < 2:
        return False
    dtype = _dtype(field)
    return dtype in TEXT_DTYPES or "int" in dtype or ("float" in dtype and bool(ID_NAME.search(array.own)))


def _dtype(field: Field) -> str:
    return (*field.candidate_dtypes, field.dtype)[0]


def _cells(array: _Array, other: _Array, rows: slice) -> pa.Array:
    """Read cells as text, so that the 7 of one file equals the 007 or 7.0 of another."""
    column = array.partner.source.read({array.own: _dtype(array.field)}, (rows,))[array.own]
    if not column.is_text:
        return pa.array(column.values).cast(pa.large_string()).cast(pa.large_binary())
    cells = column.values.cast(pa.large_binary())
    return (
        cells if _dtype(other.field) in TEXT_DTYPES else pc.replace_substring_regex(cells, r"^0+(\d)", r"\1")
    )


def _first_difference(first: _Array, second: _Array) -> tuple[int, str, str] | None:
    count = first.field.shape[0] or 0
    for start in range(0, count, _ROWS_AT_ONCE):
        rows = slice(start, min(count, start + _ROWS_AT_ONCE))
        ours, theirs = _cells(first, second, rows), _cells(second, first, rows)
        if not ours.equals(theirs):
            pairs = enumerate(itertools.zip_longest(ours.to_pylist(), theirs.to_pylist(), fillvalue=b""))
            row, (a, b) = next(((n, pair) for n, pair in pairs if pair[0] != pair[1]), (0, (b"", b"")))
            return start + row, a.decode(errors="replace"), b.decode(errors="replace")
    return None


def _hold_the_same_things(first: _Array, second: _Array, *, by_rows: bool) -> bool:
    """Tell ids from measurements by their values: each comes once, and most are in both columns."""
    count = first.field.shape[0] or 0
    start = _cells(first, second, slice(0, min(count, _ROWS_AT_ONCE)))
    if len(start.unique()) < len(start):  # Spares reading all of a long column.
        return False
    ours, theirs = _cells(first, second, slice(0, count)), _cells(second, first, slice(0, count))
    shared = len(ours.filter(pc.is_in(ours, theirs)).unique())
    return shared == count or (by_rows and 2 * shared > count)


def _misfits(arrays: list[_Array], recipe: Recipe, *, by_rows: bool) -> Iterator[tuple[_Array, str]]:
    """Compare each mask with the images that it may lie on. An input and its target may differ in size."""
    masks = [array for array in arrays if _is_mask(array, recipe)]
    for mask in masks:
        extent = _extent(mask, by_rows=by_rows)
        images = [a for a in arrays if a.partner is not mask.partner and not any(a is each for each in masks)]
        images = [image for image in images if len(_extent(image, by_rows=by_rows)) >= 2]
        if len(extent) < 2 or not images:
            continue
        # The label of a row may be a sequence of classes, which need not fit.
        is_sure = not by_rows or _is_named_mask(mask, recipe)
        if not is_sure and not _is_scaled_or_turned(extent, _extent(images[0], by_rows=True)):
            continue
        is_larger = math.prod(filter(None, extent)) > math.prod(
            filter(None, _extent(images[0], by_rows=by_rows))
        )
        if is_larger and _words(mask.partner.key) <= _MAY_BE_SHARPER and not recipe.is_label(mask.name):
            continue
        fitting = [image for image in images if _fits(mask, image, by_rows=by_rows)]
        if _orientation(mask) not in map(_orientation, fitting or images):
            image = (fitting or images)[0]
            yield (
                mask,
                f"{image} has the EXIF orientation {_orientation(image)}, and its mask {mask} has "
                f"{_orientation(mask)}. Some programs apply it and others do not, so save both upright.",
            )
        elif not fitting and not recipe.tiles:  # Arrays that are cut together are compared then.
            sizes = [" x ".join(map(str, _extent(each, by_rows=by_rows))) for each in (mask, images[0])]
            yield mask, f"the mask {mask} is {sizes[0]}, and {images[0]} is {sizes[1]}. Correct the file."


def _is_mask(array: _Array, recipe: Recipe) -> bool:
    if any(spec.shape is not None for spec in recipe.features_from(array.name).values()):
        return False
    weights = recipe.weights
    label = recipe.derived.get(weights.label) if weights else None
    is_label = recipe.is_label(array.name) or bool(label and array.name in recipe.names_read([label]))
    is_table = not array.partner.source.one_sample and bool("float" in array.field.dtype or label)
    return _is_named_mask(array, recipe) or (is_label and not is_table and not (weights and weights.column))


def _is_named_mask(array: _Array, recipe: Recipe) -> bool:
    names = (array.partner.key, *recipe.features_from(array.name))
    if any(_words(name) & {*MASK_NOUNS} for name in names):
        return True
    # The other words also name a target, which may have any size, and lists of boxes.
    is_picture = bool(array.partner.source.one_sample) and "float" not in array.field.dtype
    return is_picture and set(names).isdisjoint(recipe.targets) and any(map(may_name_a_mask, names))


def may_name_a_mask(name: str) -> bool:
    return not _words(name).isdisjoint(_MAY_BE_MASKS)


def _words(name: str) -> set[str]:
    return set(map(str.lower, _WORD.findall(name)))


def _is_scaled_or_turned(extent: Sequence[int | None], whole: Sequence[int | None]) -> bool:
    height, width, rows, columns = (length or 0 for length in (*extent[:2], *whole[:2]))
    return height * columns == width * rows or (height, width) == (columns, rows)


def _extent(array: _Array, *, by_rows: bool) -> tuple[int | None, ...]:
    """Return an image's height and width as stored, or else the shape of one sample."""
    shape = array.field.shape[by_rows:]
    size = getattr(array.partner.source, "image_size", None)
    is_picture = (size and array.field.meaning.colours) or not array.field.shape
    return tuple(size) if size and is_picture and len(shape) <= 3 else tuple(n for n in shape if n != 1)


def _fits(mask: _Array, image: _Array, *, by_rows: bool) -> bool:
    axes = mask.field.meaning.axes
    may_have_classes = not axes or any(axis.is_channels or axis.name in (None, "time") for axis in axes)
    return lies_on(_extent(mask, by_rows=by_rows), _extent(image, by_rows=by_rows), may_have_classes)


def lies_on(mask: Shape, image: Shape, may_have_classes: bool = True) -> bool:
    """Tell whether a mask's shape is an image's, apart from channels and an axis of classes."""
    choices = [mask]
    if len(mask) > 2 and may_have_classes:
        spatial = (mask[:-1], mask[1:])
        choices += [
            each for each in spatial if all((n or 0) <= _CHANNELS for n in Counter(image) - Counter(each))
        ]
    return any(image[at : at + len(each)] == each for each in choices for at in range(len(image)))


def _orientation(array: _Array) -> int:
    return getattr(array.partner.source, "orientation", None) or 1


def _conflicts(ours: list[_Array], theirs: list[_Array]) -> Iterator[tuple[_Array, str]]:
    here, there = (
        {
            (a.field.meaning, a.field.shape): a
            for a in arrays
            if a.field.meaning.axes or a.field.meaning.placement
        }
        for arrays in (ours, theirs)
    )
    for first, second in itertools.product(here.values(), there.values()):
        meanings = _comparable(second.field, first.field), _comparable(first.field, second.field)
        if clause := conflict(*meanings, str(first), partners=True):
            yield second, f"{second} {clause}. Correct the file."


def _comparable(field: Field, other: Field) -> Meaning:
    """Leave out of a meaning what must differ between two resolutions, as of an input and its target."""
    meaning = field.meaning
    lengths = {axis.name: length for axis, length in zip(other.meaning.axes, other.shape, strict=False)}
    axes = tuple(
        axis if lengths.get(axis.name) == length else replace(axis, labels=None)
        for axis, length in zip(meaning.axes, field.shape, strict=False)
    )
    ours, theirs = Counter(_in_space(field)), Counter(_in_space(other))
    return replace(
        meaning, axes=axes, placement=meaning.placement if ours <= theirs or theirs <= ours else None
    )


def _in_space(field: Field) -> Iterator[int | None]:
    axes = itertools.zip_longest(field.shape, field.meaning.axes)
    return (length for length, axis in axes if length and not (axis and axis.is_channels))
