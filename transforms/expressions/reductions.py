"""Reduces each sample along some or all of its axes, and looks values up in lists."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.errors import listed
from shardwright.example.columns import pc
from transforms.expressions.call import Call, Mistake
from transforms.expressions.elementwise import alike, apply, has_wrapped, overflow, require_numbers
from transforms.expressions.samples import PerSample, Samples, blank, is_fixed, product, spread, starts_of
from transforms.expressions.sequences import over_runs
from transforms.expressions.shapes import axes_of

_UFUNCS = {"any": np.logical_or, "all": np.logical_and, "min": np.minimum, "max": np.maximum}


def reduce(name: str, call: Call, x: Samples, axis: Sequence[int] | None = None) -> Samples:
    reduced = list(range(x.rank)) if axis is None else sorted(axes_of(x, axis))
    others = [number for number in range(x.rank) if number not in reduced]
    x = x.transposed([*others, *reduced])
    lengths, size = x.lengths[: len(others)], product(x.lengths[len(others) :])
    if name in ("min", "max", "mode", "argmin", "argmax"):
        call.fail(size == 0, f"an empty array has no {name}. Rule such samples out with len().")
    # Each element of the result comes from one run of consecutive values.
    parts = product(lengths)
    runs, count = spread(size, parts), int(starts_of(parts, call.count)[-1])
    if name == "mode":
        return Samples(_modes(x.values, runs, count), lengths, call.count)
    require_numbers(x)
    kind = x.values.dtype.kind
    if name in ("std", "argmin", "argmax"):
        call.fail(name != "std" and len(axis or ()) > 1, f"{name}() works along one axis, or over all.")
        values = over_runs(lambda rows: getattr(rows, name)(axis=1), x.values, runs, count)
    elif name == "mean":
        dtype = x.values.dtype if kind in "fc" else np.dtype(np.float64)
        call.fail(kind in "mM", "mean() takes no dates or durations. Count them with int().")
        sums = _reduce_runs(np.add, x.values, runs, count, np.promote_types(dtype, np.float32))
        values = (sums / np.atleast_1d(runs)).astype(dtype)
    elif name == "sum":
        dtype = x.values[:0].sum().dtype
        values = _reduce_runs(np.add, x.values, runs, count, dtype)
        if kind in "iu" and x.values.itemsize == 8:
            estimate = _reduce_runs(np.add, x.values, runs, count, np.dtype(np.float64))
            call.fail_elements(has_wrapped(values, estimate), parts, overflow(dtype))
    else:
        values = x.values.astype(bool, copy=False) if name in ("any", "all") else x.values
        values = _reduce_runs(_UFUNCS[name], values, runs, count, values.dtype)
    return Samples(values, lengths, call.count)


def _reduce_runs(ufunc: Any, values: np.ndarray, runs: PerSample, count: int, dtype: np.dtype) -> np.ndarray:
    wanted = None if dtype.kind in "mM" else dtype
    if is_fixed(runs) and runs:
        return np.asarray(ufunc.reduce(values.reshape(count, runs), axis=1, dtype=wanted))
    result = np.full(count, ufunc.identity or 0, dtype)
    starts = starts_of(runs, count)
    filled = np.flatnonzero(np.diff(starts))
    result[filled] = ufunc.reduceat(values, starts[filled], dtype=wanted)
    return result


def _modes(values: np.ndarray, runs: PerSample, count: int) -> np.ndarray:
    """Return the most common value of each run, and the smallest of them if there are several."""
    result = blank(count, values.dtype)
    if not len(values):
        return result
    distinct, codes = _distinct(values)
    pairs, votes = np.unique(np.repeat(np.arange(count), runs) * len(distinct) + codes, return_counts=True)
    owners, codes = np.divmod(pairs, len(distinct))
    order = np.lexsort((-votes, owners))
    winners = order[np.flatnonzero(np.diff(owners, prepend=-1))]
    result[owners[winners]] = distinct[codes[winners]]
    return result


def _distinct(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted distinct values, and each value's place among them."""
    if values.dtype.kind != "O":
        return np.unique(values, return_inverse=True)
    encoded = pa.array(values, pa.large_binary()).dictionary_encode()  # Far faster than sorting objects.
    distinct, places = np.unique(encoded.dictionary.to_numpy(zero_copy_only=False), return_inverse=True)
    return distinct, places[encoded.indices.to_numpy()]


def contains(is_wanted: bool, call: Call, x: Samples, within: Samples) -> Samples:
    """Give `x in within`, or `not in`: each element in a list, a value in an array, or text in text."""
    x, within = alike([x, within])
    if within.is_constant and within.rank:
        found = Samples(_places(x.values, within.values) >= 0, x.lengths, call.count)
    elif within.rank and not x.rank:
        found = reduce("any", call, apply("equal", call, x, within))
    elif within.is_text and x.is_literal:
        texts = pa.array(within.values, pa.large_binary())
        found = Samples(pc.match_substring(texts, x.values[0]).to_numpy(zero_copy_only=False), (), call.count)
    else:
        raise Mistake(
            "`in` looks in a list of constants, for one value in an array, or for quoted text in text."
        )
    return found if is_wanted else Samples(~found.values, found.lengths, call.count)


def index(call: Call, x: Samples, values: Samples) -> Samples:
    call.fail(not values.is_constant or values.rank != 1, "index() takes a list of constants.")
    x, values = alike([x, values])
    places = _places(x.values, values.values)

    def describe(place: int) -> str:
        value, *known = [
            repr(item.decode(errors="replace")[:60]) if x.is_text else str(item)
            for item in (x.values[place], *values.values)
        ]
        return f"{value} is none of {listed(known)}. Add it to the list, or leave it out."

    call.fail_elements(places < 0, x.size, describe)
    return Samples(places, x.lengths, call.count)


def _places(values: np.ndarray, table: np.ndarray) -> np.ndarray:
    """Return where each value first stands in a table, or -1."""
    if (values.dtype.kind in "mM" or table.dtype.kind in "mM") and values.dtype.kind != table.dtype.kind:
        raise Mistake(f"{values.dtype} cannot be found among {table.dtype}.")
    numbers = np.arange(len(table))
    if values.dtype.kind in "iu" and table.dtype.kind in "iu":  # int64 and uint64 would meet as floats.
        numbers = np.flatnonzero(
            (table >= np.iinfo(values.dtype).min) & (table <= np.iinfo(values.dtype).max)
        )
        table = table[numbers].astype(values.dtype)
    elif values.dtype.kind == "f" and table.dtype.kind in "iuf":  # As `x == 0.1` compares in x's dtype.
        table = table.astype(values.dtype)
    if not len(table):
        return np.full(len(values), -1)
    if values.dtype.kind == "O":
        found = pc.index_in(pa.array(values, pa.large_binary()), pa.array(table, pa.large_binary()))
        return np.asarray(found.fill_null(-1), np.int64)
    distinct, firsts = np.unique(table, return_index=True)
    nearest = np.searchsorted(distinct, values)
    return np.where(
        distinct.take(nearest, mode="clip") == values, numbers[firsts].take(nearest, mode="clip"), -1
    )
