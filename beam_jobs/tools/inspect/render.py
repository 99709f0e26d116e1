"""Renders a description as text or as JSON."""

from collections import Counter
from dataclasses import asdict
from typing import Any

from beam_jobs.job.label_text import class_title, label_rules
from beam_jobs.tools.inputs.classes import in_class_order
from beam_jobs.tools.inspect.describe import NO_SPLIT, Description, FeatureDescription
from beam_jobs.wording import counted, escape, table
from shardwright.errors import listed, printable

_MOST_ROWS = 40


def as_json(description: Description) -> dict[str, Any]:
    return {
        "records": description.records,
        "message": description.message,
        "compression": _compression(description),
        "splits": description.splits,
        "examined": description.examined,
        "features": {name: asdict(feature) for name, feature in description.features.items()},
        "feature_lists": {name: asdict(feature) for name, feature in description.feature_lists.items()},
        "label": description.label,
        "class_counts": {
            split: dict(in_class_order(counts)) for split, counts in description.class_counts.items()
        },
        "class_weights": description.class_weights,
        "class_totals": description.class_totals,
        "recipe": description.recipe,
        "counters": description.counters,
        "files": [asdict(file) for file in description.files],
    }


def as_text(description: Description) -> str:
    files = description.files
    sections = [
        f"{counted(description.records, 'record')} in {counted(len(files), 'file')}, "
        f"{sum(file.bytes for file in files)} bytes\n"
        f"message: {description.message}\ncompression: {_compression(description)}"
    ]
    if set(description.splits) - {NO_SPLIT}:
        sections.append(table([("split", "records"), *description.splits.items()]))
    if len(files) > 1:
        rows = [(file.path, file.records, file.bytes, file.compression) for file in files]
        sections.append(_cut_table(("file", "records", "bytes", "compression"), rows))
    for title, features in [("feature", description.features), ("feature list", description.feature_lists)]:
        if features:
            header = (title, "kind", "length", "dtype", "shape", "encoding", "absent", "empty")
            sections.append(table([header, *(_feature_row(*item) for item in features.items())]))
    if description.examined < description.records:
        sections.append(f"Only the first {description.examined} records were parsed. --all parses the rest.")
    if description.label is not None and description.class_counts:
        sections.append(f"classes of {escape(description.label)}\n{_class_table(description)}")
    rules = label_rules(description.label_options) if description.label_options else []
    counters = [f"{what}: {count:,}" for what, count in description.counters.items()]
    if lines := [*rules, *_derivations(description.recipe or {}), *counters]:
        sections.append("\n".join(map(printable, lines)))
    return "\n\n".join(sections)


def _compression(description: Description) -> str:
    kinds = {file.compression for file in description.files}
    return "mixed" if len(kinds) > 1 else next(iter(kinds), "none")


def _feature_row(name: str, feature: FeatureDescription) -> tuple[object, ...]:
    length = _span(feature.min_length, feature.max_length)
    if feature.min_bytes is not None:
        length += f" of {_span(feature.min_bytes, feature.max_bytes)} bytes"
    if feature.min_steps is not None:
        length += f" in each of {_span(feature.min_steps, feature.max_steps)} steps"
    shape = None if feature.shape is None else str(list(feature.shape)).replace("None", "?")
    return name, feature.kind, length, feature.dtype, shape, feature.encoding, feature.absent, feature.empty


def _span(least: int | None, most: int | None) -> str:
    return "" if least is None else str(least) if least == most else f"{least}..{most}"


def _class_table(description: Description) -> str:
    counts, weights = description.class_counts, description.class_weights
    classes = weights or dict(in_class_order(sum(counts.values(), Counter())))
    titles = {name: class_title(name, description.label_options) for name in classes}
    rows = [(title, *(split[name] for split in counts.values())) for name, title in titles.items()]
    weighed = listed((f"{titles[name]} = {weight:.4g}" for name, weight in weights.items()), _MOST_ROWS)
    return _cut_table(("class", *counts), rows) + (f"\nweights: {printable(weighed)}" if weights else "")


def _derivations(recipe: dict[str, Any]) -> list[str]:
    """List a recipe's target, and its expressions."""
    features = (recipe.get("features") or {}).items()
    derived = {name: how["expr"] for name, how in features if isinstance(how, dict) and "expr" in how}
    return [
        *(f"{key}: {recipe[key]}" for key in ("target", "where") if key in recipe),
        *(f"{name} = {text}" for name, text in (recipe.get("define", {}) | derived).items()),
    ]


def _cut_table(header: tuple[str, ...], rows: list[Any]) -> str:
    more = f"\nand {len(rows) - _MOST_ROWS} more, which --json lists" if len(rows) > _MOST_ROWS else ""
    return table([header, *rows[:_MOST_ROWS]]) + more
