"""Evaluates bound expressions for a block of samples at a time."""

import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import Shape
from transforms.expressions import elementwise, language, reductions, sequences, shapes
from transforms.expressions.call import BlockTooLarge, Call, Cause
from transforms.expressions.language import MOST_ELEMENTS, MOST_GROWTH
from transforms.expressions.samples import PerSample, Samples, are_equal, blank, is_fixed, per_sample, spread
from transforms.expressions.syntax import point_at

Read = tuple[str, str]  # A field's name, and the dtype to read it as.

_OPERATIONS: dict[str, Callable[..., Samples]] = {
    **{
        name: partial(elementwise.apply, name)
        for name in (*language.OPERATORS.values(), *language.UNARY, *language.BINARY, "clip")
    },
    **{name: partial(elementwise.cast, dtype) for name, dtype in language.CASTS.items()},
    **{name: partial(reductions.reduce, name) for name in language.REDUCTIONS},
    "and": partial(elementwise.short_circuit, True),
    "or": partial(elementwise.short_circuit, False),
    "not": elementwise.negate,
    "chain": elementwise.chain,
    "if": elementwise.choose,
    "where": elementwise.where,
    "fill": elementwise.fill,
    "round": elementwise.round_to,
    "in": partial(reductions.contains, True),
    "not in": partial(reductions.contains, False),
    "index": reductions.index,
    "len": shapes.length_of,
    "stack": shapes.stack,
    "list": shapes.as_list,
    "transpose": shapes.transpose,
    "arange": sequences.arange,
    "argsort": sequences.argsort,
    "cumsum": sequences.cumsum,
}


@dataclass(frozen=True)
class ValueType:
    """Describes one sample of a field or of a result. `dtype` and `shape` are as in a Feature."""

    dtype: str
    shape: Shape = ()
    optional: bool = False
    # For a placeholder or a CSV column: the dtype of the other kind, number or text, that it can be read as.
    # It is read so where it meets that kind, as in `run > 10` or `zip == '007'`.
    other_dtype: str | None = None


@dataclass(frozen=True)
class Place:
    """Says where in a recipe an operation is written."""

    owner: str  # Such as "where" or "features.x".
    text: str
    column: int

    def message(self, cause: str) -> str:
        return point_at(self.text, self.column, f"{self.owner}: {cause}")


@dataclass(frozen=True)
class Step:
    """Computes one value from those of earlier steps, or is a "read" or a "constant"."""

    operation: str
    operands: tuple[int, ...]
    settings: tuple[Any, ...]
    place: Place

    def run(self, call: Call, operands: Sequence[Samples]) -> Samples:
        """Apply the operation. The result is missing wherever an operand is, and has no failures yet."""
        with np.errstate(all="ignore"):
            if self.operation == "subscript":
                result = shapes.subscript(call, *operands, kinds=self.settings)
            elif self.operation == "pad":
                result = shapes.pad(call, *operands, lengths=self.settings[0])
            elif self.operation == "concatenate":
                result = sequences.concatenate(call, *operands, axis=next(iter(self.settings), (0,)))
            else:
                result = _OPERATIONS[self.operation](call, *operands, *self.settings)
        masks = [
            x.missing for x in ([result] if self.operation == "fill" else operands) if x.missing is not None
        ]
        missing = functools.reduce(np.logical_or, masks) if masks else None
        is_bytes = result.is_text and any(x.is_bytes for x in operands)
        return Samples(result.values, result.lengths, call.count, missing, is_bytes=is_bytes)


@dataclass(frozen=True)
class Program:
    """Holds expressions that are bound to the fields of a file. It can be pickled, and shared by threads.

    Wherever a method takes `names`, they choose among the results, and None means all. `where` always counts.
    """

    types: Mapping[str, ValueType]  # Of each result.
    steps: tuple[Step, ...]  # Equal parts of the expressions are one step.
    results: Mapping[str, int]
    condition: int | None
    most_elements: int  # In one sample of any value, unless its ragged fields allow more.

    def reads(self, names: Collection[str] | None = None) -> list[Read]:
        """List the fields that are needed. One may be needed both as text and as a number."""
        steps = [
            self.steps[number] for number in self._needed([self.condition, *self._chosen(names).values()])
        ]
        return [(step.settings[0], step.settings[1].dtype) for step in steps if step.operation == "read"]

    def gap_in_columns(self, name: str) -> str | None:
        """Name a field whose missing cells make a `columns()` missing, and with it this result."""
        for number in self._needed([self.results[name]]) if self.types[name].optional else ():
            step = self.steps[number]
            if step.operation == "stack" and step.place.text.startswith("columns", step.place.column):
                reads = (self.steps[n].settings for n in step.operands if self.steps[n].operation == "read")
                if gaps := [field for field, value in reads if value.optional]:
                    return str(gaps[0])
        return None

    def evaluate(
        self,
        columns: Mapping[Read, Column],
        count: int,
        locate: Callable[[int], str],
        names: Collection[str] | None = None,
    ) -> tuple[np.ndarray, dict[str, Column]]:
        """Return the rows that `where` keeps, in ascending order, and each result for those rows only.

        A row whose condition is missing is dropped, and no result can fail in a row that is dropped.
        """
        try:
            return self._evaluate(columns, count, locate, self._chosen(names))
        except BlockTooLarge:
            half = count // 2
        first = {read: columns[read].slice(0, half) for read in self.reads(names)}
        second = {read: columns[read].slice(half, count) for read in self.reads(names)}
        rows, results = self.evaluate(first, half, locate, names)
        more_rows, more = self.evaluate(second, count - half, lambda row: locate(half + row), names)
        joined = {name: Column.concatenate([results[name], more[name]]) for name in results}
        return np.concatenate([rows, more_rows + half]), joined

    def _evaluate(
        self,
        columns: Mapping[Read, Column],
        count: int,
        locate: Callable[[int], str],
        results: dict[str, int],
    ) -> tuple[np.ndarray, dict[str, Column]]:
        block = _Block(self.steps, count, locate, self.most_elements)
        first = self._needed([self.condition])
        later = sorted(set(self._needed(results.values())) - set(first))
        block.read([*first, *later], columns)
        if self.condition is not None:
            shared = {operand for number in later for operand in self.steps[number].operands}
            block.run(first, {self.condition, *shared, *results.values()})
            block.keep(self.condition, {*shared, *results.values()})
        block.run(later, set(results.values()))
        return block.rows, {name: _as_column(block.result(number)) for name, number in results.items()}

    def _chosen(self, names: Collection[str] | None) -> dict[str, int]:
        return {name: number for name, number in self.results.items() if names is None or name in names}

    def _needed(self, results: Iterable[int | None]) -> list[int]:
        needed = {number for number in results if number is not None}
        for number in reversed(range(max(needed, default=-1) + 1)):
            if number in needed:
                needed.update(self.steps[number].operands)
        return sorted(needed)


class _Block:
    """Holds the values of the steps for one block, each for as long as a later step needs it."""

    def __init__(
        self, steps: Sequence[Step], count: int, locate: Callable[[int], str], most_in_sample: int
    ) -> None:
        self.rows = np.arange(count)  # Those that are still kept.
        self._steps = steps
        self._locate = locate
        self._values: dict[int, Samples] = {}
        self._failures: list[tuple[Place, Cause, np.ndarray]] = []
        self._most_in_sample: PerSample = most_in_sample
        self._most_in_block = MOST_ELEMENTS

    def read(self, numbers: Iterable[int], columns: Mapping[Read, Column]) -> None:
        elements, sizes = 0, []
        for number in numbers:
            step = self._steps[number]
            if step.operation == "constant":
                self._values[number] = step.settings[0]
            elif step.operation == "read":
                name, field = step.settings
                value = self._values[number] = _as_samples(columns[name, field.dtype], field)
                sizes.append(value.size)
                elements += len(value.values)
        self._most_in_block = max(MOST_ELEMENTS, MOST_GROWTH * elements)
        if MOST_GROWTH * elements > self._most_in_sample:
            self._most_in_sample = per_sample(np.maximum(self._most_in_sample, MOST_GROWTH * sum(sizes)))

    def run(self, numbers: Sequence[int], wanted: set[int]) -> None:
        last_use = {operand: number for number in numbers for operand in self._steps[number].operands}
        for number in numbers:
            step = self._steps[number]
            if step.operands:
                self._values[number] = self._compute(step)
            for operand in set(step.operands) - wanted:
                if last_use[operand] == number:
                    del self._values[operand]

    def keep(self, condition: int, wanted: set[int]) -> None:
        result = self.result(condition)
        kept = result.values if result.missing is None else result.values & ~result.missing
        if not kept.all():
            self.rows = np.flatnonzero(kept)
            if not is_fixed(self._most_in_sample):
                self._most_in_sample = self._most_in_sample[kept]
            self._values = {
                number: value if value.is_constant else value.subset(kept)
                for number, value in self._values.items()
                if number in wanted
            }

    def result(self, number: int) -> Samples:
        """Return a step's value, or raise the failure of its first sample that has one."""
        value = self._values[number].repeated(len(self.rows))
        if value.failures is not None and value.failures.any():
            first = int(np.flatnonzero(value.failures)[0])
            place, cause, rows = self._failures[value.failures[first] - 1]
            row = int(self.rows[first])
            text = cause if isinstance(cause, str) else cause(int(np.searchsorted(rows, row)))
            raise SourceError(f"{self._locate(row)}: {place.message(text)}")
        return value

    def _compute(self, step: Step) -> Samples:
        operands = [self._values[operand] for operand in step.operands]
        call = Call(len(self.rows), self._most_in_sample, self._most_in_block)
        result = step.run(call, operands)
        found = [
            x.failures * call.used.get(i, True) for i, x in enumerate(operands) if x.failures is not None
        ]
        for wrong, cause in call.failures:
            self._failures.append((step.place, cause, self.rows))
            found.append((wrong if result.missing is None else wrong & ~result.missing) * len(self._failures))
        if not found:
            return result
        return replace(result, failures=functools.reduce(lambda a, b: np.where(a, a, b), found))


def _as_samples(column: Column, field: ValueType) -> Samples:
    values = column.values.to_numpy(zero_copy_only=False) if column.is_text else column.values
    missing = None if column.present is None else ~column.present
    found = tuple(np.ascontiguousarray(lengths) for lengths in column.shapes.T)
    lengths = tuple(own if fixed is None else fixed for own, fixed in zip(found, field.shape, strict=True))
    samples = Samples(values, found, len(column), missing, is_bytes=field.dtype == "bytes")
    if are_equal(found, lengths):
        return replace(samples, lengths=lengths)
    if not are_equal(*[[length * column.presence for length in each] for each in (found, lengths)]):
        raise ValueError(f"a column does not have the shape {field.shape} that its field was bound with")
    return samples.strided(lengths, samples.strides)  # The placeholder of a missing sample may be empty.


def _as_column(samples: Samples) -> Column:
    values, present = np.ascontiguousarray(samples.values), None
    if samples.missing is not None and samples.missing.any():
        # What was computed from placeholders, such as a NaN, must not fail a later cast.
        present = ~samples.missing
        values = np.where(spread(present, samples.size), values, blank(1, values.dtype))
    elements = pa.array(values, pa.large_binary()) if samples.is_text else values
    if None not in samples.shape:
        return Column.uniform(elements, samples.count, samples.lengths, present)
    lengths = [np.broadcast_to(length, samples.count) for length in samples.lengths]
    return Column(elements, np.stack(lengths, axis=1), present)
