"""Resolves the names in expressions, and finds their types by running them on no samples at all."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from shardwright.errors import did_you_mean, listed
from shardwright.example.schema import TEXT_DTYPES
from transforms.expressions.call import Call, Mistake
from transforms.expressions.language import (
    CONSTANTS,
    EQUALITIES,
    MOST_DEPTH,
    MOST_ELEMENTS,
    MOST_GROWTH,
    MOST_WORK,
    ORDERINGS,
)
from transforms.expressions.program import Place, Program, Step, ValueType
from transforms.expressions.samples import Samples, product
from transforms.expressions.syntax import Expression, ExpressionError, Node

_MOST_IN_A_CONSTANT = 1 << 16  # Constants travel to every worker.
# The operands of these may be text, from the given one on, if all are. Those of `_AS_IT_IS` may be anything.
_MEETING = {
    **dict.fromkeys((*EQUALITIES, *ORDERINGS, "in", "not in", "index", "fill", "stack", "list", "pad"), 0),
    **dict.fromkeys(("where", "if"), 1),
    "concatenate": 0,
}
_AS_IT_IS = ("len", "mode", "transpose", "subscript")


def bind(
    features: Mapping[str, Expression],
    fields: Mapping[str, ValueType],
    defines: Mapping[str, Expression] = MappingProxyType({}),
    where: Expression | None = None,
    *,
    gaps_in_arrays: bool = False,
) -> Program:
    """Bind a recipe's expressions to a file's fields, given in the file's order, or raise ExpressionError.

    With `gaps_in_arrays`, as for tiles, NaN and empty text in an array stand for missing cells.
    """
    binder = _Binder(fields, defines, gaps_in_arrays)
    condition = None
    if where is not None:
        condition = binder.bind("where", where)
        found = binder.examples[condition]
        if found.dtype != "bool" or found.rank:
            fix = "an array. Use any() or all()" if found.rank else f"{found.dtype}. Compare it, as in x != 0"
            cause = f"it must be true or false for a sample, and is {fix}."
            raise ExpressionError(Place("where", where.text, where.root.column).message(cause))
    results = {name: binder.bind(f"features.{name}", expression) for name, expression in features.items()}
    examples = {name: binder.examples[number] for name, number in results.items()}
    types = {name: ValueType(x.dtype, x.shape, x.missing is not None) for name, x in examples.items()}
    return Program(types, tuple(binder.steps), results, condition, binder.most_elements)


class _Binder:
    def __init__(
        self, fields: Mapping[str, ValueType], defines: Mapping[str, Expression], gaps_in_arrays: bool
    ) -> None:
        self._gaps_in_arrays = gaps_in_arrays
        self.steps: list[Step] = []
        self.examples: list[Samples] = []  # Each step's value: a constant, or no samples of the right type.
        self._fields = fields
        self._defines = defines
        self._numbers: dict[Any, int] = {}  # Of the steps, by what they compute and by their nodes.
        self._open: list[str] = []  # The defines that are being resolved.
        self._names_read: set[str] = set()
        self._elements_read = 0
        self.most_elements = MOST_ELEMENTS
        self._work = 0
        for name, expression in defines.items():
            if name in fields:
                cause = f"the source already has a field '{name}'. Give the define another name."
                raise ExpressionError(Place(f"define.{name}", expression.text, 0).message(cause))

    def bind(self, owner: str, expression: Expression, depth: int = 0) -> int:
        return self._step(expression.root, Place(owner, expression.text, 0), depth)

    def _step(self, node: Node, place: Place, depth: int) -> int:
        if node in self._numbers:
            return self._numbers[node]
        place = replace(place, column=node.column)
        if depth > MOST_DEPTH:
            raise ExpressionError(place.message(f"it is more than {MOST_DEPTH} operations deep."))
        if node.operation == "literal":
            number = self._literal(node.settings[0], place)
        elif node.operation == "name":
            number = self._name(node.settings[0], place, depth)
        elif node.operation == "columns":
            number = self._apply("stack", self._columns(*node.settings, place=place), (), place)
        else:
            operands = [self._step(operand, place, depth + 1) for operand in node.operands]
            number = self._apply(node.operation, operands, node.settings, place)
            if node.operation == "fill" and self._gaps_in_arrays:
                number = self._fill_elements(number, operands[1], place)
        self._numbers[node] = number
        return number

    def _fill_elements(self, array: int, value: int, place: Place) -> int:
        example = self.examples[array]
        if example.rank and example.is_text:
            gaps = self._apply("equal", [array, self._literal("", place)], (), place)
        elif example.rank and example.dtype.startswith("float"):
            gaps = self._apply("isnan", [array], (), place)
        else:
            return array
        return self._apply("where", [gaps, value, array], (), place)

    def _add(self, key: Any, step: Step, example: Samples) -> int:
        if key not in self._numbers:
            self._numbers[key] = len(self.steps)
            self.steps.append(step)
            self.examples.append(example)
        return self._numbers[key]

    def _literal(self, value: Any, place: Place) -> int:
        constant = Samples.literal(value)
        return self._add(repr(value), Step("constant", (), (constant,), place), constant)

    def _name(self, name: str, place: Place, depth: int) -> int:
        if name in self._open:
            cycle = " -> ".join([*self._open[self._open.index(name) :], name])
            raise ExpressionError(place.message(f"'{name}' is defined by itself: {cycle}."))
        if name in self._defines:
            self._open.append(name)
            number = self.bind(f"define.{name}", self._defines[name], depth + 1)
            self._open.pop()
            return number
        if name in self._fields:
            return self._read(name, self._fields[name], place)
        if name in CONSTANTS:
            return self._literal(CONSTANTS[name], place)
        raise self._unknown(name, [*self._fields, *self._defines], place)

    def _unknown(self, name: str, known: list[str], place: Place) -> ExpressionError:
        twins = [other for other in known if other.casefold() == name.casefold()]
        hint = did_you_mean(twins[0] if twins else name, known) or f" There are: {listed(known)}."
        if not all(other.isidentifier() for other in known if other in hint):
            hint += " Write a name that is not a plain word in `backticks`."
        return ExpressionError(place.message(f"there is no '{name}'.{hint}"))

    def _columns(self, *ends: str, place: Place) -> list[int]:
        names = list(self._fields)
        for name in ends:
            if name not in self._fields:
                raise self._unknown(name, names, place)
        first, last = map(names.index, ends)
        if first > last:
            raise ExpressionError(place.message(f"'{ends[0]}' comes after '{ends[1]}' in the file."))
        return [self._read(name, self._fields[name], place) for name in names[first : last + 1]]

    def _read(self, name: str, field: ValueType, place: Place) -> int:
        values = np.empty(0, object if field.dtype in TEXT_DTYPES else field.dtype)
        lengths = tuple(np.empty(0, np.int64) if length is None else length for length in field.shape)
        missing = np.empty(0, bool) if field.optional else None
        example = Samples(values, lengths, 0, missing, is_bytes=field.dtype == "bytes")
        if name not in self._names_read:
            self._names_read.add(name)
            self._elements_read += _least_size(example)
            self.most_elements = max(MOST_ELEMENTS, MOST_GROWTH * self._elements_read)
        return self._add((name, field.dtype), Step("read", (), (name, field), place), example)

    def _apply(self, operation: str, operands: Sequence[int], settings: tuple[Any, ...], place: Place) -> int:
        step = Step(operation, self._in_one_kind(operation, operands), settings, place)
        key = (operation, step.operands, settings)
        if key in self._numbers:
            return self._numbers[key]
        examples = [self.examples[operand] for operand in step.operands]
        is_constant = all(x.is_constant for x in examples)
        try:
            most = _MOST_IN_A_CONSTANT if is_constant else self.most_elements
            call = Call(int(is_constant), most, most)
            example = step.run(call, examples)
            for _, cause in call.failures:
                call.fail(True, cause)
            self._work += _least_size(example) * self.most_elements // most  # Constants weigh more.
            call.fail(self._work > MOST_WORK * self.most_elements, "this is too much work for one sample.")
        except Mistake as error:
            raise ExpressionError(place.message(str(error))) from None
        except OverflowError:
            narrow = next((x.dtype for x in examples if not x.is_literal and x.dtype != "bool"), "int64")
            cause = (
                f"an integer here does not fit {narrow}. Widen the other operand, as in int(x) or float(x)."
            )
            raise ExpressionError(place.message(cause)) from None
        except (TypeError, ValueError):  # NumPy has no such operation for these dtypes.
            cause = f"'{operation}' does not work on {listed(dict.fromkeys(x.dtype for x in examples))}."
            if operation.startswith("bitwise"):
                cause += " Put comparisons in parentheses: (a > 1) & (b < 2)."
            raise ExpressionError(place.message(cause)) from None
        if is_constant:
            lengths = tuple(int(np.max(length)) for length in example.lengths)
            example = replace(example, lengths=lengths, is_constant=True)
            step = Step("constant", (), (example,), place)
        return self._add(key, step, example)

    def _in_one_kind(self, operation: str, operands: Sequence[int]) -> tuple[int, ...]:
        """Read the fields that can be both text and numbers as the kind that they meet."""
        first = _MEETING.get(operation, len(operands))
        kinds = {self.examples[number].is_text for number in operands[first:]}
        settled = {self.examples[number].is_text for number in operands[first:] if not self._other(number)}
        meets_text = True in settled or (kinds == {True} and operation not in ORDERINGS)
        return tuple(
            number
            if position == 0 and operation in _AS_IT_IS
            else self._as_kind(number, meets_text and position >= first)
            for position, number in enumerate(operands)
        )

    def _other(self, number: int) -> str | None:
        step = self.steps[number]
        return step.settings[1].other_dtype if step.operation == "read" else None

    def _as_kind(self, number: int, is_text: bool) -> int:
        other = self._other(number)
        if not other or self.examples[number].is_text == is_text:
            return number
        name, field = self.steps[number].settings
        return self._read(name, replace(field, dtype=other, other_dtype=None), self.steps[number].place)


def _least_size(x: Samples) -> int:
    return int(product(length or 1 for length in x.shape))
