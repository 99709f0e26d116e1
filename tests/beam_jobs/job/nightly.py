"""A folder that files arrive in, the command that converts it, and ways to look at the result."""

import contextlib
import io
import json
import os
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import shardwright
from beam_jobs.cli.main import main
from beam_jobs.job.upkeep.history import history
from shardwright.format.folder import Folder
from shardwright.format.sidecars import all_sidecar_names
from shardwright.format.snapshot import Snapshot, read_commit
from shardwright.io import storage

ROWS = 6


def ids_of(*numbers):
    return [number * 100 + row for number in numbers for row in range(ROWS)]


def write_source(path, number, **arrays):
    """Each sample has an id of its own. The file is an hour old."""
    ids = np.array(ids_of(number))
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.savez(file, **{"id": ids, "x": np.stack([ids / 7, -ids / 3], 1), "y": ids % 3 // 2} | arrays)
    return aged(path)


def aged(path):
    then = time.time_ns() - 3600 * 10**9
    os.utime(path, ns=(then, then))
    return path


def stored_ids(output, version=None):
    dataset = shardwright.open_dataset(output, version)
    return {split: [int(sample["id"]) for sample in dataset.samples(split)] for split in dataset.splits}


def all_ids(output, version=None):
    return sorted(id for ids in stored_ids(output, version).values() for id in ids)


def assert_figures_are_those_of(output, ids_by_split):
    """Counts, balanced weights and statistics, worked out here from the samples that `write_source` gives."""
    dataset = shardwright.open_dataset(output)
    counts = {split: Counter(id % 3 // 2 for id in ids) for split, ids in ids_by_split.items()}
    trained = counts["train"]
    balanced = {name: trained.total() / (len(trained) * count) for name, count in trained.items()}
    assert dataset.class_weights() == pytest.approx(
        {name: 1 for own in counts.values() for name in own} | balanced
    )
    for split, ids in ids_by_split.items():
        assert dataset.class_counts(split) == counts[split]
        if ids:
            found = dataset.statistics(split)["id"]
            assert (found.count, found.min, found.max) == (len(ids), min(ids), max(ids))
            assert (found.mean, found.std) == pytest.approx((np.mean(ids), np.std(ids)))


def contents(output):
    """Each file's bytes, by its path below the folder."""
    root = str(output)
    return {file.path[len(root) + 1 :]: storage.read_bytes(file.path) for file in storage.list_files(root)}


def comparable(output):
    """The same for two runs of one command: manifests are left without their run's id, time and checksum."""
    return {
        name: json.loads(data) | {"run": None, "time": None, "checksum": None}
        if "manifest-" in name
        else data
        for name, data in contents(output).items()
    }


def snapshot_of(output):
    return Snapshot.load(Folder.find(str(output)))


def litter(output):
    """Files that the newest version does not account for, and empty folders."""
    snapshot = snapshot_of(output)
    folder = snapshot.folder
    shards = [shard for commit in snapshot.commits for shard in commit.shards]
    versions = history(folder)
    heads = [read_commit(folder, each.version) for each in versions if each.reachable]
    reachable = [commit for head in heads for commit in Snapshot.ending_in(folder, head).commits]
    placed = {(commit.version, shard) for commit in snapshot.commits for shard in commit.shards}
    retired = [(c, shard) for c in reachable for shard in c.shards if (c.version, shard) not in placed]
    listed = [read_commit(folder, each.version) for each in versions]
    known = {
        *(folder.manifest(v) for commit in listed for v in (*commit.kept_versions, commit.version)),
        *map(folder.shard, shards),
        *(folder.source_list(file.name) for commit in reachable for file in commit.lists.values()),
        *(folder.retired(commit, shard) for commit, shard in retired),
        *(folder.index(shard) for _, shard in retired if shard.index is None),
        *(folder.index(shard) for shard in shards if shard.index is None),
        *(storage.join(folder.root, name) for name in all_sidecar_names(snapshot)),
    }
    empty = [str(path) for path in Path(output).rglob("*") if path.is_dir() and not any(path.iterdir())]
    return [file.path for file in storage.list_files(folder.root) if file.path not in known] + empty


def command(*words):
    """The exit code, stdout and stderr."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(stdout), contextlib.redirect_stderr(stderr):
        code = main([str(word) for word in words])
    return code, stdout.getvalue(), stderr.getvalue()


def succeed(*words):
    code, stdout, stderr = command(*words)
    assert code == 0, stderr
    return stdout


class Nightly:
    def __init__(self, base):
        self.base = Path(base)
        self.raw = self.base / "raw"
        self.out = self.base / "out"
        self.raw.mkdir(parents=True, exist_ok=True)
        self.flags = []

    def add(self, *numbers):
        return [write_source(self.raw / f"{number:02d}.npz", number) for number in numbers]

    def add_text(self, name, text):
        (self.raw / name).write_text(text)
        return aged(self.raw / name)

    def use_recipe(self, **recipe):
        (self.base / "recipe.yaml").write_text(json.dumps({"version": 1, **recipe}))
        self.flags = ["--recipe", self.base / "recipe.yaml"]

    def arguments(self, *flags, inputs=None, out=None):
        inputs = [self.raw] if inputs is None else inputs
        return [str(word) for word in ("convert", *inputs, "-o", out or self.out, *self.flags, *flags)]

    def attempt(self, *flags, **places):
        """The exit code, stdout and stderr."""
        return command(*self.arguments("--json", "--workers=1", *flags, **places))

    def run(self, *flags, **places):
        code, stdout, stderr = self.attempt(*flags, **places)
        assert code == 0, stderr
        return json.loads(stdout)

    def refused(self, *flags, code=1, **places):
        """The error of a run that must fail and leave the output as it was."""
        before = contents(self.out)
        found, stdout, stderr = self.attempt(*flags, **places)
        assert found == code, stderr
        assert not stdout or json.loads(stdout)["exit_code"] == code
        assert "Traceback" not in stderr
        assert {name: data for name, data in contents(self.out).items() if "/staging" not in name} == {
            name: data for name, data in before.items() if "/staging" not in name
        }
        return stderr

    def ids(self, version=None):
        return all_ids(self.out, version)
