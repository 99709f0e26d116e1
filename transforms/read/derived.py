"""Binding a recipe's expressions to the fields of a file, from their types alone."""

import contextlib
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from shardwright.errors import SourceError
from transforms.expressions import Expression, ExpressionError, Program, ValueType, bind, parse
from transforms.expressions.language import CONSTANTS
from transforms.read.path_values import PlaceholderField
from transforms.read.samples import Derivation, FeatureSource, Operand, sample_field
from transforms.read.views import View
from transforms.recipe.model import Recipe
from transforms.sources.api import PARSED_DTYPES, Field

_Named = tuple[tuple[str, Expression], ...]


def derive(
    view: View, recipe: Recipe, names: Collection[str], whole: Collection[str], within: str | None
) -> tuple[Derivation, dict[str, FeatureSource]]:
    """Bind `where` and the named results, and say where each operand is read. `whole` fields are not cut."""
    results = {name: expression for name, expression in recipe.derived.items() if name in names}
    where = parse(recipe.where) if recipe.where else None
    expressions = [*results.values(), *filter(None, [where])]
    asked = recipe.names_read(expressions)
    sources, operands = {}, {}
    for name, found in _in_order(_visible(view, asked), view, recipe, expressions).items():
        array = view.fields[found]
        sources[name] = (
            FeatureSource(found, ()) if found in whole else FeatureSource.of(found, array, recipe, within)
        )
        operands[name] = _operand(sources[name], array, recipe)
    defines = tuple((name, parse(text)) for name, text in recipe.define.items())
    try:
        derivation = _bound(
            tuple(results.items()), tuple(operands.items()), defines, where, bool(recipe.tiles)
        )
    except ExpressionError as error:
        raise SourceError(str(error)) from None  # It may be this one file that lacks a column.
    return derivation, {name: sources[name] for name in derivation.operands}


def can_derive(view: View, recipe: Recipe, name: str) -> bool:
    """Tell whether a view has all the fields that a result is made from."""
    return all(read in CONSTANTS or view.find(read) for read in recipe.names_read([recipe.derived[name]]))


def _visible(view: View, asked: list[str]) -> dict[str, str]:
    """List the view's fields in the file's order, under the names that expressions use."""
    spelt = {
        name: view.readable(found)
        for name in asked
        if (found := view.find(name)) and (name not in CONSTANTS or name in view.fields or name in view.own)
    }
    usual = {found: name for name, found in view.own.items()}
    names: dict[str, list[str]] = {}
    for name, found in spelt.items():
        names.setdefault(found, []).append(name)
    return {
        name: found
        for found, array in view.fields.items()
        if found in names or not (found in view.foreign or array.hidden or array.problem)
        for name in names.get(found, [usual.get(found, found)])
    }


def column_ranges(recipe: Recipe, expressions: Iterable[Expression]) -> list[tuple[str, ...]]:
    """List the first and last name of each `columns()` in the expressions, or in the defines they use."""
    nodes, seen = [expression.root for expression in expressions], set()
    for node in nodes:
        nodes += node.operands
        if node.operation == "name" and (name := node.settings[0]) in recipe.define and name not in seen:
            seen.add(name)
            nodes.append(parse(recipe.define[name]).root)
    return [node.settings for node in nodes if node.operation == "columns"]


def _in_order(
    visible: dict[str, str], view: View, recipe: Recipe, expressions: Iterable[Expression]
) -> dict[str, str]:
    """Put first the columns that `columns()` spans in every file, whatever their order in this one."""
    if not (order := recipe.source.column_order):
        return visible
    spans = [range(order.index(a), order.index(b) + 1) for a, b in column_ranges(recipe, expressions)]
    spanned = [name for at, name in enumerate(order) if any(at in span for span in spans)]
    return {name: visible.get(name) or view.require(name) for name in spanned} | visible


def _operand(source: FeatureSource, array: Field, recipe: Recipe) -> Operand:
    sample = sample_field(source, array, recipe)
    dtype, *others = sample.candidate_dtypes or (sample.dtype,)
    is_number = isinstance(array, PlaceholderField) and array.whole and dtype == "string"
    other = "string" if "string" in others else "int64" if is_number else None
    return Operand(
        ValueType(dtype, sample.shape, sample.optional, other),
        sample.candidate_dtypes,
        sample.variable_shape,
        source.tile_axes(recipe),
    )


@functools.lru_cache(maxsize=256)  # Files that differ only in their number of rows share the work.
def _bound(
    results: _Named,
    fields: tuple[tuple[str, Operand], ...],
    defines: _Named,
    where: Expression | None,
    tiled: bool,
) -> Derivation:
    operands = dict(fields)
    programs: list[tuple[Program, dict[str, ValueType]]] = []
    mistakes = []
    bind_to = functools.partial(bind, dict(results), defines=dict(defines), gaps_in_arrays=tiled)
    for loose in (False, True):
        for types in _readings(operands, loose=loose):
            try:
                programs.append((bind_to(types, where=where), types))
            except ExpressionError as error:
                mistakes.append(error)
        if programs:
            break
    else:
        raise mistakes[0]
    program, types = programs[0]
    described = {}
    for name, result in program.types.items():
        # A column that is whole in this file may hold fractions in another, so the result may be either.
        dtypes = tuple(dict.fromkeys(each.types[name].dtype for each, _ in programs))
        described[name] = Field(
            result.dtype,
            result.shape,
            0,
            PARSED_DTYPES if {"int64", "string"} <= set(dtypes) else dtypes if dtypes[1:] else (),
            result.optional,
            bool(result.shape) and any(operands[read].variable_shape for read, _ in program.reads([name])),
        )
    used = {name: operands[name] for name, _ in program.reads()}
    tile_axes = {}
    if tiled:
        longer = {name: _lengthened(types[name], operand.tile_axes) for name, operand in operands.items()}
        tile_axes = {name: _tile_axes(name, program, used, longer, bind_to) for name in described}
    return Derivation(used, described, tile_axes, program)


def _readings(operands: Mapping[str, Operand], *, loose: bool) -> Iterator[dict[str, ValueType]]:
    """Yield each distinct way to type the columns of text. `loose` forgets a file's own lengths."""
    seen = []
    for wanted in ("int64", "float64", "string", "bool"):
        types = {name: _read_as(operand, wanted, loose=loose) for name, operand in operands.items()}
        if types not in seen:
            seen.append(types)
            yield types


def _read_as(operand: Operand, wanted: str, *, loose: bool) -> ValueType:
    value = operand.type
    if operand.candidate_dtypes == PARSED_DTYPES:  # It has no values here, so it may be anything.
        value = replace(value, dtype=wanted, other_dtype="float64" if wanted == "string" else "string")
    elif wanted == "float64" and wanted in operand.candidate_dtypes:
        value = replace(value, dtype=wanted)
    if loose and operand.variable_shape and value.shape and not operand.tile_axes:
        value = replace(value, shape=(None, *value.shape[1:]))
    return value


def _lengthened(value: ValueType, tile_axes: tuple[int, ...]) -> ValueType:
    """Lengthen the tiles' first axis by 1, their second by 2 and so on, to see where each ends up."""
    growth = {axis: number + 1 for number, axis in enumerate(tile_axes)}
    return replace(value, shape=tuple(n and n + growth.get(axis, 0) for axis, n in enumerate(value.shape)))


def _tile_axes(
    name: str,
    program: Program,
    operands: Mapping[str, Operand],
    longer: Mapping[str, ValueType],
    bind_to: "functools.partial[Program]",
) -> dict[int, int]:
    """Find the axes of the tiles that a result keeps, since its padding lies along them."""
    shape = program.types[name].shape
    tiled = [operands[read] for read, _ in program.reads([name]) if operands[read].tile_axes]
    if not tiled or None in shape:
        return {}
    tile = [tiled[0].type.shape[axis] for axis in tiled[0].tile_axes]
    with contextlib.suppress(ExpressionError):
        grown = bind({name: bind_to.args[0][name]}, longer, **bind_to.keywords).types[name].shape
        return {
            axis: number
            for axis, lengths in enumerate(zip(shape, grown, strict=True))
            for number, size in enumerate(tile)
            if size and lengths == (size, size + number + 1)
        }
    # It works on tiles of this one size only, such as with a weight for each position.
    alike = next((operand.tile_axes for operand in tiled if operand.type.shape == shape), ())
    return {axis: number for number, axis in enumerate(alike)}
