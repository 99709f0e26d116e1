"""Defines what a dataset's records hold: its features, and the label that classes are counted by."""

import math
from dataclasses import dataclass
from typing import Literal

Encoding = Literal["list", "raw", "tensor"]
Compression = Literal["none", "gzip", "zlib"]
Scheme = Literal["balanced", "count", "inverse", "inverse_sqrt", "effective", "power", "median_frequency"]
Shape = tuple[int | None, ...]
ClassLabel = int | str
NO_BIN = -1  # The class of a value outside the bins.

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
    is_input: bool = True  # False for what only says where a sample is from, such as a placeholder.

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

    @property
    def uncounted(self) -> tuple[ClassLabel, ...]:
        """Return the classes that weigh 0."""
        return (NO_BIN,) if self.bins else self.ignore
