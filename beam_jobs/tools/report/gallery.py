"""Renders some samples of each class: as pictures, with a sample's side by side, or else as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from beam_jobs.job.label_text import class_title
from beam_jobs.tools.report import search
from beam_jobs.tools.report.markup import Markup, figure, join, more, note, table, tag
from beam_jobs.tools.report.pictures import (
    class_colour,
    mask_url,
    may_be_pictured,
    may_be_signal,
    picture_url,
)
from shardwright.errors import listed
from shardwright.example.decode import example_decoder
from shardwright.example.schema import NUMBER_DTYPES, ClassLabel, Feature, Label
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import class_values, weight_shape
from shardwright.reader.preparation import image_features
from shardwright.reader.shards import ShardReader

_FEATURES = 4
_CLASSES = 1000
_PICTURES_IN_A_ROW = 8
_ROWS, _COLUMNS = 12, 12


def gallery(snapshot: Snapshot) -> Markup | None:
    return _pictures(snapshot) or _rows(snapshot)


def _rarest_first(snapshot: Snapshot) -> dict[ClassLabel, int]:
    counts = snapshot.class_counts(*snapshot.splits)
    return {name: counts[name] for name in sorted(counts, key=counts.__getitem__) if counts[name]}


def _rows(snapshot: Snapshot) -> Markup | None:
    """List the single numbers of a few samples. Text may name people, and a report gets passed on."""
    label = snapshot.label
    numbers = [
        f for f in snapshot.features if not f.shape and f.dtype in NUMBER_DTYPES and "complex" not in f.dtype
    ]
    shown = [f for f in numbers if not (label and f.name == label.feature and not label.bins)][:_COLUMNS]
    if not shown:
        return None
    counts = list(_rarest_first(snapshot).items())[:_ROWS]
    wanted: dict[ClassLabel | None, int] = {name: min(count, _ROWS // len(counts)) for name, count in counts}
    decode, rows = example_decoder(shown), []
    for name, record, origin in search.find_examples(snapshot, wanted or {None: _ROWS}):
        sample = decode(record)
        cells = [figure(sample[f.name].item()) if f.name in sample else "" for f in shown]
        rows.append(
            [tag("b", "" if name is None else class_title(name, label)), *cells, tag("small", origin)]
        )
    head = [label.feature if label and wanted else "", *(f.name for f in shown), "From"]
    return table(head, sorted(rows), numeric=range(1, len(shown) + 1)) if rows else None


def _pictures(snapshot: Snapshot) -> Markup | None:
    label = snapshot.label
    features, mask = _pictured(snapshot)
    if not features:
        return None
    counts = _rarest_first(snapshot)
    rarest = list(counts)[:_CLASSES]
    in_a_row = _PICTURES_IN_A_ROW // len(features)
    each = in_a_row if len(rarest) <= 3 else in_a_row // 2 if len(rarest) <= 50 else 1
    wanted: dict[ClassLabel | None, int] = {name: min(each, counts[name]) for name in rarest}
    classes = list(snapshot.class_weights())
    decode = example_decoder(features)
    found: dict[ClassLabel | None, list[Markup]] = {}
    for name, record, origin in search.find_examples(snapshot, wanted or {None: in_a_row}):
        urls = _urls(decode(record), mask, classes, name)
        images = [tag("img", src=url, alt=key, title=key) for key, url in urls.items() if url]
        figures = found.setdefault(name, [])
        if images:
            figures.append(tag("figure", tag("div", *images), tag("figcaption", origin, title=origin)))
    groups = []
    for number, name in [(0, None), *enumerate(classes)]:
        if found.get(name):
            swatch = tag("i", style=f"background:#{class_colour(number).hex()}") if mask else None
            title = None if name is None else tag("h3", swatch, class_title(name, label))
            groups.append(tag("div", title, tag("div", *found[name], class_="row")))
    if not groups:
        return None
    unseen = [class_title(name, label) for name in rarest if name not in found]
    return join(
        tag("div", *groups, class_="gallery"),
        note(
            f"Shown: {listed(feature.name for feature in features)}. Each may be stretched to its own range.",
            " A volume shows one slice." if any(map(_is_volume, features)) else None,
            " Ignored values are white." if mask and mask.uncounted else None,
        ),
        more(len(rarest), len(counts), "classes, the rarest,"),
        note(f"A search of {search.SECONDS} s found no sample of {listed(unseen)}.") if unseen else None,
    )


def _pictured(snapshot: Snapshot) -> tuple[list[Feature], Label | None]:
    """Choose the features to draw. If the label is a mask, it comes last, and is returned too."""
    label, files = snapshot.label, image_features(ShardReader(snapshot))
    not_images = (label.feature, label.stored_as) if label else ()
    images = [
        feature
        for feature in snapshot.features
        if feature.name not in not_images
        and ((feature.name in files and not feature.shape) or may_be_pictured(feature, feature.shape))
    ]
    masks = [
        feature
        for feature in snapshot.features
        if label and feature.name == label.feature and not label.multilabel
        if may_be_pictured(feature, weight_shape(feature.shape, label))
    ]
    if not images:
        images = [
            f for f in snapshot.features if f.name not in not_images and may_be_signal(f.dtype, f.shape)
        ]
    return images[: _FEATURES - len(masks)] + masks, label if masks else None


def _is_volume(feature: Feature) -> bool:
    return sum(length is None or length > 4 for length in feature.shape) > 2


def _urls(
    sample: Mapping[str, Any], mask: Label | None, classes: list[ClassLabel], name: ClassLabel | None
) -> dict[str, str | None]:
    """Draw a sample's features. Volumes are cut where the mask has most of the class `name`."""
    if mask is None or mask.feature not in sample:
        return {key: picture_url(value) for key, value in sample.items()}
    values, depth = class_values(sample[mask.feature], mask).squeeze(), 0.5
    if values.ndim == 3:
        layer = int(np.count_nonzero(values == name, axis=(1, 2)).argmax())
        values, depth = values[layer], (layer + 0.5) / len(values)
    urls = {key: picture_url(value, depth) for key, value in sample.items() if key != mask.feature}
    return urls | {mask.feature: mask_url(values, classes)}
