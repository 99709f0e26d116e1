"""Indexes, stacks, pads and transposes each sample."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.example.columns import copy_runs, pc
from transforms.expressions.call import Call, Mistake, at
from transforms.expressions.elementwise import align, alike, common_dtype, in_dtype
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
    take,
)

_FAR = 2**40  # Beyond any axis, and far from the end of int64.


def length_of(call: Call, x: Samples) -> Samples:
    if x.is_text and not x.rank:
        texts = pa.array(x.values, pa.large_binary())
        lengths = pc.binary_length(texts) if x.is_bytes else pc.utf8_length(texts.view(pa.large_string()))
        return Samples(np.asarray(lengths, np.int64), (), call.count)
    call.fail(not x.rank, "a single value has no length.")
    return Samples(np.broadcast_to(np.int64(0) + x.lengths[0], call.count), (), call.count)


def stack(call: Call, *operands: Samples) -> Samples:
    """Join arrays of one shape, and single values, along a new last axis."""
    arrays = [x for x in operands if x.rank]
    for other in arrays[1:]:
        call.fail(other.rank != arrays[0].rank, "the arrays differ in their number of axes.")
        for first, second in zip(arrays[0].lengths, other.lengths, strict=True):
            call.require_equal(first, second, "the arrays")
    operands = tuple(alike(operands))
    if arrays:
        call.allow((*arrays[0].lengths, len(operands)))
    aligned = align(call, operands)
    values = np.empty((*aligned.shape, len(operands)), common_dtype(operands))
    for number, array in enumerate(aligned.arrays):
        values[..., number] = in_dtype(array, values.dtype) if np.isscalar(array) else array
    return Samples(values.reshape(-1), call.allow((*aligned.lengths, len(operands))), call.count)


def as_list(call: Call, *items: Samples) -> Samples:
    stacked = stack(call, *items)
    return stacked.transposed([stacked.rank - 1, *range(stacked.rank - 1)])


def axes_of(x: Samples, axes: Sequence[int]) -> list[int]:
    if not all(-x.rank <= axis < x.rank for axis in axes):
        raise Mistake(f"there is no such axis. A sample has {x.rank} here, counted from 0.")
    if len({axis % x.rank for axis in axes}) < len(axes):
        raise Mistake("an axis is named twice.")
    return [axis % x.rank for axis in axes]


def transpose(call: Call, x: Samples, axes: Sequence[int] | None = None) -> Samples:
    order = list(reversed(range(x.rank))) if axes is None else axes_of(x, axes)
    call.fail(len(order) != x.rank, f"transpose() needs all {x.rank} axes.")
    return x.transposed(order)


def pad(call: Call, x: Samples, value: Samples | None = None, *, lengths: tuple[int, ...]) -> Samples:
    """Cut or fill the leading axes to the given lengths."""
    call.fail(len(lengths) > x.rank, f"pad() is given {len(lengths)} lengths for {x.rank} axes.")
    x = call.each(x)
    padded = call.allow((*lengths, *x.lengths[len(lengths) :]))
    kept = [per_sample(np.minimum(old, new)) for old, new in zip(x.lengths, padded, strict=True)]
    starts = starts_of(product(padded), call.count)
    if value is None:
        values = blank(starts[-1], x.values.dtype)
    else:
        call.fail(value.rank > 0 or not value.is_constant, "pad() fills with a single constant.")
        x, value = alike([x, value])
        filler = value.values.item() if value.is_literal else value.values[0]
        values = np.full(starts[-1], in_dtype(filler, common_dtype([x, value])))
    if len(lengths) == 1:  # What is kept of each sample is one run.
        copy_runs(values, starts[:-1], x.values, x.offsets[:-1], product(kept))
    else:
        values[positions(starts[:-1], kept, strides_of(padded))] = x.strided(kept, x.strides).values
    return Samples(values, padded, call.count)


def subscript(call: Call, x: Samples, *operands: Samples, kinds: tuple[Any, ...]) -> Samples:
    """Index each sample as NumPy does, with at most one mask or array of integers among the indices."""
    x = call.each(x)
    lengths: list[PerSample] = []
    strides: list[PerSample] = []
    start: PerSample = 0
    axes = zip(x.lengths, x.strides, strict=True)
    array, place = None, 0
    items = _items(x, operands, kinds)
    for item in items:
        if item is None:
            lengths.append(1)
            strides.append(0)
        elif isinstance(item, slice):
            length, stride = next(axes)
            first, count, step = _slice(call, item, length)
            start = start + first * stride
            lengths.append(count)
            strides.append(stride * step)
        elif item is ...:
            continue
        elif item.rank:
            call.fail(array is not None, "only one of the indices can be an array.")
            array, place = item, len(lengths)
            for _ in range(_axes_taken(item)):
                length, stride = next(axes)
                lengths.append(length)
                strides.append(stride)
        else:
            length, stride = next(axes)
            start = start + _position(call, whole_number(item), length) * stride
    call.allow(lengths)
    if array is None:
        return x.strided(lengths, strides, start)
    taken = range(place, place + _axes_taken(array))
    order = [*taken, *(axis for axis in range(len(lengths)) if axis not in taken)]
    x = x.strided([lengths[axis] for axis in order], [strides[axis] for axis in order], start)
    result = _take_rows(call, x, array)
    indices = [number for number, item in enumerate(items) if isinstance(item, Samples)]
    if indices[-1] - indices[0] >= len(indices):  # NumPy's rule: indices that stand apart come first.
        return result
    new = result.rank - (x.rank - len(taken))
    return result.transposed([*range(new, new + place), *range(new), *range(new + place, result.rank)])


def _items(x: Samples, operands: Sequence[Samples], kinds: tuple[Any, ...]) -> list[Any]:
    """Put the operands back into the subscript, and add whole slices for the axes that it leaves out."""
    rest = iter(operands)
    items = [
        slice(*[whole_number(next(rest)) if is_given else None for is_given in kind])
        if isinstance(kind, tuple)
        else next(rest)
        if kind == "index"
        else kind
        for kind in (kinds if ... in kinds else (*kinds, ...))
    ]
    taken = sum(_axes_taken(item) if isinstance(item, Samples) else isinstance(item, slice) for item in items)
    if taken > x.rank or kinds.count(...) > 1:
        raise Mistake(f"there are too many indices. A sample has {x.rank} axes here.")
    after = items.index(...) + 1
    return [*items[:after], *[slice(None)] * (x.rank - taken), *items[after:]]


def _axes_taken(index: Samples) -> int:
    return max(index.rank, 1) if index.values.dtype.kind == "b" else 1


def _integers(x: Samples) -> np.ndarray:
    if x.values.dtype.kind not in "iu":
        raise Mistake(f"an index is an integer or an array of booleans, and this is {x.dtype}.")
    return np.clip(x.values.astype(np.float64), -_FAR, _FAR).astype(np.int64)


def whole_number(x: Samples) -> PerSample:
    if x.rank:
        raise Mistake("a slice takes single numbers.")
    return int(_integers(x)[0]) if x.is_constant else _integers(x)


def _position(call: Call, index: PerSample, length: PerSample) -> PerSample:
    call.fail(
        (index >= length) | (index < -length), lambda row: _out_of_range(at(index, row), at(length, row))
    )
    return index + (index < 0) * length


def _out_of_range(index: int, length: int) -> str:
    return f"there is no element {index} among {length}. Rule such samples out with len(), or use pad()."


def _slice(call: Call, bounds: slice, length: PerSample) -> tuple[PerSample, PerSample, int]:
    """Return a slice's first element, its number of elements and its step."""
    step = 1 if bounds.step is None else bounds.step
    if not is_fixed(step) or not step:
        raise Mistake("a slice's step is a constant other than 0.")
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def within(bound: PerSample, default: PerSample) -> PerSample:
        return default if bound is None else per_sample(np.clip(bound + (bound < 0) * length, low, high))

    first = within(bounds.start, low if step > 0 else high)
    last = within(bounds.stop, high if step > 0 else low)
    count = per_sample(np.maximum(-((first - last) // step), 0))
    return first * (count > 0), count, step if np.any(count > 1) else 1


def _take_rows(call: Call, x: Samples, index: Samples) -> Samples:
    """Select along the leading axes of each sample, with a mask or with integers."""
    index = call.each(index)
    leading, trailing = x.lengths[: _axes_taken(index)], x.lengths[_axes_taken(index) :]
    if index.values.dtype.kind == "b":
        for own, other in zip(leading, index.lengths, strict=True):
            call.require_equal(own, other, "the array and the mask")
        if call.failures:
            index = index.strided(leading, index.strides)
        rows, counts = index.nonzero
        lengths: tuple[PerSample, ...] = (counts, *trailing)
    else:
        lengths = call.allow((*index.lengths, *trailing))
        if call.failures:
            index = index.strided(lengths[: index.rank], index.strides)
            x = x.strided((*leading, *lengths[index.rank :]), x.strides)
            trailing = x.lengths[1:]
        numbers, length = _integers(index), spread(leading[0], index.size)
        wrong = (numbers >= length) | (numbers < -length)
        call.fail_elements(wrong, index.size, lambda place: _out_of_range(numbers[place], at(length, place)))
        rows = numbers + (numbers < 0) * length
        rows += spread(starts_of(leading[0], call.count)[:-1], index.size)
        counts = index.size
    width, parts = product(trailing), product(leading)
    firsts = starts_of(parts, call.count)
    if is_fixed(width):
        values = take(x.values if width == 1 else x.values.reshape(firsts[-1], width), rows)
    else:
        starts = spread(x.offsets[:-1] - firsts[:-1] * width, counts) + rows * spread(width, counts)
        values = take(x.values, positions(starts, [spread(width, counts)], [1]))
    return replace(x, values=values, lengths=lengths)
