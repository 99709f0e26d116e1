"""Renders the page, and those parts of it that the manifest alone fills."""

import functools
import posixpath
import re
import statistics
from importlib import resources
from typing import Any

import yaml

from beam_jobs.job.label_text import class_title, label_rules
from beam_jobs.tools.report import contents
from beam_jobs.tools.report.gallery import gallery
from beam_jobs.tools.report.markup import Markup, bar, figure, join, more, note, palette, percent, table, tag
from shardwright.errors import listed, size_text
from shardwright.example.schema import Label
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import training_splits

_ROWS = 100
_PATH_KEYS = ("path", "files", "pattern")
_FOLDERS = re.compile(r"""(?<![^\s'"(=\[])(\w+:/)?/(?=\S)([^\s'"/]*( [^\s'"/]+)??/)+""")
_CLASS_SPLITS = 7
_COLUMNS = 240
_yaml = functools.partial(yaml.safe_dump, sort_keys=False, allow_unicode=True, width=1000)
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">"
)


def render(snapshot: Snapshot) -> str:
    name = posixpath.basename(snapshot.folder.root)
    sections = {
        "Splits": _splits(snapshot),
        "Class balance": _classes(snapshot),
        "Samples": gallery(snapshot),
        "Features": contents.features(snapshot),
        "Statistics": contents.measures(snapshot),
        "Shard sizes": _shards(snapshot),
        "Skipped files": _skipped(snapshot),
        "Versions": _versions(snapshot),
        "Recipe": tag("pre", _yaml(_without_paths(snapshot.head.recipe))),
    }
    style = Markup(resources.files(__package__).joinpath("style.css").read_text("utf-8"))
    head = tag("head", _HEAD, tag("title", f"{name} · Shardwright"), tag("style", style))
    main = [tag("section", tag("h2", title), body) for title, body in sections.items() if body]
    return f"<!DOCTYPE html>\n{tag('html', head, tag('body', _header(snapshot, name), *main), lang='en')}\n"


def _header(snapshot: Snapshot, name: str) -> Markup:
    shards = [stored.shard for split in snapshot.shards.values() for stored in split]
    compression = snapshot.head.compression
    stored_as = "stored" if compression == "none" else f"stored, {compression}"
    facts = {
        "samples": figure(sum(shard.records for shard in shards)),
        stored_as: size_text(sum(shard.bytes for shard in shards)),
    }
    counts = {
        "shard": len(shards),
        "source file": len(snapshot.sources),
        "skipped file": len(snapshot.skipped),
    }
    facts |= {what + "s" * (count != 1): figure(count) for what, count in counts.items()}
    missing = snapshot.missing_tasks
    return tag(
        "header",
        tag("p", "Shardwright dataset", class_="kicker"),
        tag("h1", name),
        note(f"Version {snapshot.head.version} · {_when(snapshot.head.time)}"),
        tag("p", f"Incomplete: these tasks have yet to commit: {listed(missing)}.", class_="alert")
        if missing
        else None,
        tag("div", *(tag("div", tag("b", value), what) for what, value in facts.items()), class_="facts"),
    )


def _when(time: str) -> str:
    return time.replace("T", " ").replace("+00:00", " UTC")


def _splits(snapshot: Snapshot) -> Markup:
    counts = {split: sum(shard.records for shard, _ in stored) for split, stored in snapshot.shards.items()}
    total = sum(counts.values()) or 1
    rows = [
        [
            tag("b", split),
            bar(counts[split] / total, colour, percent(counts[split] / total)),
            figure(counts[split]),
            figure(len(shards)),
            size_text(sum(stored.shard.bytes for stored in shards)),
        ]
        for colour, (split, shards) in enumerate(contents.training_first(snapshot).items())
    ]
    counters = [f"{what.replace('`', '')}: {count:,}" for what, count in snapshot.counters.items()]
    where = snapshot.head.recipe.get("where")
    return join(
        table(["Split", "Share", "Samples", "Shards", "Size"], rows[:_ROWS], numeric=(2, 3, 4)),
        more(_ROWS, len(rows), "splits"),
        note("Only the samples where ", tag("code", where), " are kept.") if where else None,
        note("Counted: ", listed(counters), ".") if counters else None,
    )


def _classes(snapshot: Snapshot) -> Markup | None:
    label, weights = snapshot.label, snapshot.class_weights()
    if label is None or not weights:
        return None
    labelled = [split for split in contents.training_first(snapshot) if snapshot.class_counts(split)]
    counts = {split: snapshot.class_counts(split) for split in labelled[:_CLASS_SPLITS]}
    totals = {
        split: sum(s.records for s, _ in snapshot.shards[split]) if label.multilabel else sum(found.values())
        for split, found in counts.items()
    }
    shares = (count / totals[split] for split in counts for count in counts[split].values())
    longest = max(shares, default=0) or 1
    commonest = sorted(weights, key=lambda name: -sum(found.get(name, 0) for found in counts.values()))
    rows = []
    for name in sorted(commonest[:_ROWS], key=list(weights).index):
        bars = []
        for colour, (split, found) in enumerate(counts.items()):
            count = found.get(name, 0)
            share = count / totals[split]
            bars.append(bar(share / longest, colour, figure(count), " ", tag("small", percent(share))))
        rows.append([tag("b", class_title(name, label)), *bars, figure(weights[name])])
    are_many = any(totals[split] > sum(s.records for s, _ in snapshot.shards[split]) for split in counts)
    unlabelled = [split for split, shards in snapshot.shards.items() if shards and split not in labelled]
    return join(
        table([label.feature, *counts, "Weight"], rows, numeric=(len(counts) + 1,)),
        more(len(rows), len(weights), "classes, the commonest,"),
        more(len(counts), len(labelled), "splits"),
        note(" ".join([_scheme(label, snapshot.splits), *label_rules(label)])),
        note("A sample has many labels, such as one for each pixel, and each is counted.")
        if are_many
        else None,
        note(f"No class is counted in {listed(unlabelled)}.") if unlabelled else None,
    )


def _scheme(label: Label, splits: list[str]) -> str:
    if label.scheme == "custom":
        return "Weights are the recipe's own."
    if not (training := training_splits(label, splits)):
        return "There is no training split, so every class weighs 1."
    scheme = "negatives over positives" if label.multilabel else label.scheme.replace("_", " ")
    scheme += f" (exponent {label.exponent:g})" if label.scheme == "power" else ""
    basis = f"the sums of '{label.times}'" if label.times else "the counts"
    return (
        f"Weights: {scheme}, from {basis} in {listed(training)}."
        + (" Each fold has weights of its own." if len(training) > 1 else "")
        + (" The records hold each shard's own." if label.scope == "shard" else "")
    )


def _shards(snapshot: Snapshot) -> Markup | None:
    largest = max((stored.shard.bytes for split in snapshot.shards.values() for stored in split), default=0)
    rows = []
    for colour, (split, stored) in enumerate(contents.training_first(snapshot).items()):
        if sizes := [shard.bytes for shard, _ in stored]:
            columns = [
                tag(
                    "i",
                    style=f"height:{100 * shard.bytes / largest:.1f}%",
                    title=f"{shard.name}: {size_text(shard.bytes)}, {shard.records:,} samples",
                    class_=palette(colour),
                )
                for shard, _ in stored[:: -(-len(stored) // _COLUMNS)]
            ]
            figures = map(size_text, (min(sizes), statistics.median(sizes), max(sizes)))
            rows.append([tag("b", split), tag("div", *columns, class_="columns"), *figures])
    head = ["Split", "Shards, in order", "Smallest", "Median", "Largest"]
    return table(head, rows[:_ROWS], numeric=(2, 3, 4)) if rows else None


def _skipped(snapshot: Snapshot) -> Markup | None:
    rows = [
        [file.key, _without_folders((file.reason or "").replace(f"{file.root}/", ""))]
        for file in snapshot.skipped[:_ROWS]
    ]
    rest = more(_ROWS, len(snapshot.skipped), "files")
    return join(table(["File", "Reason"], rows), rest) if rows else None


def _without_paths(section: Any, is_path: bool = False) -> Any:
    """Shorten the paths in a recipe. Other text with slashes, such as an HDF5 name, stays."""
    if isinstance(section, dict):
        return {key: _without_paths(value, key in _PATH_KEYS) for key, value in section.items()}
    if isinstance(section, list):
        return [_without_paths(item, is_path) for item in section]
    return _without_folders(section) if is_path and isinstance(section, str) else section


def _without_folders(text: str) -> str:
    """Cut each absolute path or URL down to its last name, since a report gets passed on."""
    return _FOLDERS.sub("", text)


def _versions(snapshot: Snapshot) -> Markup:
    rows = [
        [
            tag("b", commit.version),
            _when(commit.time),
            commit.writer,
            figure(len(commit.sources)),
            figure(sum(shard.records for shard in commit.shards)),
            size_text(sum(shard.bytes for shard in commit.shards)),
        ]
        for commit in reversed(snapshot.commits[-_ROWS:])
    ]
    head = ["Version", "Committed", "By", "Files added", "Samples added", "Size added"]
    return join(table(head, rows, numeric=(3, 4, 5)), more(_ROWS, len(snapshot.commits), "versions"))
