"""Looks into bound expressions, and evaluates them on tiles without their padding."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from transforms.explode.cast import Locate
from transforms.expressions import Program, language
from transforms.expressions.call import Mistake
from transforms.expressions.program import Read, Step
from transforms.read.samples import Derivation

# Operations in which no element of a result depends on another position of the tile.
_POSITIONWISE = {*language.OPERATORS.values(), *language.UNARY, *language.BINARY, *language.CASTS}
_POSITIONWISE |= {"read", "constant", "clip", "chain", "if", "where", "fill", "round", "stack", "list"}
_POSITIONWISE -= {"in", "not in"}
_DROP = "Leave such tiles out with `edge: drop`, or store the whole tile and compute this when reading."


def steps_of(program: Program, name: str | None) -> list[Step]:
    """List the steps that compute one result or, for None, the condition of `where`."""
    last = program.condition if name is None else program.results[name]
    if last is None:
        return []
    needed = {last}
    for number in range(last, -1, -1):
        needed.update(program.steps[number].operands if number in needed else ())
    return [program.steps[number] for number in sorted(needed)]


def operations_of(program: Program, name: str) -> set[str]:
    return {step.operation for step in steps_of(program, name)}


def operands_of(program: Program, name: str) -> list[Read]:
    return replace(program, condition=None).reads([name])


def evaluate_unpadded(
    derivation: Derivation,
    columns: Mapping[Read, Column],
    extents: np.ndarray,
    locate: Locate,
    names: Collection[str],
) -> tuple[np.ndarray, dict[str, Column]]:
    """Evaluate as `Program.evaluate` does, but so that no result depends on the padding of a tile.

    Tiles with equal `extents`, their lengths without padding, are cropped and evaluated together.
    """
    program = derivation.program
    kept, results = [], []
    distinct, groups = np.unique(extents, axis=0, return_inverse=True)
    for number, extent in enumerate(distinct.tolist()):
        rows = np.flatnonzero(groups.ravel() == number)
        tiles = _Tiles(derivation, {read: columns[read].pick(rows) for read in columns}, rows, extent, locate)
        if program.condition is not None:
            if not len(passed := tiles.cropped(program, ())[0]):
                continue
            tiles = tiles.subset(passed)
        kept.append(tiles.rows)
        results.append({name: tiles.result(name) for name in program.results if name in names})
    if not kept:
        return np.empty(0, np.intp), {}
    order = np.concatenate(kept).argsort()
    joined = {name: Column.concatenate([each[name] for each in results]).take(order) for name in results[0]}
    return np.concatenate(kept)[order], joined


class _Tiles:
    """Some tiles of a block, which have the same extent."""

    def __init__(
        self,
        derivation: Derivation,
        columns: Mapping[Read, Column],
        rows: np.ndarray,
        extent: list[int],
        locate: Locate,
    ) -> None:
        self._derivation, self._columns, self._extent, self._in_block = derivation, columns, extent, locate
        self.rows = rows
        self._shapes = {}  # Of the operands that have padding, without it.
        for name, operand in derivation.operands.items():
            lengths = dict(zip(operand.tile_axes, extent, strict=False))
            shape = tuple(lengths.get(axis, length) for axis, length in enumerate(operand.type.shape))
            if shape != operand.type.shape:
                self._shapes[name] = shape

    def subset(self, which: np.ndarray) -> "_Tiles":
        columns = {read: column.pick(which) for read, column in self._columns.items()}
        return _Tiles(self._derivation, columns, self.rows[which], self._extent, self._in_block)

    def result(self, name: str) -> Column:
        """Compute one result, in the shape that it has for a whole tile."""
        program = replace(self._derivation.program, condition=None)
        if not self._shapes or operations_of(program, name) <= _POSITIONWISE:
            return self._whole(program, name)
        real, shape = self.cropped(program, [name])[1][name], program.types[name].shape
        if None in shape or real.shape == shape:
            return real
        axes = self._derivation.tile_axes[name]
        if real.shape != tuple(self._extent[axes[a]] if a in axes else n for a, n in enumerate(shape)):
            raise SourceError(f"{self._locate(0)}: '{name}' would hold padding that counts as data. {_DROP}")
        values, inside = _dense(self._whole(program, name)).copy(), (slice(None), *map(slice, real.shape))
        ours, theirs = _dense(real), values[inside]
        is_same = (ours == theirs) | ((ours != ours) & (theirs != theirs))
        # Where the padding changed nothing, it stays as computed, as it does under positionwise operations.
        values[~is_same.reshape(len(real), -1).all(axis=1)] = b"" if real.is_text else 0
        values[inside] = ours
        return Column.of(values, real.present)

    def cropped(self, program: Program, names: Collection[str]) -> tuple[np.ndarray, dict[str, Column]]:
        columns, steps = dict(self._columns), list(program.steps)
        for number, step in enumerate(steps):
            if step.operation == "read" and (shape := self._shapes.get(step.settings[0])):
                name, value = step.settings
                steps[number] = replace(step, settings=(name, replace(value, shape=shape)))
                if (column := columns.get((name, value.dtype))) is not None:
                    inside = _dense(column)[:, *map(slice, shape)]
                    columns[name, value.dtype] = Column.of(inside, column.present)
        try:
            return replace(program, steps=tuple(steps)).evaluate(columns, len(self.rows), self._locate, names)
        except Mistake as error:
            raise SourceError(f"{self._locate(0)}: without its padding, {error} {_DROP}") from None

    def _whole(self, program: Program, name: str) -> Column:
        return program.evaluate(self._columns, len(self.rows), self._locate, [name])[1][name]

    def _locate(self, row: int) -> str:
        return self._in_block(int(self.rows[row]))


def _dense(column: Column) -> np.ndarray:
    values = column.values.to_numpy(zero_copy_only=False) if column.is_text else column.values
    return np.asarray(values).reshape(len(column), *(column.shape or ()))
