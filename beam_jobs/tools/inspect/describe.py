"""Gathers what inspect shows about some record files."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from beam_jobs.tools.inputs.classes import add_classes, class_decoder
from beam_jobs.tools.inputs.fields import FieldDecoder, decode_each
from beam_jobs.tools.inputs.find import Selected
from beam_jobs.tools.inputs.record_file import RecordFile
from beam_jobs.tools.inputs.tfds import Declared
from beam_jobs.tools.inspect.scan import FeatureScan, RecordScan
from shardwright.example.schema import ClassLabel, Compression, Feature, Label, Shape
from shardwright.io import storage

QUICK_RECORDS = 50_000
QUICK_BYTES = 256 << 20
NO_SPLIT = "all"
_LIST_DTYPES = {"int64_list": "int64", "float_list": "float32"}


@dataclass(frozen=True)
class FileDescription:
    path: str
    split: str | None
    records: int
    bytes: int
    compression: Compression


@dataclass(frozen=True)
class FeatureDescription:
    """Describes a feature in the records examined. A length is the number of values in a stored list."""

    kind: str | None  # bytes_list, float_list or int64_list; or "mixed"; None if no record sets one.
    dtype: str | None
    shape: Shape | None
    encoding: str | None
    present: int
    absent: int
    empty: int
    min_length: int | None
    max_length: int | None
    min_bytes: int | None
    max_bytes: int | None
    min_steps: int | None
    max_steps: int | None


@dataclass
class Description:
    records: int
    message: str
    examined: int  # The records that were parsed.
    files: list[FileDescription]
    splits: dict[str, int]
    features: dict[str, FeatureDescription]
    feature_lists: dict[str, FeatureDescription]
    schema: dict[str, Feature]  # If all files are shards of datasets that agree.
    label: str | None = None
    class_counts: dict[str, Counter[ClassLabel]] = field(default_factory=dict)
    # The rest is known only of one whole dataset.
    label_options: Label | None = None
    class_weights: dict[ClassLabel, float] = field(default_factory=dict)
    class_totals: dict[str, dict[ClassLabel, float]] = field(default_factory=dict)
    recipe: dict[str, Any] | None = None
    counters: dict[str, int] = field(default_factory=dict)


def describe(selected: Selected, *, quick: bool, label: str | None) -> Description:
    """Describe the files. With `quick`, parse only the first records, and believe a stated count."""
    scan = RecordScan()
    files = _scan_files(selected.files, scan, quick)
    splits: Counter[str] = Counter()
    for file in files:
        splits[file.split or NO_SPLIT] += file.records
    for dataset in selected.datasets:
        splits.update({split: 0 for split, shards in dataset.shards.items() if not shards})
    schema, declared = _shared_schema(selected), _shared_declarations(selected.files)
    found = dict(scan.features)
    for feature in schema.values():
        found.pop(feature.shape_key or "", None)
        found[feature.name] = found.pop(feature.value_key, FeatureScan())
        declared[feature.name] = Declared(feature.dtype, feature.shape, feature.encoding)
    known = scan.message != "unknown" or bool(schema)
    description = Description(
        records=sum(file.records for file in files),
        message="Example" if schema else scan.message,
        examined=scan.records,
        files=files,
        splits=splits,
        features={
            name: _describe_feature(found[name], declared.get(name), scan.records)
            for name in [*schema, *sorted(found.keys() - schema.keys())]
            if known
        },
        feature_lists={
            name: _describe_feature(steps, None, scan.records)
            for name, steps in sorted(scan.feature_lists.items())
            if known
        },
        schema=schema,
    )
    description.label, description.class_counts = _class_counts(selected, label)
    if snapshot := selected.only_dataset:
        description.recipe, description.counters = snapshot.head.recipe, snapshot.counters
        if snapshot.label and snapshot.label.feature == description.label:
            description.label_options, description.class_weights = snapshot.label, snapshot.class_weights()
            description.class_totals = snapshot.class_totals if snapshot.label.times else {}
    return description


def _scan_files(files: list[RecordFile], scan: RecordScan, quick: bool) -> list[FileDescription]:
    parsed = parsed_bytes = 0
    described = []
    for file in files:
        before, finished = parsed, False
        if not quick or (parsed < QUICK_RECORDS and parsed_bytes < QUICK_BYTES):
            for record in file.records():
                scan.add(record)
                parsed, parsed_bytes = parsed + 1, parsed_bytes + len(record)
                if quick and (parsed >= QUICK_RECORDS or parsed_bytes >= QUICK_BYTES):
                    break
            else:
                finished = True
        records = parsed - before if finished else file.count()
        size = file.owner.stored.shard.bytes if file.owner else storage.stat(file.path).size
        described.append(FileDescription(file.path, file.split, records, size, file.compression()))
    return described


def _shared_schema(selected: Selected) -> dict[str, Feature]:
    snapshots = {id(file.owner.snapshot): file.owner.snapshot for file in selected.files if file.owner}
    schemas = {tuple(snapshot.features) for snapshot in [*snapshots.values(), *selected.datasets]}
    if len(schemas) != 1 or not all(file.owner for file in selected.files):
        return {}
    return {feature.name: feature for feature in schemas.pop()}


def _shared_declarations(files: list[RecordFile]) -> dict[str, Declared]:
    first, *others = {id(file.declared): file.declared for file in files}.values() or [{}]
    return {name: what for name, what in first.items() if all(other.get(name) == what for other in others)}


def _describe_feature(scan: FeatureScan, declared: Declared | None, records: int) -> FeatureDescription:
    kinds = [kind for kind in scan.kinds if kind]
    kind = "mixed" if len(kinds) > 1 else next(iter(kinds), None)
    guessed = _guess(scan, kind)
    if declared and guessed and declared.encoding == guessed.encoding == "tensor" and declared.shape is None:
        declared = guessed  # The tensors tell their shape as well.
    dtype, shape, encoding = declared or guessed or (None, None, None)
    counts = scan.present, records - scan.present, scan.empty
    ends = *_ends(scan.lengths), *_ends(scan.sizes), *_ends(scan.steps)
    return FeatureDescription(kind, dtype, shape, encoding, *counts, *ends)


def _guess(scan: FeatureScan, kind: str | None) -> Declared | None:
    most = scan.lengths[-1] if scan.lengths else 0
    shape: Shape = () if most == 1 else (most if len(scan.lengths) == 1 else None,)
    if kind in _LIST_DTYPES:
        return Declared(_LIST_DTYPES[kind], shape, "list")
    if kind != "bytes_list":
        return None
    if scan.content == "tensor" and scan.tensor_dtype and most == 1:
        return Declared(scan.tensor_dtype, scan.tensor_shape, "tensor")
    if scan.content in ("jpeg", "png"):
        return Declared("bytes", shape, scan.content)
    return Declared("string" if scan.content == "text" else "bytes", shape, "list")


def _ends(span: range) -> tuple[int | None, int | None]:
    return (span[0], span[-1]) if span else (None, None)


def _class_counts(selected: Selected, name: str | None) -> tuple[str | None, dict[str, Counter[ClassLabel]]]:
    splits = dict.fromkeys(file.split or NO_SPLIT for file in selected.files)
    snapshot = selected.only_dataset
    if snapshot and (label := snapshot.label) and name in (None, label.feature):
        return label.feature, {split: Counter(snapshot.class_counts(split)) for split in splits}
    if name is None:
        return None, {}
    counts: defaultdict[str, Counter[ClassLabel]] = defaultdict(Counter)
    label_field = FieldDecoder(name)
    for file in selected.files:
        for _, classes in decode_each(file, class_decoder(label_field, file)):
            add_classes(counts[file.split or NO_SPLIT], classes)
    label_field.check_found()
    return name, dict(counts)
