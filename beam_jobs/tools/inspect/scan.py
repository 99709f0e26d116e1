"""Tallies the features of Examples and SequenceExamples for `inspect`, with no schema."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from beam_jobs.tools.inputs.messages import TensorType, content_of, parse_record, tensor_type, values_of
from shardwright.errors import ShardwrightError
from shardwright.example.schema import Shape
from transforms import limits


@dataclass
class FeatureScan:
    """Tallies one feature. For a feature list, `present` and `steps` count records, and the others steps."""

    present: int = 0
    kinds: Counter[str | None] = field(default_factory=Counter)
    lengths: range = range(0)  # From the fewest values to the most.
    sizes: range = range(0)  # The same for the length of a bytes value.
    steps: range = range(0)
    empty: int = 0
    content: str | None = None  # What all bytes values are: tensor, jpeg, png, text, or else bytes.
    tensor_dtype: str | None = None
    tensor_shape: Shape | None = None  # None once the ranks differ.

    def add(self, feature: Any) -> None:
        kind, values = values_of(feature)
        self.kinds[kind] += 1
        length = len(values)
        if length not in self.lengths:
            self.lengths = _widened(self.lengths, length)
        if not length:
            self.empty += 1
        elif kind == "bytes_list":
            for value in values:
                self._add_bytes(value)

    def _add_bytes(self, value: bytes) -> None:
        if len(value) not in self.sizes:
            self.sizes = _widened(self.sizes, len(value))
        if self.content == "bytes":
            return
        tensor = tensor_type(value) if self.content in (None, "tensor") else None
        if tensor:
            self._add_tensor(tensor)
        else:
            content = content_of(value)
            self.content = content if self.content in (None, content) else "bytes"

    def _add_tensor(self, tensor: TensorType) -> None:
        if self.content is None:
            self.content, self.tensor_dtype, self.tensor_shape = "tensor", tensor.dtype, tensor.shape
        elif tensor.dtype != self.tensor_dtype:
            self.content = "bytes"
        elif self.tensor_shape is None or len(self.tensor_shape) != len(tensor.shape):
            self.tensor_shape = None
        elif self.tensor_shape != tensor.shape:
            pairs = zip(self.tensor_shape, tensor.shape, strict=True)
            self.tensor_shape = tuple(old if old == new else None for old, new in pairs)


@dataclass
class RecordScan:
    messages: Counter[str] = field(default_factory=Counter)
    features: dict[str, FeatureScan] = field(default_factory=dict)
    feature_lists: dict[str, FeatureScan] = field(default_factory=dict)

    @property
    def records(self) -> int:
        return self.messages.total()

    @property
    def message(self) -> str:
        """Name the most general of the types met: a SequenceExample without lists is also an Example."""
        return next(filter(self.messages.get, ("unknown", "SequenceExample", "Example")), "unknown")

    def add(self, record: bytes) -> None:
        message = parse_record(record)
        if message is None:
            self.messages["unknown"] += 1
            return
        features = message.context.feature
        for name in features:
            _met(self.features, name).add(features[name])
        if not message.HasField("feature_lists"):
            self.messages["Example"] += 1
            return
        self.messages["SequenceExample"] += 1
        for name, steps in message.feature_lists.feature_list.items():
            scan = _met(self.feature_lists, name)
            scan.steps = _widened(scan.steps, len(steps.feature))
            for step in steps.feature:
                scan.add(step)


def _met(scans: dict[str, FeatureScan], name: str) -> FeatureScan:
    if name not in scans:
        if len(scans) >= 2 * limits.FEATURES:  # One feature can take two keys.
            raise ShardwrightError(f"the records have over {len(scans)} feature names, too many to describe.")
        scans[name] = FeatureScan()
    scan = scans[name]
    scan.present += 1
    return scan


def _widened(span: range, number: int) -> range:
    return range(min(span.start, number), max(span.stop, number + 1)) if span else range(number, number + 1)
