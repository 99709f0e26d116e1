"""Judges the dataset that a run is about to commit: logs its guesses, warns of it, or refuses it."""

import json
import logging
import unicodedata
from collections import Counter, defaultdict

from beam_jobs.job.label_text import about_renumbering
from beam_jobs.job.request import Request
from beam_jobs.job.stage import Staged
from beam_jobs.pipeline import Outcome
from beam_jobs.wording import counted, itemised
from shardwright.errors import ShardwrightError, listed
from shardwright.example.schema import ClassLabel
from shardwright.format.manifest import READING_RULES, Commit
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import training_splits
from transforms.checks.file_kinds import SPLIT_WORDS
from transforms.checks.paths import doubt_about_splits
from transforms.recipe.source import COLUMN_ORDER

_EXACT_IN_FLOAT32 = 2**24
_FEW = 5
_MEANT = "If that is meant, list all classes in weights.classes."
_ENOUGH_TO_MISS_A_CLASS = 10  # Samples. Nobody expects every class in a smaller split.

_log = logging.getLogger("shardwright")


def judge(run: Staged, draft: Commit) -> Snapshot:
    """Return the dataset as the draft would leave it. Warn of any doubt, or under --strict refuse it."""
    request, outcome, kept = run.request, run.outcome, run.kept
    after = Snapshot(request.folder, [*kept.commits, draft])
    if run.plan.removal:
        from beam_jobs.job.rewrite.removal import check_totals

        if not (after.samples or (outcome and outcome.plan.splits)):
            raise ShardwrightError(
                f"{after.folder.root}: every source that gave a sample has gone or changed, and none "
                "would be left, so nothing was dropped. To be rid of the dataset, remove its folder."
            )
        check_totals(after)
    about_run = about_renumbering(run.before if run.plan.removal else kept, after)
    about_dataset, standing = list[str](), list[str]()
    if outcome:
        _log_findings(request, after, outcome)
        if kept.features:
            _refuse_split_names(request, after, outcome)
        if kept.reading_rules < READING_RULES:
            from beam_jobs.job.plan.earlier_releases import refuse_unplaced_rows

            refuse_unplaced_rows(after)
        if (doubt := _doubt_about_scheme(after)) and not _doubt_about_scheme(kept):
            raise ShardwrightError(doubt)
        about_run, about_dataset = _about_run(kept, outcome) + about_run, _about_dataset(after, outcome)
        # What was true of the dataset before is not this run's doing, and would stop every night.
        standing = _about_dataset(kept, outcome) if request.options.strict and kept.features else []
    if request.options.strict and (new := [*about_run, *(w for w in about_dataset if w not in standing)]):
        raise ShardwrightError(
            f"--strict allows no warning about the data, and this run has {counted(len(new), 'warning')}:"
            f"{itemised(new)}\nNothing was committed."
        )
    request.warnings.warn(*about_run, *about_dataset)
    return after


def _log_findings(request: Request, after: Snapshot, outcome: Outcome) -> None:
    found = outcome.source_summary
    for notice in (*request.listing.notices, *found.notices[: 4 * _FEW]):
        _log.info("%s", notice)
    by_reason = defaultdict(list)
    for name, why in found.left_out.items():
        by_reason[why].append(name)
    for why, names in list(by_reason.items())[:_FEW]:
        _log.info("left out %s: %s", listed(names), why)
    guesses = [
        f"{key}: {' or '.join(json.dumps(value, ensure_ascii=False) for value in values[:_FEW])}"
        for key, values in found.guesses.items()
        if key != COLUMN_ORDER  # No recipe key.
    ]
    if found.label and found.label.one_hot and "one_hot" not in after.head.recipe["weights"]:
        guesses.append("weights.one_hot: true")
    if guesses:
        _log.info("found from the files (a recipe can set them): %s", "; ".join(guesses))
    if copies := [f"{copy.path} = {copy.copy_of}" for copy in found.copied]:
        _log.info(
            "left out %s with the content of another (`source: {copies: keep}` converts both): %s",
            counted(len(copies), "file"),
            listed(copies, _FEW),
        )
    if outcome.written.resumed:
        _log.info("kept %s of an earlier, unfinished run", counted(outcome.written.resumed, "shard"))


def _about_run(before: Snapshot, outcome: Outcome) -> list[str]:
    found = outcome.source_summary
    warnings = [*found.warnings[: 4 * _FEW], *outcome.plan.warnings]
    if len(found.warnings) > 4 * _FEW:
        warnings.append(f"{len(found.warnings) - 4 * _FEW} more warnings about the sources are not shown.")
    always_there = {feature.name for feature in before.features if not feature.optional}
    if found.label:  # Only a whole split can lack it, which has a notice of its own.
        always_there -= {found.label.feature, found.label.stored_as}
    if gaps := [f.name for f in found.features if f.optional and f.name in always_there]:
        warnings.append(f"the new files have empty cells in {listed(gaps)}, so some records now lack them.")
    return warnings


def _about_dataset(dataset: Snapshot, outcome: Outcome) -> list[str]:
    if dataset.missing_tasks:
        return []
    # A dry run's draft has no shards.
    planned = outcome.plan.splits if dataset.head.sources and not dataset.head.shards else {}
    sizes = {
        split: sum(shard.records for shard, _ in shards) + (planned[split].samples if split in planned else 0)
        for split, shards in dataset.shards.items()
    }
    return [
        *_about_classes(dataset, outcome),
        *_about_rare_classes(dataset, sizes),
        *(f"the split {split} has no samples.{_why_empty(dataset)}" for split in sizes if not sizes[split]),
    ]


def _about_rare_classes(dataset: Snapshot, sizes: dict[str, int]) -> list[str]:
    """Warn of the classes that chance has kept out of a split, and that stratifying would put there."""
    splits = dataset.head.recipe.get("splits", {})
    if splits.get("stratify") or dataset.head.part or not (splits.get("fractions") or splits.get("folds")):
        return []
    counts = {split: dataset.class_counts(split) for split in sizes}
    totals = sum(map(Counter, counts.values()), Counter[ClassLabel]())
    samples = sum(sizes.values())
    if totals.total() != samples:  # Labels by element cannot be stratified.
        return []
    warnings = []
    for split, size in sizes.items():
        share = splits.get("fractions", {}).get(split, size / max(samples, 1))
        due = [name for name, total in totals.items() if total >= len(sizes) and total * share >= 0.5]
        if size >= _ENOUGH_TO_MISS_A_CLASS and (absent := sorted(set(due) - counts[split].keys())):
            warnings.append(
                f"the split {split} has no sample of the classes {listed(absent)}. "
                "Give each split its share with --stratify (`splits: {stratify: true}`)."
            )
    return warnings


def _why_empty(after: Snapshot) -> str:
    splits, explode = after.head.recipe.get("splits", {}), after.head.recipe.get("explode")
    if "fractions" in splits and "by" not in splits and isinstance(explode, dict):
        return " Tiles go by file, so that a volume stays in one split; --split-by sample parts them."
    return ""


def _refuse_split_names(request: Request, after: Snapshot, outcome: Outcome) -> None:
    """Refuse an append such as test.csv to a dataset of train.csv, which the listing alone cannot show."""
    if "splits" in after.head.recipe or outcome.source_summary.splits:
        return
    keys = "/".join(source.key for source in after.head.sources).lower()
    if any(split in keys for split in SPLIT_WORDS) and (
        doubt := doubt_about_splits(request.recipe, [source.path for source in after.each_source()])
    ):
        raise ShardwrightError(str(doubt))


def _doubt_about_scheme(dataset: Snapshot) -> str | None:
    """Find a misspelt class among the recipe's own weights: one that no sample has, beside one not named."""
    if (label := dataset.label) is None or not label.custom or dataset.missing_tasks:
        return None
    classes, weighted = dataset.class_counts(*dataset.splits).keys(), {name for name, _ in label.custom}
    if (strays := weighted - classes - set(label.classes)) and (unlisted := classes - weighted):
        whole = dict(label.custom) | dict.fromkeys(sorted(unlisted), 1)
        return (
            f"weights.scheme names {listed(sorted(strays))}, which no sample has, and not "
            f"{listed(sorted(unlisted))}. Correct the spelling or, if those are to weigh 1, list all: "
            f"`weights: {{scheme: {json.dumps(whole, ensure_ascii=False)}}}`."
        )
    return None


def _about_classes(after: Snapshot, outcome: Outcome) -> list[str]:
    label = after.label
    if label is None:
        return []
    training = training_splits(label, after.splits)
    if not training:
        return [
            f"there is no split {label.split or 'train'} to take weights from. Name one in weights.split."
        ]
    split, counts = listed(training), after.class_counts(*training)
    warnings = []
    unseen = {name for other in after.splits for name in after.class_counts(other)} - counts.keys()
    if unseen and label.scope == "dataset" and not label.classes:
        warnings.append(
            f"{split} has no sample of the classes {listed(sorted(unseen))}, so their weight is 1. {_MEANT}"
        )
    classes = counts.keys() | unseen
    spellings = defaultdict(list)
    for name in () if label.classes else sorted(classes):
        spellings[unicodedata.normalize("NFKC", str(name)).casefold().strip()].append(name)
    if alike := [" and ".join(map(ascii, names)) for names in spellings.values() if len(names) > 1]:
        warnings.append(
            f"some classes differ only in spelling, and are counted apart: {listed(alike, _FEW)}. {_MEANT}"
        )
    largest = outcome.written.largest_count if label.scope == "shard" else max(counts.values(), default=0)
    if label.scheme == "count" and label.stored_as and largest > _EXACT_IN_FLOAT32:
        warnings.append(
            f"'{label.stored_as}' is float32, which rounds counts above 2^24; the largest is {largest}."
        )
    return warnings
