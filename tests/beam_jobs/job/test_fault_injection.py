"""Fail each kind of commit at every storage operation."""

import itertools
import os
import re
import stat
from copy import copy
from functools import cache, partial

import pytest

from beam_jobs.cli import main
from beam_jobs.job import stage
from shardwright.format import source_lists
from shardwright.format.folder import Folder
from tests.beam_jobs.job.faults import SYSTEM_CALLS, before_each, failing_at, put_back
from tests.beam_jobs.job.nightly import (
    assert_figures_are_those_of,
    command,
    comparable,
    contents,
    ids_of,
    litter,
    snapshot_of,
    succeed,
    write_source,
)
from transforms.write import shard_writer


class Scene:
    """A run that is about to happen, with what a reader may see before and after it."""

    def __init__(self, job, kind):
        self.job = job
        self._recounts = kind in ("delete", "window")
        counting = {"weights": {"label": "y"}} if self._recounts else {}
        job.use_recipe(output={"files_per_shard": 1, "statistics": self._recounts}, **counting)
        job.flags.append("--overwrite")
        self.old = None
        self.attempt = job.attempt
        if kind == "first run":
            job.add(1, 2)
            self.new = ids_of(1, 2)
        elif kind == "append":
            job.add(1)
            job.run()
            job.add(2)
            self.old, self.new = ids_of(1), ids_of(1, 2)
        elif kind == "rollback":  # It undoes another, and one name passes from one shard to another.
            for number in (1, 2):
                job.add(number)
                job.run()
            succeed("rollback", job.out, "--to=1")
            job.add(3, 4)
            job.run()
            self.attempt = partial(command, "rollback", job.out, "--to=2")
            self.old, self.new = ids_of(1, 3, 4), ids_of(1, 2)
        elif kind == "compact":  # It merges two shards, and frees a third.
            for number in (1, 2, 3):
                job.add(number)
                job.run()
            succeed("rollback", job.out, "--to=2")
            self.attempt = partial(command, "compact", job.out)
            self.old = self.new = ids_of(1, 2)
        elif kind == "delete":  # One shard is rewritten, one goes, and the last takes its number.
            job.add(1, 2, 3)
            job.run()
            self.attempt = partial(command, "delete", job.out, "--where=105 <= id < 300")
            self.old, self.new = ids_of(1, 2, 3), ids_of(1)[:5] + ids_of(3)
        elif kind == "expire":
            job.add(1, 2)
            job.run()
            succeed("delete", job.out, "--source=01.npz")
            self.attempt = partial(command, "expire", job.out, "--keep=1")
            self.old = self.new = ids_of(2)
        elif kind == "window":  # One source has gone, one is edited, and one is new.
            for numbers in ([1], [2, 3]):
                job.add(*numbers)
                job.run()
            (job.raw / "01.npz").unlink()
            write_source(job.raw / "02.npz", 5)
            job.add(4)
            job.flags.append("--drop-gone")
            self.old, self.new = ids_of(1, 2, 3), ids_of(3, 4, 5)
        else:  # Two shards get new content under their old names, and a third has to go.
            job.add(1, 2, 3)
            job.run()
            (job.raw / "01.npz").unlink()
            write_source(job.raw / "02.npz", 4)
            write_source(job.raw / "03.npz", 5)
            job.flags.append("--drop-gone")
            self.old, self.new = ids_of(1, 2, 3), ids_of(4, 5)
        self._start = self.save()
        self.run()
        self._version = snapshot_of(job.out).head.version
        self._right = comparable(job.out)
        self._checked = set()
        self.seen = []

    def run(self):
        code, _, error = self.attempt()
        assert code == 0, error

    def save(self):
        return contents(self.job.out)

    def restore(self, files=None):
        put_back(self.job.out, self._start if files is None else files)

    def check(self, moment):
        """A reader sees one whole version, and the next run ends in the right bytes with no litter."""
        job = self.job
        found = job.ids() if Folder.find(str(job.out)) else None
        is_new = found is not None and snapshot_of(job.out).head.version == self._version
        assert found == (self.new if is_new else self.old), moment
        self.seen.append("new" if is_new else "old")
        # Many moments leave the same files, but for random names.
        state = frozenset(re.sub(r"(run-|\.)\w{32}|\w{32}(?=\.unplaced)", "", name) for name in self.save())
        if (key := (state, self.seen[-1])) not in self._checked:
            self._checked.add(key)
            if self._recounts:
                assert_figures_are_those_of(job.out, {"train": found})
            code, _, error = self.attempt()
            assert code == 0 or (is_new and "matches nothing" in error), error
            assert comparable(job.out) == self._right, moment
            assert litter(job.out) == [], moment

    def check_all_were_tried(self, at_least):
        assert len(self.seen) >= at_least
        assert [version for version, _ in itertools.groupby(self.seen)] == ["old", "new"]


@pytest.fixture(
    params=["first run", "append", "overwrite", "rollback", "compact", "delete", "expire", "window"]
)
def scene(request, job, monkeypatch):
    monkeypatch.setattr(shard_writer, "INLINE_BYTES", 0)  # So that shards have index files, as large ones do.
    if request.param not in ("first run", "overwrite"):  # Their lists of sources get files too.
        monkeypatch.setattr(source_lists, "MOST_INLINE", 0)
        monkeypatch.setattr(source_lists, "ALWAYS_INLINE", 0)
    parsed = cache(lambda words, parse=main._parse: parse(list(words)))  # Else a fifth of the time.
    monkeypatch.setattr(main, "_parse", lambda words: copy(parsed(tuple(words))))
    return Scene(job, request.param)


def test_an_error_at_every_operation(scene, monkeypatch):
    """For an operation that comes after the pipeline, its staged files are put back, which is far quicker."""
    job, run_pipeline = scene.job, stage.run_pipeline
    recorded = {}

    def run_or_replay(*arguments):
        if recorded:
            (job.out / "_shardwright" / "staging").mkdir(exist_ok=True)
            for name, data in recorded["files"].items():
                (job.out / name).write_bytes(data)
            operations.extend(recorded["operations"][len(operations) :])
            return recorded["outcome"]
        outcome = run_pipeline(*arguments)
        if len(operations) <= number:
            staged = {path.relative_to(job.out): path for path in job.out.glob("*/staging/*.*")}
            files = {name: path.read_bytes() for name, path in staged.items()}
            recorded.update(files=files, operations=list(operations), outcome=outcome)
        return outcome

    for number in itertools.count():
        scene.restore()
        with failing_at(number, str(job.out)) as operations, monkeypatch.context() as patch:
            patch.setattr(stage, "run_pipeline", run_or_replay)
            code, stdout, stderr = scene.attempt()
        if len(operations) <= number:
            break
        assert code == 1 and (not stdout or '"failed"' in stdout), operations[-1]
        assert re.fullmatch(r"error: \S+: Input/output error\n", stderr), operations[-1]
        scene.check(operations[-1])
    assert code == 0
    scene.check_all_were_tried(at_least=30)


def test_a_death_at_every_operation(scene):
    """The files as they are before each system call are what a kill at that moment would leave."""
    scene.restore()
    moments = []
    with before_each(os, SYSTEM_CALLS, lambda *call: moments.append((call, scene.save()))):
        scene.run()
    for call, files in moments:
        scene.restore(files)
        scene.check(call)
    scene.check_all_were_tried(at_least=30)


@pytest.mark.parametrize("scene", ["first run", "append", "overwrite", "compact", "delete"], indirect=True)
def test_data_is_synced_before_the_manifest_that_names_it(scene):
    """A power cut keeps only the content of synced files, and the names in synced folders."""
    scene.restore()
    out = scene.job.out
    synced_files, synced_names, checks = set(), set(), []

    def is_safe(path):
        steps = [path, *(folder for folder in path.parents if folder.is_relative_to(out))]
        return path.stat().st_ino in synced_files and all(
            (step.parent.stat().st_ino, step.name, step.stat().st_ino) in synced_names for step in steps
        )

    def note(call, first, *others):
        if call == "fsync" and stat.S_ISDIR((status := os.fstat(first)).st_mode):
            synced_names.update((status.st_ino, entry.name, entry.inode()) for entry in os.scandir(first))
        elif call == "fsync":
            synced_files.add(status.st_ino)
        elif call == "link":
            data = [*out.glob("*/staging/*.shard"), *out.glob("*/staging/*.index")]
            checks.append(("commit", bool(data) and all(map(is_safe, data))))
            checks.append(("manifest's content", os.stat(first).st_ino in synced_files))
        elif str(others[0] if others else first).endswith(".tfrecord"):
            checks.append(("a change to a shard's name", is_safe(max(out.glob("*/manifest-*")))))
        elif str(first).endswith(".unplaced"):
            new = [path for path in out.glob("*.tfrecord") if path.stat().st_ino in synced_files]
            checks.append(("end of placing", bool(new) and all(map(is_safe, new))))

    with before_each(os, ["fsync", "link", "replace", "unlink"], note):
        scene.run()
    assert len(dict(checks)) == 4
    assert [moment for moment, safe in checks if not safe] == []


def test_a_shard_that_vanishes_from_staging_is_not_committed(job, before_commit):
    job.add(1)
    before_commit(lambda: next(job.out.glob("*/staging/*.shard")).unlink())
    assert "was removed or changed before its commit" in job.refused()
    job.run()
    assert job.ids() == ids_of(1)


def test_an_append_to_a_dataset_that_was_removed_meanwhile_is_not_committed(job, before_commit):
    job.add(1)
    job.run()
    write_source(job.raw / "02.npz", 2)
    before_commit(lambda: next(job.out.glob("*/manifest-*")).unlink())
    code, _, error = job.attempt()
    assert code == 1 and "removed during the run" in error
