"""Sums up a conversion, for programs and for people."""

from dataclasses import dataclass, field
from typing import Literal

from beam_jobs.job.label_text import class_title, label_rules
from beam_jobs.job.load_lines import load_lines
from beam_jobs.job.plan.skipped import bad_state
from beam_jobs.job.stage import Staged
from beam_jobs.wording import WHERE_DROPPED, counted, table
from shardwright.errors import printable, size_text
from shardwright.example.schema import ClassLabel, Feature, Label
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import training_splits

_MOST_FEATURES = 40
_MOST_CLASSES = 20
# "set_aside": a bad file was recorded, and no file was added. "deleted": samples went, and none came.
Action = Literal["created", "appended", "rebuilt", "deleted", "set_aside", "nothing"]


@dataclass(frozen=True)
class SplitSummary:
    """Describes a whole split after the run. In a dry run, `bytes` of new shards is an upper bound."""

    samples: int
    shards: int
    bytes: int
    class_counts: dict[ClassLabel, int]
    first_shard: str | None
    last_shard: str | None
    class_totals: dict[ClassLabel, float] = field(default_factory=dict)  # Sums of the `times` column.


@dataclass(frozen=True)
class Summary:
    """Describes a run. `files_added`, `samples`, `shards` and `bytes` count what it wrote, or would write."""

    output: str
    action: Action
    dry_run: bool
    version: int | None
    files_added: int
    files_skipped: int
    samples: int
    shards: int
    bytes: int
    seconds: float
    splits: dict[str, SplitSummary]
    features: list[Feature]
    class_weights: dict[ClassLabel, float]
    counters: dict[str, int]
    skipped: dict[str, str]  # Why, by path.
    left_out: dict[str, str]  # Why, by the name of the array or column.
    waiting: list[str]
    gone: list[str]
    warnings: list[str] = field(default_factory=list)
    filtered: int = 0  # This run's samples that `where` dropped.
    label: Label | None = None
    target: str | list[str] | None = None
    copies: dict[str, str] = field(default_factory=dict)  # Files not converted, and the original of each.
    newly_skipped: list[str] = field(default_factory=list)  # Those of `skipped` that this run set aside.
    load_with: list[str] = field(default_factory=list)  # Lines of Python, if the run wrote a version.
    samples_deleted: int = 0  # Of sources that have gone or changed, without a rebuild.
    bytes_deleted: int = 0


def summarise(run: Staged, after: Snapshot, committed: bool) -> Summary:
    request, plan, outcome, skipped = run.request, run.plan, run.outcome, run.skipped
    request.warnings.warn(*(f"set aside {file.path}: {file.reason}" for file in skipped))
    dry_run, found = request.options.dry_run, outcome.source_summary if outcome else None
    planned = list(outcome.plan.splits.values()) if outcome else []
    written = outcome.written.shards if outcome else []
    known = set(map(bad_state, run.before.skipped))
    newly_skipped = [file.path for file in skipped if bad_state(file) not in known]
    action = _action(run, committed, bool(newly_skipped))
    return Summary(
        output=request.folder.root,
        action=action,
        dry_run=dry_run,
        version=after.head.version if after.commits else None,
        files_added=len(found.sources) if found else 0,
        files_skipped=len(skipped),
        samples=sum(split.samples for split in planned),
        shards=sum(split.shards for split in planned),
        bytes=sum(split.most_bytes for split in planned) if dry_run else sum(s.bytes for s in written),
        seconds=0,
        splits={split: _of_split(split, after, run) for split in after.shards},
        features=after.features,
        class_weights=_trained_weights(after),
        counters=outcome.source_summary.counters | outcome.plan.counters if outcome else {},
        skipped={file.path: file.reason or "" for file in skipped},
        left_out=found.left_out if found else {},
        waiting=plan.waiting,
        gone=plan.gone,
        warnings=list(request.warnings.texts),
        filtered=outcome.plan.filtered if outcome else 0,
        label=after.label,
        target=after.head.recipe.get("target") if after.commits else None,
        copies={copy.path: copy.copy_of or "" for copy in (*plan.copies, *(found.copied if found else ()))},
        newly_skipped=newly_skipped,
        samples_deleted=plan.removal.samples if plan.removal else 0,
        bytes_deleted=plan.removal.bytes if plan.removal else 0,
        load_with=[] if dry_run or action in ("set_aside", "nothing") else load_lines(after),
    )


def _of_split(split: str, after: Snapshot, run: Staged) -> SplitSummary:
    shards = [shard for shard, _ in after.shards[split]]
    names = [shard.name for shard in shards]
    samples, count, size = sum(s.records for s in shards), len(shards), sum(s.bytes for s in shards)
    if run.request.options.dry_run and run.outcome and (plan := run.outcome.plan.splits.get(split)):
        names += [plan.first_name, plan.last_name]
        samples, count, size = samples + plan.samples, count + plan.shards, size + plan.most_bytes
    first, last = (names[0], names[-1]) if names else (None, None)
    totals = after.class_totals.get(split, {}) if after.label and after.label.times else {}
    return SplitSummary(samples, count, size, after.class_counts(split), first, last, totals)


def _trained_weights(dataset: Snapshot) -> dict[ClassLabel, float]:
    if not dataset.label or dataset.label.scope != "dataset":
        return {}
    counts = dataset.class_counts(*training_splits(dataset.label, dataset.splits))
    return {name: weight for name, weight in dataset.class_weights().items() if counts.get(name)}


def _action(run: Staged, committed: bool, set_aside: bool) -> Action:
    plan, outcome = run.plan, run.outcome
    if (committed or outcome) and (plan.replaced or not plan.kept):
        return "rebuilt" if plan.replaced else "created"
    if outcome and outcome.source_summary.sources:
        return "appended"
    if plan.removal:
        return "deleted"
    # A numbered task's first commit counts even if its share is empty, since it may complete the dataset.
    return "set_aside" if set_aside else "appended" if committed and not outcome else "nothing"


def as_text(summary: Summary) -> str:
    if summary.action == "set_aside":
        files = counted(len(summary.newly_skipped), "file")
        return f"Set aside {files}, and added none to {printable(summary.output)}."
    if summary.action == "nothing":
        return f"Nothing new: {printable(summary.output)} " + (
            f"stays at version {summary.version}." if summary.version else "was not created."
        )
    samples, files = counted(summary.samples, "sample"), counted(summary.files_added, "file")
    amount, size = f"{samples} from {files} in {counted(summary.shards, 'shard')}", size_text(summary.bytes)
    gone = f"{counted(summary.samples_deleted, 'sample')} ({size_text(summary.bytes_deleted)})"
    if summary.dry_run:
        head = f"Dry run: would write {amount} (at most {size} before compression) to {summary.output}."
    else:
        head = "" if summary.action == "deleted" else f"Wrote {amount} ({size}) in {summary.seconds:.1f} s. "
        head += f"{summary.output} is at version {summary.version}."
    if summary.samples_deleted or summary.action == "deleted":
        head += f" {'It would delete' if summary.dry_run else 'Deleted'} {gone} of gone or changed sources."
    counters = [f"{name}: {count:,}" for name, count in summary.counters.items()]
    counters += [f"{WHERE_DROPPED}: {summary.filtered:,}"] if summary.filtered else []
    parts = [
        list(map(printable, [head, *counters])),
        *(part(summary) for part in (_features, _splits, _classes, _how_to_load)),
    ]
    return "\n\n".join("\n".join(lines) for lines in parts if lines)


def _features(summary: Summary) -> list[str]:
    rows = [
        (
            f.name,
            f.dtype,
            str(list(f.shape)).replace("None", "null"),
            f.encoding,
            "may be absent" if f.optional else "",
        )
        for f in summary.features[:_MOST_FEATURES]
    ]
    more = len(summary.features) - len(rows)
    return [
        table([("feature", "dtype", "shape", "encoding", ""), *rows]),
        *([f"and {more:,} more"] if more else []),
    ]


def _splits(summary: Summary) -> list[str]:
    rows = [
        (
            name,
            f"{s.samples:,}",
            f"{s.shards:,}",
            size_text(s.bytes),
            " ... ".join(dict.fromkeys(filter(None, (s.first_shard, s.last_shard)))),
        )
        for name, s in summary.splits.items()
    ]
    return [table([("split", "samples", "shards", "size", "files"), *rows])]


def _classes(summary: Summary) -> list[str]:
    label = summary.label
    found = {name for split in summary.splits.values() for name in split.class_counts}
    classes = list(label.classes) if label and label.classes else sorted(found)
    if not label or not found:
        return []
    rows = [
        (
            class_title(name, label) if label.bins else name,
            *(f"{split.class_counts.get(name, 0):,}" for split in summary.splits.values()),
            *([f"{summary.class_weights.get(name, 1):.4g}"] if summary.class_weights else []),
        )
        for name in classes[:_MOST_CLASSES]
    ]
    more = len(classes) - len(rows)
    head = ("class", *summary.splits, *(["weight"] if summary.class_weights else []))
    return [
        table([head, *rows]),
        *([f"and {more:,} more"] if more else []),
        *map(printable, label_rules(label)),
    ]


def _how_to_load(summary: Summary) -> list[str]:
    return ["Load it with:", *(f"    {line}" for line in summary.load_with)] if summary.load_with else []
