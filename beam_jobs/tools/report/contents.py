"""Renders the parts of the page about the features and their statistics."""

from collections.abc import Iterator
from typing import Any

from beam_jobs.tools.report.markup import Markup, figure, join, more, note, table, tag
from shardwright.example.schema import Feature
from shardwright.format import statistics
from shardwright.format.snapshot import Snapshot, StoredShard
from shardwright.format.statistics import Statistics
from shardwright.reader.dataset import Dataset
from transforms.recipe.section import as_list
from transforms.recipe.splits import is_training

_FEATURES, _MEASURED_SPLITS = 300, 6
# What is read of a split whose statistics were not recorded.
_READ_VALUES, _READ_BYTES = 300_000, 128 << 20


def training_first(snapshot: Snapshot) -> dict[str, list[StoredShard]]:
    """Order the splits so that training has the same place and colour in every report."""
    return dict(sorted(snapshot.shards.items(), key=lambda item: not is_training(item[0])))


def features(snapshot: Snapshot) -> Markup | None:
    rows = [
        [tag("b", f.name), f.dtype, _shape(f), f.encoding, _role(f, snapshot)]
        for f in snapshot.features[:_FEATURES]
    ]
    head = ["Feature", "Type", "Shape", "Encoding", ""]
    return join(table(head, rows), more(len(rows), len(snapshot.features), "features")) if rows else None


def measures(snapshot: Snapshot) -> Markup | None:
    splits = [split for split, shards in training_first(snapshot).items() if shards]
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
    """Return True if the last axis holds columns of pixels, which nobody normalises one by one."""
    return len(feature.shape) > 1 and feature.shape[-1] == feature.shape[-2] and (feature.shape[-1] or 0) > 4


def _figures(found: Statistics) -> list[str]:
    counts = [found.nan, found.infinite] if found.count + found.nan + found.infinite else [None, None]
    return [figure(value) for value in (found.min, found.max, found.mean, found.std, *counts)]


def _shape(feature: Feature) -> str:
    lengths = ["any" if length is None else str(length) for length in feature.shape]
    return " \N{MULTIPLICATION SIGN} ".join(lengths) or "scalar"


def _role(feature: Feature, snapshot: Snapshot) -> Markup:
    label, recipe = snapshot.label, snapshot.head.recipe
    roles = {
        "target": feature.name in as_list(recipe.get("target") or []),
        "label": label and feature.name == label.feature,
        "weight": label and feature.name == label.stored_as,
        "event weight": label and feature.name == label.times,
        "optional": feature.optional,
    }
    badges = [tag("span", role, class_="badge") for role, applies in roles.items() if applies]
    options = (recipe.get("features") or {}).get(feature.name)
    expression = options.get("expr") if isinstance(options, dict) else None
    return join(*badges, tag("code", expression) if expression else None)
