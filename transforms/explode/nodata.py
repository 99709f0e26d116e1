"""Follows the values that a source marks as "no data" into the features that are made from it.

They are stored as they are, and a feature has one `Missing` for all its files. So where a file's own differs,
or an expression would compute with such a value, the values themselves are checked.
"""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from shardwright.example.schema import Feature, Missing
from transforms.core.errors import SchemaMismatch
from transforms.explode.cast import Locate
from transforms.explode.programs import operands_of, operations_of, steps_of
from transforms.expressions import Program
from transforms.expressions.language import CASTS
from transforms.read.samples import Selection
from transforms.recipe.model import Recipe
from transforms.sources.api import Field

# Operations whose results are some of their operands' values.
_SELECTING = {"read", "constant", "stack", "list", "transpose", "subscript", "pad", "mode", "concatenate"}
_SELECTING |= CASTS.keys() - {"bool"}


@dataclass(frozen=True)
class NoData:
    """One file's missing values."""

    own: dict[tuple[str, str], Missing] = field(default_factory=dict)  # By feature, and field that it reads.
    computed: frozenset[str] = frozenset()  # The features whose expressions would turn them into numbers.
    ignored: frozenset[str] = frozenset()  # The features and fields under `ignore_nodata`.
    in_condition: dict[str, Missing] = field(default_factory=dict)  # By field: those that `where` overlooks.

    @classmethod
    def of(cls, selection: Selection, fields: Mapping[str, Field], recipe: Recipe) -> "NoData":
        ignored = frozenset(recipe.ignore_nodata)
        marked = {
            name: _as_stored(missing, fields[name].dtype)
            for name in selection.field_names
            if (missing := fields[name].meaning.missing) and name not in ignored
        }
        own = {
            (name, s.field): marked[s.field] for name, s in selection.features.items() if s.field in marked
        }
        computed, in_condition = set(), {}
        if marked and selection.derivation:
            program = selection.derivation.program
            computed = {name for name in selection.derived if not operations_of(program, name) <= _SELECTING}
            for name in selection.derived:
                for read, _ in operands_of(program, name):
                    if missing := marked.get(source := selection.operands[read].field):
                        own[name, source] = (
                            _unmentioned(missing, program, name) if name in computed else missing
                        )
            sources = (selection.operands[read].field for read, _ in program.reads(()))
            in_condition = {
                each: _unmentioned(marked[each], program, None) for each in sources if each in marked
            }
        own = {key: missing for key, missing in own.items() if key[0] not in ignored and missing != Missing()}
        return cls(own, frozenset(computed), ignored, in_condition)

    @property
    def stored(self) -> Iterable[tuple[str, Missing]]:
        """Yield the features whose records hold missing values as the file does."""
        return ((name, missing) for (name, _), missing in self.own.items() if name not in self.computed)

    def differs(self, feature: Feature, source: str) -> bool:
        """Return True if this file's field and the feature have other missing values."""
        return self.own.get((feature.name, source)) != feature.missing and self.ignored.isdisjoint(
            (feature.name, source)
        )

    def check_condition(self, columns: Mapping[str, Column], rows: np.ndarray, locate: Locate) -> None:
        """Refuse a missing value that `where` would take for a number, in this file's `rows` of a block."""
        for source, missing in self.in_condition.items():
            column = columns[source].pick(rows)
            # Comparisons treat NaN as missing already.
            if (
                _has_numbers(column)
                and (wrong := missing.mask(column.values) & ~np.isnan(column.values)).any()
            ):
                row, value = _first(wrong, column)
                raise _computed_error(locate(int(rows[row])), source, value, missing, "`where`", source)

    def check(self, feature: Feature, source: str, column: Column, locate: Locate) -> None:
        """Refuse a value that is missing for only one of this file's field and the feature."""
        if not _has_numbers(column):
            return
        own = (self.own.get((feature.name, source)) or Missing()).mask(column.values)
        wrong = own != (feature.missing or Missing()).mask(column.values)
        if not wrong.any():
            return
        row, value = _first(wrong, column)
        place, line = locate(row), f"`ignore_nodata: [{feature.name}]`"
        if not own[wrong][0]:
            raise SourceError(
                f"{place}: '{source}' holds {value}, which other files mark as no data, and this one does "
                f"not. Mark it in all files or in none. To count every value as data, write {line}."
            )
        missing = self.own[feature.name, source]
        if feature.name in self.computed:
            raise _computed_error(place, source, value, missing, f"'{feature.name}'", feature.name)
        if not feature.dtype.startswith(("int", "uint", "float")):
            raise SourceError(
                f"{place}: '{source}' holds {value}, which its file marks as no data, and {feature.dtype} "
                f"cannot mark. Leave out the `dtype` of '{feature.name}', or take it for data with {line}."
            )
        if feature.missing and not feature.missing.merged(missing).mask(column.values[wrong][:1]).any():
            raise SourceError(
                f"{place}: '{source}' holds {value}, which is outside this file's valid range and inside "
                f"that of others. Give all files one range, or count every value as data with {line}."
            )
        raise SchemaMismatch(
            f"{place}: '{source}' holds {value}, which its file marks as no data, and the dataset counts as "
            f"data. Convert all files alike with --rebuild, or count every value as data with {line}."
        )


def _has_numbers(column: Column) -> bool:
    return not column.is_text and column.values.dtype.kind in "iuf"


def _first(marked: np.ndarray, column: Column) -> tuple[int, float]:
    """Return the row and the value of a column's first marked element."""
    element = int(marked.argmax())
    return int(column.offsets.searchsorted(element, "right")) - 1, column.values[element].item()


def _computed_error(
    place: str, source: str, value: float, missing: Missing, user: str, key: str
) -> SourceError:
    tests = [*(("==", each) for each in missing.values), ("<", missing.valid_min), (">", missing.valid_max)]
    name = source if source.isidentifier() else f"`{source}`"
    test = " | ".join(f"({name} {sign} {bound})" for sign, bound in tests if bound is not None)
    return SourceError(
        f"{place}: '{source}' holds {value}, which its file marks as no data, and {user} would compute with "
        f"it. Say what it becomes, as with where({test}, nan, {name}) in place of {name}. "
        f"To take it for a number, write `ignore_nodata: [{key}]`."
    )


def merged_nodata(found: Iterable[tuple[str, Missing]]) -> dict[str, Missing]:
    """Return each feature's missing values in all files together."""
    by_name: dict[str, list[Missing]] = {}
    for name, missing in found:
        by_name.setdefault(name, []).append(missing)
    return {name: functools.reduce(Missing.merged, each) for name, each in by_name.items()}


def _as_stored(missing: Missing, dtype: str) -> Missing:
    """Round to the field's own floats, so that the values still match after a cast to wider ones."""
    if not dtype.startswith("float"):
        return missing
    with np.errstate(over="ignore"):
        values = np.array(missing.values, dtype)
        low, high = (
            n if n is None else np.array(n, dtype).item() for n in (missing.valid_min, missing.valid_max)
        )
    finite = (n if n is not None and np.isfinite(n) else None for n in (low, high))
    return Missing(tuple(values[np.isfinite(values)].tolist()), *finite)


def _unmentioned(missing: Missing, program: Program, name: str | None) -> Missing:
    """Leave out the values and bounds that an expression names, since it then deals with them itself."""
    constants = [step.settings[0] for step in steps_of(program, name) if step.operation == "constant"]
    named = [float(n) for each in constants if not each.is_text for n in np.ravel(each.values)]

    def unless_named(value: float | None) -> float | None:
        return None if value is None or np.isclose(named, value, rtol=1e-6, atol=0).any() else value

    values = tuple(value for value in missing.values if unless_named(value) is not None)
    return Missing(values, unless_named(missing.valid_min), unless_named(missing.valid_max))
