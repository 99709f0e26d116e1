"""Learns a file's features from one pass over its records."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from shardwright.errors import DamageError, SourceError
from shardwright.example.decode import decode_tensor
from shardwright.example.schema import Feature, Shape
from shardwright.tfrecord.lists import DTYPES, BadRecordError, Lists, other_kind
from transforms import limits
from transforms.sources.api import Field, common_shape


class Survey:
    """Infers each key's dtype, shape and size. For a feature that a manifest declares, only the size."""

    def __init__(self, declared: list[Feature], tensor_dtypes: Mapping[str, str]) -> None:
        self.records = 0
        self._declared = declared
        self._declared_keys = {key for f in declared for key in (f.value_key, f.shape_key)}
        self._tensor_dtypes = dict(tensor_dtypes)
        self._found: dict[str, Feature] = {}
        self._kinds: dict[str, str] = {}
        self._holders: Counter[str] = Counter()
        self._bytes: Counter[str] = Counter()

    def add(self, found: Mapping[str, Lists], records: int) -> None:
        """Take in the lists of the next `records` records."""
        for key, lists in found.items():
            if self._kinds.setdefault(key, lists.kind) != lists.kind:
                raise BadRecordError(int(lists.rows[0]), other_kind(key))
            lengths = lists.counts
            self._holders[key] += len(lists.rows)
            self._bytes[key] += lists.values.nbytes
            if key in self._declared_keys:
                continue
            if key in self._tensor_dtypes:
                self._add_tensors(key, lists)
            else:
                length = int(lengths[0]) if (lengths == lengths[0]).all() else None
                self._merge(Feature(key, DTYPES[lists.kind], (length,), "list"))
        self.records += records
        if len(self._kinds) > limits.FEATURES:
            raise SourceError(f"its records have more keys than the limit of {limits.FEATURES:,}.")

    def features(self) -> list[Feature]:
        """List the features. Undeclared ones go by name, since each writer orders them its own way."""
        found = [
            replace(
                feature,
                shape=() if (feature.encoding, feature.shape) == ("list", (1,)) else feature.shape,
                optional=self._holders[key] < self.records,
            )
            for key, feature in sorted(self._found.items())
        ]
        return [*self._declared, *found]

    def field(self, feature: Feature) -> Field:
        return Field(
            feature.dtype,
            (self.records, *feature.shape),
            self._bytes[feature.value_key],
            optional=feature.optional,
            variable_shape=True,
            encoding=feature.encoding,
        )

    def _add_tensors(self, key: str, lists: Lists) -> None:
        dtype = self._tensor_dtypes[key]
        try:
            if lists.kind != "bytes_list" or (lists.counts != 1).any():
                raise ValueError("it is not one serialized tensor")
            tensors = [decode_tensor(value) for value in lists.column().values.to_pylist()]
            if any(tensor.dtype != (object if dtype == "bytes" else dtype) for tensor in tensors):
                raise ValueError("a tensor has another dtype")
            shapes: set[Shape] = {tensor.shape for tensor in tensors}
            for shape in shapes:
                self._merge(Feature(key, dtype, shape, "tensor"))
        except (ValueError, DamageError) as error:
            raise SourceError(
                f"'{key}' is not the {dtype} tensor of one rank that its .meta file says ({error}). "
                "Without that file, it is taken as it is stored."
            ) from error

    def _merge(self, feature: Feature) -> None:
        earlier = self._found.setdefault(feature.name, feature)
        if earlier.shape != feature.shape:
            self._found[feature.name] = replace(earlier, shape=common_shape(earlier.shape, feature.shape))
