"""Rebuilds NumPy's objects from checked parts.

NumPy's own reconstructors believe what a pickle says of a dtype, so they can be made to take bytes for
pointers. Here a pickle never holds a real dtype: it describes one, and NumPy's constructor makes that.
"""

import functools
import math
import re
from typing import Any

import numpy as np

from shardwright.errors import SourceError
from transforms import limits
from transforms.sources.pickle.placeholders import as_text, attributes_of, origin_of
from transforms.sources.pickle.screen import Budget

ARRAY_CLASSES = ("ndarray", "recarray", "matrix", "memmap", "chararray")

_TYPE_CODE = re.compile(r"[biufcmMOSUV]\d{1,10}")
_MOST_AXES = 32


class PickledDtype:
    __slots__ = ("_code", "_depth", "budget", "dtype")

    def __init__(self, budget: Budget, code: Any, *_: Any) -> None:
        self.budget = budget
        self._code = "V0" if origin_of(code) == ("numpy", "record") else as_text(code)
        self._depth = 0
        if not isinstance(self._code, str) or not _TYPE_CODE.fullmatch(self._code):
            raise ValueError("a dtype has an unknown code")
        self.dtype = np.dtype("O" if self._code[0] == "O" else self._code)

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, order, subarray, names, fields, size, *rest = state
        order, kind = as_text(order), self._code[0]
        if order not in ("<", ">", "|", "="):
            raise ValueError("a dtype has an unknown byte order")
        if subarray is not None:
            self.dtype = np.dtype((self._inner(subarray[0]), _shape(subarray[1])))
        elif names is not None:
            self.dtype = self._record(names, fields, size)
        elif kind in "mM":
            unit, count = rest[2][1][:2]
            unit = as_text(unit)
            if not isinstance(unit, str) or not unit.isalpha() or not _whole(count):
                raise ValueError("a dtype has an unknown unit of time")
            self.dtype = np.dtype(order + self._code + ("" if unit == "generic" else f"[{count}{unit}]"))
        elif kind in "SUV":
            self.dtype = np.dtype(f"{order}{kind}{_whole(size) // (4 if kind == 'U' else 1)}")
        elif kind != "O":
            self.dtype = np.dtype(order + self._code)

    def _record(self, names: Any, fields: Any, size: Any) -> np.dtype:
        if type(fields) is not dict or not all(type(name) is str for name in names):  # As from Python 2.
            names, fields = [as_text(name) for name in names], attributes_of(fields)
        described, offsets = [fields[name][0] for name in names], [fields[name][1] for name in names]
        if {*map(type, offsets)} - {int}:
            raise ValueError("a size is not a whole number")
        inner = {id(each): each for each in described}
        dtypes = {key: self._inner(each) for key, each in inner.items()}
        self.budget.spend(256 * len(names))
        formats = tuple(dtypes[id(each)] for each in described)
        # A copy, since the names of a dtype can be changed in place.
        return _record_dtype(tuple(names), formats, tuple(offsets), _whole(size)).newbyteorder("|")

    def _inner(self, described: Any) -> np.dtype:
        dtype = _dtype(described)
        self._depth = max(self._depth, described._depth + 1)
        if self._depth > limits.NESTING:
            raise ValueError(f"a dtype is nested more than {limits.NESTING} deep")
        self.budget.spend(256)
        return dtype


@functools.lru_cache(16)  # Each array of a pickle may describe the same records anew.
def _record_dtype(
    names: tuple[Any, ...], formats: tuple[np.dtype, ...], offsets: tuple[int, ...], size: int
) -> np.dtype:
    if any(_whole(offset) + inner.itemsize > size for offset, inner in zip(offsets, formats, strict=True)):
        raise ValueError("a member lies outside its record")
    if not all(inner.itemsize for inner in formats) or sum(inner.itemsize for inner in formats) > size:
        raise ValueError("the members of a record are empty or overlap")
    if any(inner.hasobject for inner in formats):
        return np.dtype({"names": names, "formats": formats})
    return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})


class PickledArray(np.ndarray):
    """Acts as an ordinary array, but checks the state that a pickle gives it."""

    __slots__ = ()

    def __setstate__(self, state: Any) -> None:
        shape, described, fortran_order, data = state[-4:]
        shape, dtype = _shape(shape), _element_dtype(described)
        count = math.prod(shape)
        if dtype.hasobject:
            if type(data) is not list or len(data) != count:
                raise ValueError("an array of objects does not list them all")
        elif type(data) is not bytes or len(data) != count * dtype.itemsize:
            raise ValueError("an array's bytes do not fit its shape")
        described.budget.spend(count * dtype.itemsize)
        super().__setstate__((1, shape, dtype, bool(fortran_order), data))  # type: ignore[arg-type]

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


def empty_array() -> PickledArray:
    return PickledArray((0,), np.uint8)


def masked_array(state: Any) -> np.ndarray:
    try:
        values = empty_array()
        values.__setstate__(state[:5])
        mask = np.frombuffer(bytes(memoryview(state[5])), bool).reshape(
            values.shape, order="F" if state[3] else "C"
        )
    except (TypeError, ValueError, LookupError) as error:
        raise SourceError(
            f"it is a masked array of an unknown form ({error}). Save it after `filled()`."
        ) from error
    return np.ma.masked_array(np.asarray(values), mask)


def array_from_buffer(
    data: Any, described: Any, shape: Any, order: Any, axis_order: Any = None
) -> np.ndarray:
    values = _from_bytes(data, described)
    if axis_order is not None:
        return values.reshape(_shape(shape)).transpose(_shape(axis_order))
    return values.reshape(_shape(shape), order="F" if order == "F" else "C")


def scalar(described: Any, data: Any) -> Any:
    dtype = _dtype(described)
    if dtype.kind in "SU" and not dtype.itemsize:
        return dtype.type()
    if dtype.hasobject:  # A record that holds objects is pickled as an array with no axes.
        if type(data) is not PickledArray or data.ndim:
            raise ValueError("a scalar has a type that holds objects")
        return np.array(data)[()]
    described.budget.spend(dtype.itemsize)
    (value,) = _from_bytes(data, described)
    return value


def _from_bytes(data: Any, described: Any) -> np.ndarray:
    dtype = _element_dtype(described)
    if dtype.hasobject or type(data) not in (bytes, bytearray):
        raise ValueError("objects cannot be made from bytes")
    return np.frombuffer(data, dtype)


def _dtype(described: Any) -> np.dtype:
    if not isinstance(described, PickledDtype):
        raise ValueError("an array has no dtype")
    return described.dtype


def _element_dtype(described: Any) -> np.dtype:
    dtype = _dtype(described)
    if dtype.subdtype or not dtype.itemsize:
        raise ValueError(f"no array has the type {dtype}")
    return dtype


def _shape(shape: Any) -> tuple[int, ...]:
    if type(shape) is not tuple or len(shape) > _MOST_AXES:
        raise ValueError("an array has no valid shape")
    for length in shape:
        if type(length) is not int or not 0 <= length < 2**63:
            raise ValueError("an array has no valid shape")
    return shape


def _whole(number: Any) -> int:
    if type(number) is not int or not 0 <= number < 2**63:
        raise ValueError("a size is not a whole number")
    return number
