"""Applies operators and functions element by element, with NumPy's broadcasting within each sample."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from transforms.expressions.call import Call, Mistake
from transforms.expressions.language import EQUALITIES, ORDERINGS
from transforms.expressions.samples import (
    Lengths,
    Samples,
    are_equal,
    is_fixed,
    positions,
    product,
    strides_of,
    take,
)

_IS_NUMPY_1 = np.__version__.startswith("1.")
# What can overflow, with a function of floats that comes near to the true result.
_ESTIMATES: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(np, name)
        for name in ("add", "subtract", "multiply", "negative", "abs", "square", "power")
    },
    "floor_divide": np.divide,
    "left_shift": lambda x, bits: x * np.exp2(np.minimum(bits, 64)),
}


@dataclass(frozen=True)
class Aligned:
    """Holds operands as arrays that NumPy can broadcast. Axis 0 runs over samples and their ragged axes."""

    call: Call
    arrays: list[Any]
    lengths: Lengths
    shape: tuple[int, ...]

    def flat(self, array: Any) -> np.ndarray:
        array = np.asarray(array)
        return (array if array.shape == self.shape else np.broadcast_to(array, self.shape)).reshape(-1)

    def result(self, array: Any) -> Samples:
        return Samples(self.flat(array), self.lengths, self.call.count)

    def fail(self, wrong: Any, cause: str) -> None:
        if np.ndim(wrong) == 0:
            self.call.fail(wrong, cause)
        elif wrong.any():
            self.call.fail_elements(self.flat(wrong), product(self.lengths), cause)


def align(call: Call, operands: Sequence[Samples]) -> Aligned:
    """Broadcast the operands along the ragged axes, and leave the axes after those to NumPy."""
    rank = max(x.rank for x in operands)
    padded = [(1,) * (rank - x.rank) + x.lengths for x in operands]
    axes = list(zip(*padded, strict=True))
    lengths = call.allow([functools.reduce(functools.partial(_broadcast, call), axis) for axis in axes])
    ragged = max((number + 1 for number, axis in enumerate(axes) if not all(map(is_fixed, axis))), default=0)
    parts = product(lengths[:ragged])
    rows = parts * call.count if is_fixed(parts) else int(parts.sum())
    arrays = []
    for x, own in zip(operands, padded, strict=True):
        leading, trailing = own[:ragged], own[ragged:]
        is_single = all(is_fixed(length) and length == 1 for length in leading)
        if x.is_literal and not x.is_text:
            arrays.append(x.values.item())
        elif x.is_constant and is_single:
            arrays.append(x.values.reshape(1, *trailing))
        elif are_equal(leading, lengths[:ragged]):
            arrays.append(call.each(x).values.reshape(rows, *trailing))
        elif is_single:
            arrays.append(np.repeat(x.values.reshape(call.count, *trailing), parts, axis=0))
        else:
            strides = [stride * (length != 1) for length, stride in zip(own, strides_of(own), strict=True)]
            stretched = call.each(x).strided((*lengths[:ragged], *trailing), strides)
            arrays.append(stretched.values.reshape(rows, *trailing))
    return Aligned(call, arrays, lengths, (rows, *lengths[ragged:]))


def _broadcast(call: Call, first: Any, second: Any) -> Any:
    if is_fixed(second) and not is_fixed(first):
        first, second = second, first
    if is_fixed(first) and first == 1:
        return second
    if not are_equal([first], [second]):
        call.require_equal(first, second, "the arrays", unless=(first == 1) | (second == 1))
        return first if is_fixed(first) else np.where(first == 1, second, first)
    return first


def require_numbers(*operands: Samples) -> None:
    if any(x.is_text for x in operands):
        raise Mistake("this takes numbers, and is given text. index(x, ['a', 'b']) makes numbers of text.")


def alike(operands: Sequence[Samples]) -> Sequence[Samples]:
    """Check that text meets only text, after reading literals that meet dates as dates."""
    if any(x.values.dtype.kind == "M" for x in operands):
        operands = [_as_dates(x) if x.is_text and x.is_constant else x for x in operands]
    if len({x.is_text for x in operands}) > 1:
        raise Mistake("text meets a number here. Text is written in quotes, and numbers without.")
    return operands


def _as_dates(x: Samples) -> Samples:
    # NumPy would also take "now", which differs between workers, and would drop a time zone.
    if not all(re.fullmatch(rb"\d{4}[-\d]*([T ][\d:.]+)?", text) for text in x.values):
        raise Mistake("a date is written as '2024-01-31' or '2024-01-31T12:00:00'.")
    return replace(x, values=x.values.astype("S").astype("datetime64"), is_literal=False)


def common_dtype(operands: Sequence[Samples]) -> np.dtype:
    """Return the dtype in which the operands meet. Of a literal, only the kind counts."""
    if len(operands) == 1:
        return operands[0].values.dtype
    if any(x.values.dtype.kind == "m" for x in operands):  # NumPy 1 would lose the unit to an integer.
        operands = [x for x in operands if not (x.is_literal and x.values.dtype.kind in "iu")]
    return np.result_type(
        *[type(x.values.item())(0) if x.is_literal and not x.is_text else x.values for x in operands]
    )


def in_dtype(operand: Any, dtype: np.dtype) -> np.ndarray:
    """Make an array of a literal or an array. NumPy 1 would wrap an integer that the dtype cannot hold."""
    is_integer = isinstance(operand, int) and dtype.kind in "iu"
    if is_integer and not np.iinfo(dtype).min <= operand <= np.iinfo(dtype).max:
        raise OverflowError(f"{dtype} cannot hold {operand}")
    return np.atleast_1d(np.asarray(operand, dtype))


def apply(name: str, call: Call, *operands: Samples) -> Samples:
    """Apply the NumPy function of this name. Integers that overflow or are divided by zero fail."""
    if name in EQUALITIES or name in ORDERINGS:
        operands = tuple(alike(operands))
    else:
        require_numbers(*operands)
    aligned = align(call, operands)
    arrays = aligned.arrays
    if name == "power" and common_dtype(operands).kind in "iu":
        aligned.fail(arrays[1] < 0, "an integer has a negative power. Write float(x) ** y.")
        arrays = [arrays[0], arrays[1] * (arrays[1] > 0)]
    result = np.asarray(_as_numpy_2(name, arrays, operands) if _IS_NUMPY_1 else getattr(np, name)(*arrays))
    if result.dtype.kind == "O":
        raise OverflowError("an integer is too large")
    if result.dtype.kind in "iu":
        if name in ("floor_divide", "remainder"):
            aligned.fail(arrays[1] == 0, "an integer is divided by zero.")
        if name in _ESTIMATES:
            estimate = _ESTIMATES[name](*[np.asarray(array, np.float64) for array in arrays])
            aligned.fail(has_wrapped(result, estimate), overflow(result.dtype))
    return aligned.result(result)


def _as_numpy_2(name: str, arrays: list[Any], operands: Sequence[Samples]) -> Any:
    """Call a function of NumPy 1 by the rules of NumPy 2. It would choose dtypes by the literals' values."""
    function, kinds = getattr(np, name), {x.values.dtype.kind for x in operands}
    if name in ("floor", "ceil", "trunc") and kinds <= set("biu"):
        return arrays[0]
    if name == "sign" and kinds == {"c"}:
        size = np.abs(arrays[0])
        return np.divide(arrays[0], size, out=np.zeros_like(arrays[0]), where=size != 0)
    is_exact = name in (*EQUALITIES, *ORDERINGS) and kinds <= set("iu")
    if is_exact or len(arrays) == 1 or "O" in kinds or not any(x.is_literal for x in operands):
        return function(*arrays)
    if name == "clip":
        dtypes = [common_dtype(operands)] * 3
        if dtypes[0].kind in "iu":  # A bound beyond the dtype's range clips nothing.
            (x, low, high), limits = arrays, np.iinfo(dtypes[0])
            low = max(low, limits.min) if isinstance(low, int) else low
            arrays = [x, low, min(high, limits.max) if isinstance(high, int) else high]
    else:
        types = [type(a) if type(a) in (int, float) else np.asarray(a).dtype for a in arrays]
        dtypes = function.resolve_dtypes((*types, None))[:-1]
    return function(*map(in_dtype, arrays, dtypes))


def has_wrapped(result: np.ndarray, estimate: np.ndarray) -> np.ndarray:
    """Mark integers that overflowed. They are off by their dtype's whole range, far more than a float is."""
    return np.asarray(np.abs(estimate - result) > 2.0 ** (8 * result.itemsize - 1))


def overflow(dtype: np.dtype) -> str:
    wider = "float" if dtype.itemsize == 8 else "int"
    return f"the result overflows {dtype}. Widen an operand, as in {wider}(x)."


def cast(dtype: str, call: Call, x: Samples) -> Samples:
    require_numbers(x)
    if x.values.dtype.kind == "c":
        raise Mistake("this would drop the imaginary part. Use real(), imag() or abs().")
    values = x.values.astype(dtype)
    if values.dtype.kind in "iu" and not np.can_cast(x.values.dtype, dtype):
        wide = x.values.astype(np.int64 if x.values.dtype.kind in "mM" else np.float64)
        whole = (
            x.values if x.values.dtype.kind in "iu" else wide if wide.dtype.kind == "i" else np.trunc(wide)
        )
        fits = (whole >= np.iinfo(dtype).min) & (whole < np.iinfo(dtype).max + 1) & (x.values == x.values)
        call.fail_elements(~fits, x.size, lambda place: f"{dtype} cannot hold {x.values[place]}.")
    return Samples(values, x.lengths, call.count)


def round_to(call: Call, x: Samples, decimals: tuple[int] = (0,)) -> Samples:
    require_numbers(x)
    call.fail(abs(decimals[0]) > 18, "round() takes from -18 to 18 decimals.")
    values = np.round(x.values, decimals[0])
    if values.dtype.kind in "iu" and decimals[0] < 0:
        estimate = np.round(x.values.astype(np.float64), decimals[0])
        is_outside = (estimate < np.iinfo(values.dtype).min) | (estimate >= np.iinfo(values.dtype).max + 1)
        call.fail_elements(is_outside, x.size, overflow(values.dtype))
    return Samples(values, x.lengths, call.count)


def truth(call: Call, x: Samples) -> np.ndarray:
    """Return whether each sample's single value is true."""
    if x.is_text:
        raise Mistake("text is neither true nor false. Compare it, as in x != ''.")
    if x.rank:
        raise Mistake("an array is neither true nor false. Use any() or all(), or & | ~ for each element.")
    return call.each(x).values.astype(bool, copy=False)


def where(call: Call, condition: Samples, x: Samples, y: Samples) -> Samples:
    require_numbers(condition)
    if not condition.rank:
        _use_one(call, condition)
    x, y = alike([x, y])
    aligned = align(call, [condition, x, y])
    dtype = common_dtype([x, y])
    return aligned.result(np.where(aligned.arrays[0], *[in_dtype(a, dtype) for a in aligned.arrays[1:]]))


def choose(call: Call, condition: Samples, x: Samples, y: Samples) -> Samples:
    """Give `x if condition else y`. Arrays of one rank need not have one shape."""
    chosen = _use_one(call, condition)
    if not x.rank or x.rank != y.rank:
        return where(call, condition, x, y)
    x, y = map(call.each, alike([x, y]))
    lengths = tuple(
        a if is_fixed(a) and is_fixed(b) and a == b else np.where(chosen, a, b)
        for a, b in zip(x.lengths, y.lengths, strict=True)
    )
    starts = np.where(chosen, x.offsets[:-1], y.offsets[:-1] + len(x.values))
    values = take(np.concatenate([x.values, y.values]), positions(starts, [product(lengths)], [1]))
    return Samples(values, lengths, call.count)


def _use_one(call: Call, condition: Samples) -> np.ndarray:
    chosen = truth(call, condition)
    known = True if condition.missing is None else ~condition.missing
    call.used = {1: chosen & known, 2: ~chosen & known}
    return chosen


def fill(call: Call, x: Samples, value: Samples) -> Samples:
    """Put a value in the place of missing samples. A single value leaves their ragged axes empty."""
    call.fail(value.rank not in (0, x.rank), "fill() takes a single value, or an array with the axes of x.")
    missing = np.zeros(call.count, bool) if x.missing is None else x.missing
    emptied = x.strided([n if is_fixed(n) else n * ~missing for n in x.lengths], x.strides)
    result = choose(call, Samples(missing, (), call.count), value, emptied)
    call.used = {1: missing}
    stays_missing = x.missing is not None and value.missing is not None
    return replace(result, missing=missing & value.missing) if stays_missing else result


def short_circuit(goes_on_if: bool, call: Call, *operands: Samples) -> Samples:
    """Give `and` (which goes on if true) or `or`: the first operand that decides, as in Python."""
    truths = [truth(call, x) == goes_on_if for x in operands]
    dtype = common_dtype(operands)
    values = [in_dtype(x.values.item() if x.is_literal else x.values, dtype) for x in operands]
    result, is_open = values[0], np.ones(call.count, bool)
    for number in range(1, len(operands)):
        is_open = is_open & truths[number - 1]
        if (missing := operands[number - 1].missing) is not None:
            is_open &= ~missing
        call.used[number] = is_open
        if dtype.kind == "b":
            result = result & values[number] if goes_on_if else result | values[number]
        else:
            result = np.where(is_open, values[number], result)
    return Samples(np.broadcast_to(result, call.count), (), call.count)


def chain(call: Call, *links: Samples) -> Samples:
    """Join the comparisons of `a < b < c`, element by element if they are arrays."""
    if not any(link.rank for link in links):
        return short_circuit(True, call, *links)
    aligned = align(call, links)
    return aligned.result(functools.reduce(np.logical_and, aligned.arrays))


def negate(call: Call, x: Samples) -> Samples:
    return Samples(~truth(call, x), (), call.count)
