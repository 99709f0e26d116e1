"""Gives a command such as `delete` or `compact` a dataset to itself, and commits what it makes of it."""

import contextlib
import os
import uuid
from collections.abc import Iterator, Sequence

from beam_jobs.job.commit import locks
from beam_jobs.job.commit.publish import publish, recover, refuse_foreign_files
from beam_jobs.job.logs import crash_logs_in
from beam_jobs.job.rewrite.rewriter import Rewriter
from beam_jobs.runners import Runner
from shardwright.errors import ShardwrightError
from shardwright.format.folder import Folder, Staging
from shardwright.format.manifest import Commit, Part
from shardwright.format.snapshot import Snapshot, find_dataset
from shardwright.io import storage


@contextlib.contextmanager
def transaction_on(output: str | os.PathLike[str]) -> Iterator["Transaction"]:
    """Hold the dataset's lock. Raise OutputBusyError if a run or a numbered task is writing to it."""
    folder = find_dataset(output)
    with locks.hold(folder, locks.run_lock(None)) as check_lock, crash_logs_in(folder):
        yield Transaction(folder, check_lock)


class Transaction:
    def __init__(self, folder: Folder, check_lock: locks.Check) -> None:
        self._folder, self._check_lock = folder, check_lock
        for task in folder.staged_tasks():
            with self.lock_of(task):
                pass
        if (snapshot := recover(folder)) is None:
            raise ShardwrightError(f"{folder.root}: the dataset was removed.")
        self.snapshot = snapshot  # Follows each commit.

    def lock_of(self, task: int | None) -> contextlib.AbstractContextManager[object]:
        """Hold a numbered task's lock, beside the dataset's own."""
        return contextlib.nullcontext() if task is None else locks.hold(self._folder, locks.run_lock(task))

    @contextlib.contextmanager
    def staging(self, part: Part | None) -> Iterator[Staging]:
        """Take a part's staging folder. It is removed afterwards, unless a commit has files waiting in it."""
        staging = self._folder.staging(part.task if part else None)
        with self.lock_of(part.task if part else None):
            try:
                yield staging
            except BaseException:
                with contextlib.suppress(OSError):
                    if not any(name.endswith(".unplaced") for name in storage.list_names(staging.path)):
                        storage.remove_tree(staging.path)
                raise
            storage.remove_tree(staging.path)

    @contextlib.contextmanager
    def rewriter(self, part: Part | None, runner: Runner, dry_run: bool = False) -> Iterator[Rewriter]:
        """Take a part's staging folder for pipelines. A dry run gets only scratch, and leaves the rest."""
        staging = self._folder.staging(part.task if part else None)
        scratch = staging.scratch(uuid.uuid4().hex)
        with contextlib.ExitStack() as stack:
            if dry_run:
                stack.callback(storage.remove_empty_folders, staging.path, up_to=self._folder.bookkeeping)
                stack.callback(storage.remove_tree, scratch)
            else:
                stack.enter_context(self.staging(part))
            yield Rewriter.of(self.snapshot, runner, None if dry_run else staging, scratch)

    def commit(self, draft: Commit, kept: Sequence[Commit]) -> None:
        def keep(current: Snapshot) -> Sequence[Commit]:
            if not current.commits or current.head.run != self.snapshot.head.run:
                raise ShardwrightError(f"{self._folder.root}: another run has committed first. Run again.")
            refuse_foreign_files(current, [*kept, draft])
            return kept

        self._check_lock()
        self.snapshot = publish(self._folder, draft, keep, self.snapshot)
