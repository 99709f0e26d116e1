"""Logs what a run guessed or left out, and judges the dataset that it is about to commit."""

import base64
import json
import logging
import struct
import unicodedata
from collections import Counter, defaultdict

from beam_jobs.job.plan.recipe_record import unrecorded_files
from beam_jobs.job.plan.run_plan import RunPlan
from beam_jobs.job.request import Request
from beam_jobs.job.warning_log import strict_error
from beam_jobs.pipeline import Outcome
from beam_jobs.wording import counted
from shardwright.errors import ShardwrightError, listed
from shardwright.example.schema import USUAL_SPLITS, ClassLabel
from shardwright.format.manifest import READING_RULES
from shardwright.format.snapshot import Snapshot
from shardwright.format.weights import training_splits
from transforms.checks.paths import doubt_about_splits
from transforms.read.content import row_digest
from transforms.recipe.source import COLUMN_ORDER

_EXACT_IN_FLOAT32 = 2**24
_FEW = 5
_MEANT = "If that is meant, list all classes in weights.classes."
_ENOUGH_TO_MISS_A_CLASS = 10  # Samples. Nobody expects every class in a smaller split.

_log = logging.getLogger("shardwright")


def log_plan(request: Request, run_plan: RunPlan) -> None:
    """Log the files that the run leaves out, misses or finds moved, why it rebuilds, and doubtful names."""
    if left_out := request.listing.left_out:
        _log.info(
            "left out %s, not data by name or inside the output: %s",
            counted(len(left_out), "file"),
            listed(left_out, _FEW),
        )
    if run_plan.left_out:
        _log.info(
            "left out %s, taken out by a rollback and unchanged since: %s",
            counted(len(run_plan.left_out), "file"),
            listed(run_plan.left_out, _FEW),
        )
    if run_plan.waiting:
        _log.info(
            "left %s for the next run, modified too recently: %s",
            counted(len(run_plan.waiting), "file"),
            listed(run_plan.waiting, _FEW),
        )
    if run_plan.gone and run_plan.removing and request.options.drop_gone:
        gone = run_plan.gone
        _log.info("dropping the samples of %s: %s", counted(len(gone), "gone file"), listed(gone, _FEW))
    elif run_plan.gone:
        fate = "dropped" if run_plan.replaced else "kept"
        request.warnings.warn(
            f"{counted(len(run_plan.gone), 'source file')} gone from the inputs, "
            f"with the samples {fate}: {listed(run_plan.gone)}"
        )
    if again := [run_plan.found[key].path for key in sorted(run_plan.removing) if key in run_plan.found]:
        _log.info("replacing the samples of %s: %s", counted(len(again), "changed file"), listed(again, _FEW))
    if run_plan.deleted and run_plan.deleted.whole:
        paths = sorted(run_plan.deleted.whole)
        _log.info(
            "left out %s whose samples were deleted: %s", counted(len(paths), "file"), listed(paths, _FEW)
        )
    if run_plan.deleted and (edited := run_plan.deleted.edited):
        request.warnings.warn(
            f"left out {listed(edited, _FEW)}: a source at that path was deleted, and the content has "
            "changed since. If it no longer holds the deleted samples, --forget-deleted converts it."
        )
    if run_plan.files and run_plan.kept and (names := unrecorded_files(run_plan.kept[-1], request.record)):
        _log.info(
            "your code reads %s, which the dataset watches from now on. If that has changed since the "
            "last run, use --rebuild.",
            listed(names, _FEW),
        )
    if moved := [s for s in run_plan.restamped if s.moved_to and not s.moved_to.endswith(s.key)]:
        _log.info(
            "known by their content, under new names: %s", listed((source.path for source in moved), _FEW)
        )
    if run_plan.replaced:
        _log.info("rebuilding, since %s", "; ".join(run_plan.why_rebuild[:_FEW]))


def judge_outcome(request: Request, run_plan: RunPlan, outcome: Outcome, after: Snapshot) -> None:
    """Log the pipeline's guesses and warnings, or under --strict refuse them. `after` has the draft."""
    for notice in (*request.listing.notices, *outcome.source_summary.notices[: 4 * _FEW]):
        _log.info("%s", notice)
    _log_findings(after, outcome)
    before = Snapshot(after.folder, run_plan.kept)
    if before.features:
        _refuse_split_names(request, after, outcome)
        _refuse_unplaced_rows(before, after)
    if (doubt := _doubt_about_scheme(after)) and not _doubt_about_scheme(before):
        raise ShardwrightError(doubt)
    about_dataset = _about_dataset(after, outcome)
    about_run = _about_run(before, after, outcome)
    if request.options.strict:
        # What was true of the dataset before is not this run's doing, and would stop every night.
        standing = _about_dataset(before, outcome) if before.features else []
        if warnings := [*about_run, *(text for text in about_dataset if text not in standing)]:
            raise strict_error(warnings)
    request.warnings.warn(*about_run, *about_dataset)


def _log_findings(after: Snapshot, outcome: Outcome) -> None:
    found = outcome.source_summary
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


def _about_run(before: Snapshot, after: Snapshot, outcome: Outcome) -> list[str]:
    found = outcome.source_summary
    warnings = [
        *found.warnings[: 4 * _FEW],
        *outcome.plan.warnings,
        *_about_renumbering(before, after),
    ]
    if len(found.warnings) > 4 * _FEW:
        warnings.append(f"{len(found.warnings) - 4 * _FEW} more warnings about the sources are not shown.")
    always_there = {feature.name for feature in before.features if not feature.optional}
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


def _about_renumbering(before: Snapshot, after: Snapshot) -> list[str]:
    """Warn if the numbers of text classes, which are their places in `Dataset.classes`, have shifted."""
    old, new = list(before.class_weights()), list(after.class_weights())
    if not old or not isinstance(old[0], str) or new[: len(old)] == old or before.missing_tasks:
        return []
    return [
        f"new classes change the numbers of old ones: the order was {listed(old)}, and is {listed(new)}. "
        "A model that was trained before no longer fits. Fix the order with weights.classes, old ones first, "
        "and --overwrite."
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
    if any(split in keys for split in USUAL_SPLITS) and (
        doubt := doubt_about_splits(request.recipe, [source.path for source in after.each_source()])
    ):
        raise ShardwrightError(str(doubt))


def _refuse_unplaced_rows(before: Snapshot, after: Snapshot) -> None:
    """Refuse rows that load the same file as an old table that can no longer be read, and so may leak."""
    splits = after.head.recipe.get("splits", {})
    if before.reading_rules >= READING_RULES or not (splits.get("fractions") or splits.get("folds")):
        return
    tables = (source for source in after.head.sources if source.row_digests)
    rows = {row for s in tables for (row,) in struct.iter_unpack("8s", base64.b64decode(s.row_digests or ""))}
    for table in (source for source in after.each_source() if not source.row_digests) if rows else ():
        for name, stamp in table.linked.items():
            if row_digest([stamp]) in rows:
                raise ShardwrightError(
                    f"a new row loads the same content as {name} of {table.path}, and the release that "
                    "converted that did not record its row. To keep both in one split, use --rebuild."
                )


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
