"""Reads a pickled DataFrame or Series from its placeholders, as pandas 0.15 to 3 lay them out."""

from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError
from transforms.sources.api import UNNAMED, Field
from transforms.sources.common.frames import categorical, column_name, name_columns
from transforms.sources.common.members import unreadable
from transforms.sources.pickle.placeholders import Placeholder, attributes_of, origin_of

_MALFORMED = (
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    OverflowError,
    RecursionError,
    pa.ArrowException,
    np.ma.MaskError,
)
_UNITS: dict[int, Any] = {7: "s", 8: "ms", 9: "us", 10: "ns"}


def is_frame(value: Any) -> bool:
    kind = type(value)
    origin = origin_of(kind) if isinstance(value, Placeholder) else (kind.__module__[:6], kind.__name__)
    return origin in (("pandas", "DataFrame"), ("pandas", "Series"))


def frame_arrays(frame: Placeholder) -> tuple[dict[str, Any], list[str]]:
    """Return each column and index level, masked where values are missing, and the unnamed levels."""
    try:
        state = attributes_of(frame.state)
        axes, blocks = _manager(state.get("_mgr") or state["_data"])
        if len(axes) == 1:
            name = state.get("_name", state.get("name"))
            columns = [(UNNAMED if name is None else column_name(name), _column(blocks[0][0], 0))]
        else:
            labels = zip(*(values.tolist() for _, values in _levels(axes[0])), strict=True)
            names = [column_name(label) for label in labels]
            found = {
                int(position): _column(values, row)
                for values, positions in blocks
                for row, position in enumerate(
                    range(len(names))[positions] if isinstance(positions, slice) else positions
                )
            }
            columns = [(name, found[position]) for position, name in enumerate(names)]
        return name_columns(columns, _index(axes[-1]))
    except _MALFORMED as error:
        raise SourceError(
            f"it is a pandas object in an unknown layout ({type(error).__name__}: {error}). "
            "Save it as Parquet, or set `source.trusted` if you made it yourself."
        ) from error


def without_missing(values: np.ndarray) -> np.ndarray:
    """Put None or a mask for all that pandas takes for no value, except a float's NaN."""
    if values.dtype.kind in "mM" and not np.ma.isMaskedArray(values):
        return np.ma.masked_array(values, np.isnat(values))
    if values.dtype.kind != "O" or set(map(type, values.flat)) <= {str, type(None)}:
        return values
    return np.fromiter(map(_cell, values.flat), object, values.size).reshape(values.shape)


def _cell(value: Any) -> Any:
    package, name = origin_of(value)
    if type(value).__name__ in ("NAType", "NaTType"):  # The real ones, from a trusted file.
        return None
    if (isinstance(value, float) and value != value) or (
        package == "pandas" and name.endswith(("NA", "nat_unpickle"))
    ):
        return None
    if (package, name) == ("pandas", "_unpickle_timestamp") and isinstance(value, Placeholder):
        count, _, _, *unit = value.arguments
        return np.datetime64(int(count), _UNITS[unit[0]] if unit else "ns")
    return value


def _manager(manager: Placeholder) -> tuple[list[Any], list[tuple[Any, Any]]]:
    if manager.state is not None:
        state = attributes_of(attributes_of(manager.state[3])["0.14.1"])
        blocks = map(attributes_of, state["blocks"])
        return state["axes"], [(block["values"], block["mgr_locs"]) for block in blocks]
    blocks, axes = manager.arguments[:2]
    return axes, [block.arguments[:2] for block in blocks]


def _column(block: Any, row: int) -> np.ndarray | Field:
    try:
        values = _values(block)
    except SourceError as error:
        return unreadable(str(error))
    return without_missing(values[row] if values.ndim == 2 else values)


def _index(index: Placeholder) -> list[tuple[Any, np.ndarray | Field]]:
    try:
        return [(name, without_missing(values)) for name, values in _levels(index)]
    except SourceError as error:
        return [(attributes_of(index.arguments[1]).get("name"), unreadable(str(error)))]


def _levels(index: Placeholder) -> list[tuple[Any, np.ndarray]]:
    parts = attributes_of(index.arguments[1])
    if "levels" in parts:
        codes = parts["codes" if "codes" in parts else "labels"]
        levels = zip(parts["names"], parts["levels"], codes, strict=True)
        return [(name, categorical(_values(level), _values(codes))) for name, level, codes in levels]
    if "start" in parts:
        steps = range(parts["start"], parts["stop"], parts["step"])
        if len(steps) > 2**28:
            raise SourceError("it is a range too long to list.")
        return [(parts["name"], np.arange(steps.start, steps.stop, steps.step))]
    if "data" not in parts or origin_of(index.arguments[0])[1] == "PeriodIndex":
        raise _unsupported(index.arguments[0])
    return [(parts.get("name"), _values(parts["data"]))]


def _values(array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return np.asarray(array)
    name = origin_of(array)[1]
    if name.startswith("_new_"):
        ((_, values),) = _levels(array)
        return values
    kind = array.arguments[0] if name == "__pyx_unpickle_NDArrayBacked" else array
    name, state = origin_of(kind)[1], array.state
    if isinstance(state, tuple):
        data, dtype = state[:2] if isinstance(state[0], np.ndarray) else state[1::-1]
        state = {"_ndarray": data, "_dtype": dtype}
    parts = attributes_of(state or {})
    data = next((parts[key] for key in ("_ndarray", "_pa_array", "_data", "_codes") if key in parts), None)
    if name == "Categorical":
        categories = parts.get("_categories") or attributes_of(parts["_dtype"].state)["categories"]
        return categorical(_values(categories), _values(data))
    if name in ("IntegerArray", "FloatingArray", "BooleanArray"):
        return np.ma.masked_array(_values(data), _values(parts["_mask"]))
    if name in ("DatetimeArray", "TimedeltaArray", "NumpyExtensionArray", "PandasArray") or name.startswith(
        "StringArray"
    ):
        return _values(data)  # A time with a zone is stored in UTC.
    if name.startswith("Arrow"):
        return _from_arrow(_arrow(data))
    raise _unsupported(kind)


def _arrow(array: Any) -> Any:
    if origin_of(array)[1] == "chunked_array":
        chunks, kind = array.arguments
        return pa.chunked_array([_arrow(chunk) for chunk in chunks], _arrow_type(kind))
    kind, length, _, offset, buffers, *_ = array.arguments[0]
    if not all(part is None or type(part.arguments[0]) in (bytes, bytearray) for part in buffers):
        raise ValueError("a buffer is not bytes")
    buffers = [part and pa.py_buffer(part.arguments[0]) for part in buffers]
    rebuilt = pa.Array.from_buffers(_arrow_type(kind), length, buffers, offset=offset)
    rebuilt.validate(full=True)
    return rebuilt


def _arrow_type(kind: Placeholder) -> Any:
    if origin_of(kind)[1] == "timestamp":
        return pa.timestamp(kind.arguments[0])
    if origin_of(kind)[1] != "type_for_alias" or kind.arguments[0] == "null":
        raise _unsupported(kind)
    return pa.type_for_alias(kind.arguments[0])


def _from_arrow(array: Any) -> np.ndarray:
    if array.null_count and (pa.types.is_integer(array.type) or pa.types.is_floating(array.type)):
        return np.ma.masked_array(np.asarray(array.fill_null(0)), np.asarray(array.is_null()))
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _unsupported(kind: Any) -> SourceError:
    return SourceError(
        f"it is a pandas {origin_of(kind)[1]}. Convert it to numbers, text or timestamps, "
        "or set `source.trusted` if you made the file yourself."
    )
