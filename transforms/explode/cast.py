"""Giving a column its feature's dtype and shape, without ever changing a value unasked."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from shardwright.example.columns import Column, pc
from shardwright.example.schema import TEXT_DTYPES, Feature, Shape

Locate = Callable[[int], str]

_NONE = np.zeros(1, bool)  # Marks no element, of any number.


def can_cast(source: str, target: str) -> bool:
    if source in TEXT_DTYPES or target in TEXT_DTYPES:
        return target in TEXT_DTYPES and (source in TEXT_DTYPES or np.dtype(source).kind in "iu")
    return source == target or np.dtype(source).kind not in "mM" or target == "int64"


def conform(column: Column, feature: Feature, locate: Locate) -> Column:
    """Give a column the feature's dtype and shape. `locate` says where a sample is in its file."""
    if column.shapes.shape[1] != len(feature.shape):
        column = replace(column, shapes=_reshaped(column.shapes, feature.shape))

    def refuse(wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            element = int(wrong.argmax())
            sample = int(np.searchsorted(column.offsets, element, "right")) - 1
            value = column.values[element].as_py() if column.is_text else column.values[element]
            raise SourceError(f"{locate(sample)}: '{feature.name}' holds {str(value)[:60]}, {cause}")

    if feature.is_text:
        return replace(column, values=_as_text(column, feature, refuse))
    values = column.values
    if values.dtype != feature.dtype:
        if values.dtype.kind in "mM":
            present = np.repeat(column.presence, np.diff(column.offsets))
            refuse(np.isnat(values) & present, f"which {feature.dtype} cannot hold. Leave out the `dtype`.")
        values, wrong = _cast(values, np.dtype(feature.dtype))
        refuse(wrong, f"which {feature.dtype} cannot hold. Choose a wider dtype.")
    if feature.encoding == "list" and feature.dtype in ("float64", "complex128", "uint64"):
        refuse(_changed_by_list(values), _NOT_IN_LIST[feature.list_kind])
    return column if values is column.values else Column(values, column.shapes, column.present)


def as_numbers(column: Column, dtype: str, name: str, locate: Locate) -> Column:
    """Parse text as numbers, where that had to wait until samples were dropped or it is a placeholder's."""
    present = np.repeat(column.presence, np.diff(column.offsets))
    texts = pc.if_else(present, pc.utf8_trim_whitespace(column.values.cast(pa.large_string())), "0")
    try:
        return replace(column, values=texts.cast(dtype).to_numpy(zero_copy_only=False))
    except pa.ArrowInvalid:
        for element, text in enumerate(texts):
            try:
                text.cast(dtype)
            except pa.ArrowInvalid:
                sample = int(np.searchsorted(column.offsets, element, "right")) - 1
                raise SourceError(
                    f"{locate(sample)}: '{name}' holds {text.as_py()[:60]!r}, which is no {dtype}. "
                    "Correct it, or drop such samples with `where`."
                ) from None
        raise


def as_names(texts: list[bytes], holder: str) -> list[str]:
    """Decode class or split names strictly, since any repair could give two of them the same name."""
    try:
        return [text.decode() for text in texts]
    except UnicodeDecodeError as error:
        raise SourceError(
            f"{holder} holds {error.object!r}, which is not UTF-8. Decode it in a loader."
        ) from None


_NOT_IN_LIST = {
    "float_list": "which the float32 of `encoding: list` would round. "
    "Use `encoding: raw`, or allow the rounding with `dtype: float32`.",
    "int64_list": "which is beyond the int64 of `encoding: list`. Use `encoding: raw`.",
}


def _cast(values: np.ndarray, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Cast the values, and mark those that changed by more than a float's rounding."""
    wrong = _NONE
    if values.dtype.kind == "c" and dtype.kind != "c":
        wrong, values = values.imag != 0, values.real
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
    if dtype.kind in "fc":
        overflowed = np.isinf(cast)
        return cast, wrong | (overflowed & np.isfinite(values)) if overflowed.any() else wrong
    if values.dtype.kind in "mMb":
        return cast, wrong
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if values.dtype.kind == "f":
        # high + 1 is a power of two, which a float holds exactly; high itself may not be.
        wide = values.astype(np.promote_types(values.dtype, np.float64))
        return cast, wrong | ~((wide >= float(low)) & (wide < float(high + 1)) & (wide == np.floor(wide)))
    return cast, wrong | (values < low) | (values > high)


def _changed_by_list(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "u":
        return np.asarray(values >= 2**63)
    with np.errstate(all="ignore"):
        stored = values.astype(np.complex64 if values.dtype.kind == "c" else np.float32)
    changed = np.zeros(len(values), bool)
    for before, after in ((values.real, stored.real), (values.imag, stored.imag)):
        changed |= (before != after) & ~np.isnan(before)
    return changed


def _as_text(column: Column, feature: Feature, refuse: Callable[[np.ndarray, str], None]) -> pa.Array:
    if not column.is_text:
        return pa.array(column.values).cast(pa.large_string()).cast(pa.large_binary())
    if feature.dtype == "string":
        try:
            column.values.cast(pa.large_string())
        except pa.ArrowInvalid:
            items = column.values.to_pylist()
            wrong = np.array([item.decode(errors="ignore").encode() != item for item in items])
            refuse(wrong, "which is not UTF-8. Use `dtype: bytes`.")
    return column.values


def _reshaped(shapes: np.ndarray, shape: Shape) -> np.ndarray:
    """Return each sample's shape under a declared one with other axes, of which at most one varies."""
    fixed = np.array([1 if length is None else length for length in shape], np.int64)
    if None not in shape:
        return np.broadcast_to(fixed, (len(shapes), len(shape)))
    result = np.tile(fixed, (len(shapes), 1))
    result[:, shape.index(None)] = shapes.prod(axis=1) // max(1, fixed.prod())
    return result
