"""Writes Python code that parses described records with tf.io. Every name and path in it is a literal."""

import posixpath
import re
from itertools import groupby

from beam_jobs.tools.inspect.describe import NO_SPLIT, Description, FeatureDescription
from shardwright.example.schema import NUMBER_DTYPES, TF_COMPRESSION_TYPES, Feature, fixed_size
from transforms.read import globbing

_TF_TYPES = {"bytes_list": "tf.string", "float_list": "tf.float32", "int64_list": "tf.int64"}
_MOST_LISTED = 8


def parsing_code(description: Description) -> str:
    """Write code that defines `parse(record)`, and `datasets` with one tf.data.Dataset for each split."""
    return "\n".join(["import tensorflow as tf", "", *_parser(description), "", "", *_datasets(description)])


def _parser(description: Description) -> list[str]:
    if not description.features and not description.feature_lists:
        return ["", "def parse(record):", "    return record  # No features are known."]
    specs, values = [], []
    for name, feature in description.features.items():
        stored = description.schema.get(name)
        kind = stored.list_kind if stored else feature.kind
        if kind not in _TF_TYPES:
            specs.append(_left_out(name, feature))
            continue
        key = stored.value_key if stored else name
        length = _fixed_length(feature, stored, description.examined == description.records)
        if length is None:
            specs.append(f"{key!r}: tf.io.VarLenFeature({_TF_TYPES[kind]}),")
        else:
            shape = [] if length == 1 else [length]
            specs.append(f"{key!r}: tf.io.FixedLenFeature({shape}, {_TF_TYPES[kind]}),")
        if stored and stored.shape_key:
            specs.append(f"{stored.shape_key!r}: tf.io.VarLenFeature(tf.int64),")
        values.append(f"{name!r}: {_value(key, kind, length, feature, stored)},")
    lines = _dict("features = ", specs)
    call = "example = tf.io.parse_single_example(record, features)" if specs and values else "pass"
    if description.feature_lists:
        specs = []
        for name, feature in description.feature_lists.items():
            if feature.kind not in _TF_TYPES:
                specs.append(_left_out(name, feature))
                continue
            specs.append(f"{name!r}: tf.io.VarLenFeature({_TF_TYPES[feature.kind]}),")
            key = f"{name}/steps" if name in description.features else name
            values.append(f"{key!r}: tf.RaggedTensor.from_sparse(steps[{name!r}]),")
            call = "example, steps = tf.io.parse_single_sequence_example(record, features, feature_lists)"
        lines += _dict("feature_lists = ", specs)
    body = [f"    {line}" for line in [call, *_dict("return ", values)]]
    return [*lines, "", "", "def parse(record):", *body]


def _left_out(name: str, feature: FeatureDescription) -> str:
    return f"# {name!r} is left out: {'its kind varies' if feature.kind else 'no record has a value for it'}."


def _fixed_length(feature: FeatureDescription, stored: Feature | None, all_examined: bool) -> int | None:
    """Return the number of values in the list, if every record is known to have it."""
    if stored is None:
        fixed = all_examined and not feature.absent and feature.min_length == feature.max_length
        return (feature.max_length or None) if fixed else None
    if stored.optional:
        return None
    if stored.is_packed:
        return 1
    return (fixed_size(stored.shape) or 0) * (2 if stored.dtype.startswith("complex") else 1) or None


def _value(
    key: str, kind: str, length: int | None, feature: FeatureDescription, stored: Feature | None
) -> str:
    value = f"example[{key!r}]" + ("" if length else ".values")
    dtype = stored.stored_dtype if stored else feature.dtype
    optional = stored.optional if stored else feature.absent > 0 or feature.empty > 0
    shape, is_flat = feature.shape, length != 1
    if feature.encoding == "tensor":
        if length != 1:
            return value  # tf.io.parse_tensor has no result for a record without the feature.
        value = f"tf.io.parse_tensor({value}, tf.{dtype if dtype in NUMBER_DTYPES else 'string'})"
        return value if shape is None else f"tf.ensure_shape({value}, {list(shape)})"
    if feature.encoding in ("image", "jpeg", "png"):
        return f"tf.io.decode_image({value}, expand_animations=False)" if length == 1 else value
    if dtype in NUMBER_DTYPES and kind != "bytes_list":
        value = _cast(value, _TF_TYPES[kind], dtype)
        is_flat = is_flat or dtype.startswith("complex")
    elif dtype in NUMBER_DTYPES and feature.encoding in ("raw", "zlib"):
        if feature.encoding == "zlib":
            value = f"tf.io.decode_compressed({value}, 'ZLIB')"
        value = _decode_raw(value if length == 1 else f"tf.strings.reduce_join({value})", dtype)
        is_flat = True
    if stored and stored.shape_key:
        return value if optional else f"tf.reshape({value}, example[{stored.shape_key!r}].values)"
    if shape is None or (length is None and stored is None and shape == ()):
        return value
    if optional and fixed_size(shape) is not None:
        shape = (None, *shape)  # One row, or none.
    if shape.count(None) > 1 or (None in shape and 0 in shape) or len(shape) == is_flat:
        return value
    return f"tf.reshape({value}, {[-1 if size is None else size for size in shape]})"


def _cast(value: str, tf_type: str, dtype: str) -> str:
    if dtype.startswith("complex"):
        value, tf_type = f"tf.bitcast(tf.reshape({value}, [-1, 2]), tf.complex64)", "tf.complex64"
    if tf_type == f"tf.{dtype}":
        return value
    return f"tf.{'bitcast' if dtype == 'uint64' else 'cast'}({value}, tf.{dtype})"


def _decode_raw(value: str, dtype: str) -> str:
    if dtype in ("uint32", "uint64"):  # decode_raw lacks them.
        return f"tf.bitcast(tf.io.decode_raw({value}, tf.{dtype[1:]}), tf.{dtype})"
    return f"tf.io.decode_raw({value}, tf.{dtype})"


def _datasets(description: Description) -> list[str]:
    entries = []
    for split in description.splits:
        files = [file for file in description.files if (file.split or NO_SPLIT) == split]
        parts = [
            f"tf.data.TFRecordDataset({_paths([file.path for file in run])}, {name!r})"
            for name, run in groupby(files, lambda file: TF_COMPRESSION_TYPES[file.compression])
        ]
        if parts:
            joined = parts[0] + "".join(f".concatenate({part})" for part in parts[1:])
            entries.append(f"{split!r}: {joined}.map(parse),")
    return _dict("datasets = ", entries)


def _paths(paths: list[str]) -> str:
    """Return a glob where it gives just these files in this order, and otherwise a list."""
    if len(paths) > _MOST_LISTED and not re.search(r"[*?\[\\]", paths[0]):
        folder, name = posixpath.split(paths[0])
        pattern = posixpath.join(folder, re.sub(r"\d+", "*", name))
        if [file.path for file in globbing.expand(pattern).files] == paths:
            return f"sorted(tf.io.gfile.glob({pattern!r}))"
    return repr(paths)


def _dict(opening: str, entries: list[str]) -> list[str]:
    return [opening + "{", *(f"    {entry}" for entry in entries), "}"]
