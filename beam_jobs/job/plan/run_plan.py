"""Holds what a run plans to do, and tells the user."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from beam_jobs.job.plan.recipe_record import unrecorded_files
from beam_jobs.job.request import Request
from beam_jobs.wording import counted
from shardwright.errors import listed
from shardwright.format.manifest import Commit, Removal, SourceFile
from transforms.core.context import DeletedRows
from transforms.core.files import InputFile

if TYPE_CHECKING:
    from beam_jobs.job.plan.deleted_files import DeletedFiles

_FEW = 5

_log = logging.getLogger("shardwright")


@dataclass(frozen=True)
class RunPlan:
    files: list[InputFile]  # To convert.
    kept: list[Commit]
    found: Mapping[str, InputFile] = field(default_factory=dict)  # The dataset's sources as listed, by key.
    restamped: list[SourceFile] = field(default_factory=list)  # Those that were moved or touched.
    gone: list[str] = field(default_factory=list)

    # A rebuild replaces commits. It is postponed if it has to wait for a file.
    replaced: list[Commit] = field(default_factory=list)
    why_rebuild: list[str] = field(default_factory=list)
    postponed: bool = False

    # A removal takes out gone and edited sources, by key. Once it is done, `kept` lacks their samples.
    removing: frozenset[str] = frozenset()
    dropped: list[str] = field(default_factory=list)  # The paths of those that have gone.
    removal: Removal | None = None

    # What is listed, and not converted.
    waiting: list[str] = field(default_factory=list)  # Still being written.
    skipped: list[SourceFile] = field(default_factory=list)  # Set aside earlier, and unchanged since.
    copies: list[SourceFile] = field(default_factory=list)  # Found by an earlier run, and unchanged since.
    left_out: list[str] = field(default_factory=list)  # Taken out by a rollback, and unchanged since.
    withheld: list[SourceFile] = field(default_factory=list)  # Their records, which a rebuild hands on.
    deleted: "DeletedFiles | None" = None  # If the dataset has deletions.
    deleted_rows: Mapping[str, DeletedRows] = field(default_factory=dict)  # Of the `files`, by path.


def log_plan(request: Request, run_plan: RunPlan) -> None:
    """Log the files that the run leaves out, misses, replaces or finds moved, and why it rebuilds."""
    found, deleted = run_plan.found, run_plan.deleted
    again = [found[key].path for key in sorted(run_plan.removing) if key in found]
    moved = [s.path for s in run_plan.restamped if s.moved_to and not s.moved_to.endswith(s.key)]
    for text, paths in {
        "left out {}, not data by name or inside the output": request.listing.left_out,
        "left out {}, taken out by a rollback and unchanged since": run_plan.left_out,
        "left {} for the next run, modified too recently": run_plan.waiting,
        "dropping the samples of {} that went missing": run_plan.dropped,
        "replacing the samples of {} that changed": again,
        "known by their content, under new names": moved,
    }.items():
        if paths:
            _log.info("%s: %s", text.format(counted(len(paths), "file")), listed(paths, _FEW))
    if gone := sorted(set(run_plan.gone).difference(run_plan.dropped)):
        request.warnings.warn(
            f"{counted(len(gone), 'source file')} gone from the inputs, "
            f"with the samples {'dropped' if run_plan.replaced else 'kept'}: {listed(gone)}"
        )
    if deleted and deleted.whole:  # Else every night's log would repeat a name that was to be erased.
        _log.info(
            "left out %s whose samples were deleted (see --verbose)", counted(len(deleted.whole), "file")
        )
        _log.debug("those are: %s", listed(sorted(deleted.whole)))
    if deleted and deleted.edited:
        request.warnings.warn(
            f"left out {listed(deleted.edited, _FEW)}: a source of that name was deleted, and the content "
            "may differ now. If it does not hold the deleted samples, --forget-deleted converts it."
        )
    if run_plan.files and run_plan.kept and (names := unrecorded_files(run_plan.kept[-1], request.record)):
        _log.info(
            "your code reads %s, which the dataset watches from now on. If that has changed since the "
            "last run, use --rebuild.",
            listed(names, _FEW),
        )
    if run_plan.replaced:
        _log.info("rebuilding, since %s", "; ".join(run_plan.why_rebuild[:_FEW]))
