"""Joins, counts, sorts and accumulates along one axis of each sample."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from transforms.expressions.call import Call
from transforms.expressions.elementwise import alike, common_dtype, has_wrapped, overflow, require_numbers
from transforms.expressions.samples import (
    PerSample,
    Samples,
    blank,
    is_fixed,
    per_sample,
    positions,
    product,
    spread,
    starts_of,
    strides_of,
)
from transforms.expressions.shapes import axes_of, whole_number

# From a matrix with a row for each run of values, to a result for each row or for each value.
_OnRows = Callable[[np.ndarray], np.ndarray]


def concatenate(call: Call, *operands: Samples, axis: Sequence[int] = (0,)) -> Samples:
    """Join arrays along an axis that they have. They must agree on the others."""
    arrays = [call.each(x) for x in alike(operands)]
    first = arrays[0]
    call.fail(any(not x.rank for x in arrays), "single values cannot be concatenated. Write [x] for x.")
    call.fail(any(x.rank != first.rank for x in arrays), "the arrays differ in their number of axes.")
    along, lengths = _one_axis(call, first, axis), list(first.lengths)
    for x in arrays[1:]:
        for number, length in enumerate(x.lengths):
            if number == along:
                lengths[number] = lengths[number] + length
            else:
                call.require_equal(lengths[number], length, "the arrays")
                lengths[number] = length if is_fixed(length) else lengths[number]
    joined = call.allow(lengths)
    starts, strides = starts_of(product(joined), call.count), strides_of(joined)
    values, filled = blank(starts[-1], common_dtype(arrays)), 0
    for x in arrays:
        room = [length - filled if number == along else length for number, length in enumerate(joined)]
        # Only a sample that has failed is cut.
        kept = [per_sample(np.minimum(own, most)) for own, most in zip(x.lengths, room, strict=True)]
        places = positions(starts[:-1] + filled * strides[along], kept, strides)
        values[places] = x.strided(kept, x.strides).values
        filled = filled + kept[along]
    return Samples(values, joined, call.count)


def arange(call: Call, *operands: Samples) -> Samples:
    """Count as `numpy.arange(stop)` or `numpy.arange(start, stop, step)` does, in int64."""
    call.fail(
        any(x.rank or x.values.dtype.kind not in "iu" for x in operands),
        "arange() takes single integers. For fractions, multiply its result.",
    )
    for x in operands:
        too_far = np.abs(x.values.astype(np.float64)) > 2**40
        call.fail(too_far[0] if x.is_constant else too_far, "arange() takes integers up to 2**40.")
    numbers = [whole_number(x) for x in operands]
    start, stop, step = (0, numbers[0], 1) if len(numbers) == 1 else (*numbers, 1)[:3]
    call.fail(step == 0, "the step of arange() is 0.")
    step = per_sample(np.where(step == 0, 1, step))
    lengths = call.allow([per_sample(np.maximum(-((start - stop) // step), 0))])
    return Samples(positions(np.zeros(call.count, np.int64) + start, lengths, [step]), lengths, call.count)


def argsort(call: Call, x: Samples, axis: Sequence[int] = (-1,)) -> Samples:
    require_numbers(x)
    x = x if x.rank else replace(x, lengths=(1,))
    return _along(call, x, axis, lambda rows: rows.argsort(axis=1, kind="stable"))


def cumsum(call: Call, x: Samples, axis: Sequence[int] | None = None) -> Samples:
    require_numbers(x)
    x = replace(x, lengths=(x.size,)) if axis is None else x
    sums = _along(call, x, axis or (0,), lambda rows: rows.cumsum(axis=1))
    if x.values.dtype.kind in "iu" and x.values.itemsize == 8:
        estimate = _along(call, x, axis or (0,), lambda rows: rows.cumsum(axis=1, dtype=np.float64))
        call.fail_elements(has_wrapped(sums.values, estimate.values), x.size, overflow(sums.values.dtype))
    return sums


def over_runs(function: _OnRows, values: np.ndarray, runs: PerSample, count: int) -> np.ndarray:
    """Apply a NumPy function to each of `count` consecutive runs of values, all of one length at once.

    An empty run gives nothing where the function gives a result for each value, and else NaN or 0.
    """
    example = function(blank(1, values.dtype).reshape(1, 1))
    if is_fixed(runs) and runs:
        return function(values.reshape(count, runs)).reshape(-1)
    result = np.zeros(len(values) if example.ndim > 1 else count, example.dtype)
    if result.dtype.kind == "f":
        result[:] = np.nan
    starts = starts_of(runs, count)
    lengths = np.diff(starts)
    for length in np.unique(lengths[lengths > 0]):
        chosen = np.flatnonzero(lengths == length)
        places = starts[chosen, None] + np.arange(length)
        result[places if example.ndim > 1 else chosen] = function(values[places])
    return result


def _along(call: Call, x: Samples, axis: Sequence[int], function: _OnRows) -> Samples:
    """Apply a function that keeps the shape along one axis."""
    last = _one_axis(call, x, axis)
    order = [*(number for number in range(x.rank) if number != last), last]
    x = x.transposed(order)
    parts = product(x.lengths[:-1])
    count = int(starts_of(parts, call.count)[-1])
    values = over_runs(function, x.values, spread(x.lengths[-1], parts), count)
    return Samples(values, x.lengths, call.count).transposed(np.argsort(order).tolist())


def _one_axis(call: Call, x: Samples, axis: Sequence[int]) -> int:
    call.fail(len(axis) != 1, "this works along one axis.")
    return axes_of(x, axis)[0]
