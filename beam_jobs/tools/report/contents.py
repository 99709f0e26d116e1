"""Renders the parts of the page that look at the samples: pictures and statistics."""

import posixpath
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from beam_jobs.tools.report.markup import Markup, figure, join, more, note, table, tag
from beam_jobs.tools.report.pictures import may_be_pictured, picture_url
from shardwright.example.schema import Feature, Label
from shardwright.format import statistics
from shardwright.format.snapshot import Snapshot
from shardwright.format.statistics import Statistics
from shardwright.format.weights import class_values
from shardwright.reader.dataset import Dataset

_PICTURES, _PICTURED_FEATURES = 8, 6
_FEATURES, _MEASURED_SPLITS = 300, 6
# What is read of a split whose statistics were not recorded.
_READ_VALUES, _READ_BYTES = 300_000, 128 << 20


def pictures(snapshot: Snapshot) -> Markup | None:
    dataset, label = Dataset(snapshot), snapshot.label
    split = max(dataset.splits, key=dataset.count, default=None)
    features = [feature for feature in snapshot.features if may_be_pictured(feature)]
    features = [feature for feature in features if not (label and feature.name == label.stored_as)]
    if split is None or not features:
        return None
    rows: dict[str, list[Markup]] = {feature.name: [] for feature in features[:_PICTURED_FEATURES]}
    for place, sample in _some_samples(snapshot, split, [*rows, *([label.feature] if label else [])]):
        caption = tag("figcaption", _class_of(sample, label), tag("span", place, title=place))
        for name in rows.keys() & sample.keys():
            if url := picture_url(sample[name], of_classes=label is not None and name == label.feature):
                rows[name].append(tag("figure", tag("img", src=url, alt=f"{name}, {place}"), caption))
    galleries = [
        join(tag("h3", name), tag("div", *row, class_="gallery")) for name, row in rows.items() if row
    ]
    explanation = note(
        "From ", tag("b", split), ". A volume shows its middle slice. Brightness may be stretched."
    )
    return join(*galleries, explanation) if galleries else None


def features(snapshot: Snapshot) -> Markup | None:
    rows = [
        [tag("b", f.name), f.dtype, _shape(f), f.encoding, _role(f, snapshot.label)]
        for f in snapshot.features[:_FEATURES]
    ]
    head = ["Feature", "Type", "Shape", "Encoding", ""]
    return join(table(head, rows), more(len(rows), len(snapshot.features), "features")) if rows else None


def measures(snapshot: Snapshot) -> Markup | None:
    splits = [split for split, shards in snapshot.shards.items() if shards]
    parts = [_measures_of(snapshot, split, is_open=split == splits[0]) for split in splits[:_MEASURED_SPLITS]]
    return join(*parts, more(len(parts), len(splits), "splits")) if parts else None


def _measures_of(snapshot: Snapshot, split: str, *, is_open: bool) -> Markup:
    dataset, shown = Dataset(snapshot), snapshot.features[:_FEATURES]
    measured = statistics.recorded(snapshot, split)
    total = count = dataset.count(split)
    if measured is None:
        count = 0

        def first_samples() -> Iterator[dict[str, Any]]:
            nonlocal count
            size = 0
            for sample in dataset.samples(split, features=[feature.name for feature in shown]):
                yield sample
                count += 1
                size += sum(len(v) if isinstance(v, str | bytes) else v.nbytes for v in sample.values())
                if size >= _READ_BYTES or count * len(shown) >= _READ_VALUES:
                    return

        measured = statistics.measure_samples(shown, first_samples())
    rows = []
    for feature in shown:
        found = statistics.summarise(measured[feature.name])
        rows.append([tag("b", feature.name), *_figures(found), figure(found.missing)])
        rows += [
            [tag("span", f"[…, {n}]", class_="channel"), *_figures(channel), ""]
            for n, channel in enumerate(() if _is_square_image(feature) else found.channels)
        ]
    head = ["Feature", "Min", "Max", "Mean", "Std. dev.", "NaN", "Infinite", "Missing"]
    scope = f"all {total:,} samples" if count == total else f"the first {count:,} of {total:,} samples"
    hint = note("With ", tag("code", "output: {statistics: true}"), " the job measures every sample.")
    return tag(
        "details",
        tag("summary", tag("b", split), f" · {scope}"),
        table(head, rows, numeric=range(1, len(head))),
        hint if count < total else None,
        open="" if is_open else None,
    )


def _is_square_image(feature: Feature) -> bool:
    """Tell whether the last axis holds columns of pixels, which nobody normalises one by one."""
    return len(feature.shape) > 1 and feature.shape[-1] == feature.shape[-2] and (feature.shape[-1] or 0) > 4


def _figures(found: Statistics) -> list[str]:
    counts = [found.nan, found.infinite] if found.count + found.nan + found.infinite else [None, None]
    return [figure(value) for value in (found.min, found.max, found.mean, found.std, *counts)]


def _some_samples(snapshot: Snapshot, split: str, names: list[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield a few samples, spread over the split if its shards allow that, each after its origin."""
    dataset = Dataset(snapshot)
    if snapshot.head.compression != "none":
        for number, sample in enumerate(islice(dataset.samples(split, features=names), _PICTURES)):
            yield f"sample {number}", sample
        return
    access = dataset.random_access(split, features=names)
    for number in np.linspace(0, len(access) - 1, min(_PICTURES, len(access))).round().astype(int):
        path, row = access.origin(number)
        yield f"#{row} of {posixpath.basename(path)}", access[number]


def _class_of(sample: dict[str, Any], label: Label | None) -> Markup | None:
    if label is None or (classes := class_values(sample[label.feature], label)).size != 1:
        return None
    value = classes.item()
    return tag("b", value.decode(errors="replace") if isinstance(value, bytes) else value)


def _shape(feature: Feature) -> str:
    lengths = ["any" if length is None else str(length) for length in feature.shape]
    return " \N{MULTIPLICATION SIGN} ".join(lengths) or "scalar"


def _role(feature: Feature, label: Label | None) -> Markup:
    roles = {
        "label": label and feature.name == label.feature,
        "weight": label and feature.name == label.stored_as,
        "optional": feature.optional,
    }
    return join(*(tag("span", role, class_="badge") for role, applies in roles.items() if applies))
