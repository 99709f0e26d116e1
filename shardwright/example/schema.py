"""Defines what a dataset's records hold: its features, and the label that classes are counted by."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import numpy as np

Encoding = Literal["list", "raw", "tensor"]
Compression = Literal["none", "gzip", "zlib"]
Scheme = Literal["balanced", "count", "inverse", "inverse_sqrt", "effective", "power", "median_frequency"]
Shape = tuple[int | None, ...]
ClassLabel = int | str
NO_BIN = -1  # The class of a value outside the bins.
NO_DATA = -(2**63)  # The class of a value that its source marks as missing.
MOST_CHANNELS = 32  # A longer axis is taken for channels only if the source or the recipe says so.
_WIDEST_BOX = 5  # Four coordinates and a class.

TF_COMPRESSION_TYPES = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}
USUAL_SPLITS = ("training", "train", "validation", "valid", "val", "dev", "eval", "testing", "test")
TEXT_DTYPES = ("string", "bytes")
NUMBER_DTYPES = (
    "bool",
    *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    *("float16", "float32", "float64", "complex64", "complex128"),
)


def fixed_size(shape: Shape) -> int | None:
    """Return the number of elements in a shape, or None if a dimension varies."""
    return None if None in shape else math.prod(length or 0 for length in shape)


@dataclass(frozen=True, slots=True)
class Missing:
    """The stored values that stand for "no data". NaN always does, and is not listed."""

    values: tuple[int | float, ...] = ()
    valid_min: int | float | None = None
    valid_max: int | float | None = None

    def mask(self, array: "np.ndarray") -> "np.ndarray":
        """Return True where the array has no data."""
        import numpy as np  # Checking a recipe does without it.

        mask = np.isnan(array) if array.dtype.kind == "f" else np.zeros(array.shape, bool)
        for value in self.values:
            mask |= array == value
        if self.valid_min is not None:
            mask |= array < self.valid_min
        if self.valid_max is not None:
            mask |= array > self.valid_max
        return mask

    def merged(self, other: "Missing") -> "Missing":
        """Return the values of both, with a valid range that spans both ranges."""
        lows = [each.valid_min for each in (self, other) if each.valid_min is not None]
        highs = [each.valid_max for each in (self, other) if each.valid_max is not None]
        values = tuple(sorted({*self.values, *other.values}))
        return Missing(values, min(lows, default=None), max(highs, default=None))


@dataclass(frozen=True, slots=True)
class Feature:
    """Describes one value of every sample.

    `dtype` is a NumPy name, "string" (UTF-8) or "bytes". Dates and durations, such as "datetime64[ns]",
    are stored as their int64 counts. A None in `shape` is a dimension that differs between samples.
    An `optional` feature is absent from the records that have no value for it.
    """

    name: str
    dtype: str
    shape: Shape
    encoding: Encoding
    optional: bool = False
    channel_axis: int | None = None  # What statistics and normalising go by, if not the last axis.
    # False for what says where a sample is from, decides its split, or gives its label or target away.
    is_input: bool = True
    # How many channels have statistics of their own, so 1 for none. None: the axis's length, up to 32.
    channel_count: int | None = None
    missing: Missing | None = None  # Stored values that are in no statistic, and 0 after `normalise`.

    @property
    def channels(self) -> int:
        """Return how many channels are measured and normalised apart."""
        length = self.shape[-1 if self.channel_axis is None else self.channel_axis] if self.shape else None
        return self.channel_count or (length if length and length <= MOST_CHANNELS else 1)

    @property
    def is_mask(self) -> bool:
        """Return True for whole numbers in the shape of a picture. Boxes and points are too narrow."""
        sides = self.shape[:2] if len(self.shape) in (2, 3) else ()
        is_whole = self.dtype.startswith(("bool", "int", "uint"))
        return is_whole and bool(sides) and all(side is None or side > _WIDEST_BOX for side in sides)

    @property
    def is_text(self) -> bool:
        return self.dtype in TEXT_DTYPES

    @property
    def is_packed(self) -> bool:
        """Tell whether a sample is stored as one bytes value."""
        return self.encoding == "tensor" or (self.encoding == "raw" and not self.is_text)

    @property
    def stored_dtype(self) -> str:
        return "int64" if self.dtype.startswith(("datetime64", "timedelta64")) else self.dtype

    @property
    def list_kind(self) -> Literal["bytes_list", "float_list", "int64_list"]:
        """Name the tf.train.Feature list that holds it. A complex number is two floats, real first."""
        if self.encoding != "list" or self.is_text:
            return "bytes_list"
        return "float_list" if self.dtype.startswith(("float", "complex")) else "int64_list"

    @property
    def shape_key(self) -> str | None:
        """Return the key of an int64 list with the shape, if the number of values does not reveal it."""
        unknown = self.shape.count(None)
        needed = self.encoding != "tensor" and (unknown > 1 or (unknown == 1 and 0 in self.shape))
        return f"{self.name}/shape" if needed else None

    @property
    def value_key(self) -> str:
        """Return the key of its values in the Example."""
        return f"{self.name}/value" if self.shape_key else self.name


@dataclass(frozen=True, slots=True)
class Label:
    """Says how classes are read from a feature, and how they are weighted."""

    feature: str
    scheme: Scheme | Literal["custom"] = "balanced"
    beta: float = 0.999
    split: str | None = None  # The split whose counts give the weights; None: see `weights.training_split`.
    scope: Literal["dataset", "shard"] = "dataset"
    one_hot: bool = False  # The class is the position of the 1 on the last axis.
    column: int | None = None  # The class is this column of the last axis.
    stored_as: str | None = None  # The float32 feature that holds the weights, if the records have one.
    # For padded tiles with no stored weights: the key of an int64 list with the unpadded length of each
    # tiled axis. It is not among the features, and serves only to give padding the weight 0.
    extent_key: str | None = None
    exponent: float = 0  # For the scheme "power".
    custom: tuple[tuple[ClassLabel, float], ...] = ()  # For the scheme "custom": classes and their weights.
    ignore: tuple[ClassLabel, ...] = ()  # Values that weigh 0, and are in no count.
    # All classes in the order of their numbers, if the recipe fixes them.
    classes: tuple[ClassLabel, ...] = ()
    multilabel: bool = False  # Each position on the last axis is a class, which a 1 marks as present.
    bins: tuple[float, ...] = ()  # The class is the bin between these edges, as for numpy.histogram.
    times: str | None = None  # The feature that each sample's weight is multiplied by.
    missing: Missing | None = None  # The feature's values that stand for no data. Their class is NO_DATA.

    @property
    def uncounted(self) -> tuple[ClassLabel, ...]:
        """Return the classes that weigh 0."""
        if self.bins:
            return (NO_BIN,)
        return (*self.ignore, NO_DATA) if self.missing else self.ignore
