"""Finds the record files at a user's paths, and the manifests and sidecars that describe them."""

import functools
import logging
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from beam_jobs.tools.inputs import tfds
from beam_jobs.tools.inputs.names import is_hidden, is_record_name, is_sidecar_name, split_in
from beam_jobs.tools.inputs.record_file import Owner, RecordFile
from beam_jobs.tools.inputs.tfds import Declared, TfdsFolder
from shardwright.errors import DamageError, ShardwrightError, UsageError, did_you_mean, listed, natural_order
from shardwright.format.folder import BOOKKEEPING, Folder
from shardwright.format.numpytf_meta import SUFFIX, read_meta
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from shardwright.reader.shards import ShardReader
from shardwright.tfrecord.reader import holds_records
from transforms.read import globbing

_MANIFEST = re.compile(rf"(.*)/(?:{BOOKKEEPING}|\.([^/]+)\.shardwright)/manifest-\d+\.json")
_Found = TypeVar("_Found")


@dataclass
class Selected:
    """The record files at the paths that a user gave, and what was found wrong on the way."""

    files: list[RecordFile] = field(default_factory=list)
    datasets: list[Snapshot] = field(default_factory=list)  # Those given whole.
    tfds_folders: list[TfdsFolder] = field(default_factory=list)  # The same.
    named: set[str] = field(default_factory=set)  # Files that were given by name.
    ignored: list[str] = field(default_factory=list)  # Files of a folder or glob that hold no records.
    missing: list[str] = field(default_factory=list)  # A sentence for each absent file that TFDS names.
    damaged: list[str] = field(default_factory=list)  # A sentence for each unreadable manifest or sidecar.

    @property
    def only_dataset(self) -> Snapshot | None:
        """Return the dataset, if one was given whole and nothing else."""
        snapshot = self.datasets[0] if len(self.datasets) == 1 else None
        alone = all(file.owner and file.owner.snapshot is snapshot for file in self.files)
        return snapshot if alone else None

    @property
    def only_tfds_folder(self) -> TfdsFolder | None:
        folder = self.tfds_folders[0] if len(self.tfds_folders) == 1 else None
        return folder if folder and all(file.path in folder.shards for file in self.files) else None


def select(paths: Sequence[str]) -> Selected:
    """Find the files in the order of `paths`, each once. A dataset's go by split, and others by name."""
    finder = _Finder()
    for path in paths:
        finder.add(storage.absolute(path), alone=len(paths) == 1)
    selected = finder.selected
    selected.files = list({file.path: file for file in selected.files}.values())
    if selected.only_dataset or selected.only_tfds_folder:
        splits = list(dict.fromkeys(file.split for file in selected.files))
        selected.files.sort(key=lambda file: splits.index(file.split))
    if not (selected.files or selected.datasets or selected.missing or selected.damaged):
        others = f" These are not: {listed(selected.ignored, 5)}." if selected.ignored else ""
        raise ShardwrightError(f"there are no TFRecord files in {listed(paths, 5)}.{others}")
    return selected


def select_for_reading(paths: Sequence[str], split: str | None) -> Selected:
    """Find the files of one split or all. Damaged bookkeeping is an error, and a missing part a warning."""
    selected = select(paths)
    if selected.damaged:
        raise DamageError(selected.damaged[0])
    warnings = [*selected.missing, *filter(None, map(missing_tasks, selected.datasets))]
    for warning in warnings:
        logging.getLogger("shardwright").warning("%s", warning)
    if split is not None:
        known = {file.split for file in selected.files if file.split}
        known.update(name for snapshot in selected.datasets for name in snapshot.splits)
        if split not in known:
            raise UsageError(
                f"there is no split '{split}'.{did_you_mean(split, known)} "
                f"The splits are: {listed(sorted(known))}."
            )
        selected.files = [file for file in selected.files if file.split == split]
    return selected


def missing_tasks(snapshot: Snapshot) -> str | None:
    if not (tasks := snapshot.missing_tasks) or snapshot.head.part is None:
        return None
    which = f"task {tasks[0]}" if len(tasks) == 1 else f"tasks {listed(tasks, 64)}"
    return (
        f"{snapshot.folder.root}: the part of {which} is missing, of {snapshot.head.part.of} tasks. "
        "Run what is left."
    )


class _Finder:
    def __init__(self) -> None:
        self.selected = Selected()
        self._snapshot = functools.cache(self._load_snapshot)
        self._shards = functools.cache(self._list_shards)
        self._tfds = functools.cache(lambda root: self._try(lambda: tfds.read_tfds(root)))
        self._names = functools.cache(lambda folder: set(self._try(lambda: storage.list_names(folder)) or ()))

    def add(self, path: str, *, alone: bool) -> None:
        if self._add_dataset(path):
            return
        matches = globbing.expand(path)
        paths = sorted((file.path for file in matches.files), key=natural_order)
        if matches.kind == "file" and (paths or self._shard(path)):
            # A shell's `folder/*` names the sidecars too.
            if alone or not is_sidecar_name(path):
                self.selected.named.add(path)
                self.selected.files.append(self._describe(path))
        elif matches.kind == "folder":
            # In a subfolder of a dataset, the manifest also knows the shards that are not there.
            for root in _ancestors(path):
                shards = self._shards(root).values()
                self.selected.files += [shard for shard in shards if storage.is_within(shard.path, path)]
            self._add_files(matches.root, self._add_whole_folders(paths))
        elif paths:
            self._add_files(matches.root, paths)
        else:
            raise UsageError(
                f"{path}: {'no file matches' if matches.kind == 'glob' else 'no such file or folder'}."
            )

    def _add_dataset(self, root: str) -> bool:
        snapshot = self._snapshot(root)
        if snapshot and not any(snapshot is known for known in self.selected.datasets):
            self.selected.datasets.append(snapshot)
            self.selected.files += self._shards(root).values()
        return snapshot is not None

    def _add_whole_folders(self, paths: list[str]) -> list[str]:
        """Add the datasets among these files, and return the files outside them."""
        manifests = filter(None, map(_MANIFEST.fullmatch, paths))
        roots = dict.fromkeys(storage.join(m[1], m[2]) if m[2] else m[1] for m in manifests)
        datasets = [root for root in roots if self._add_dataset(root)]
        paths = [path for path in paths if not any(storage.is_within(path, root) for root in datasets)]
        present = set(paths)
        for path in paths:
            folder = self._tfds(storage.parent(path)) if posixpath.basename(path) == tfds.INFO else None
            if folder and folder not in self.selected.tfds_folders:
                self.selected.tfds_folders.append(folder)
                self.selected.missing += [
                    f"{shard}: this file is missing, and {tfds.INFO} names it."
                    for shard in folder.shards
                    if shard not in present
                ]
        return paths

    def _add_files(self, root: str, paths: list[str]) -> None:
        paths = [path for path in paths if not is_hidden(path[len(root) :]) and not is_sidecar_name(path)]
        certain = {path for path in paths if is_record_name(path) or self._shard(path) or holds_records(path)}
        # An empty or damaged file is known by its neighbours: `data.7` beside `data.6`.
        series = set(map(_without_digits, certain))
        for path in paths:
            if _without_digits(path) in series:
                self.selected.files.append(self._describe(path))
            else:
                self.selected.ignored.append(path)

    def _describe(self, path: str) -> RecordFile:
        if shard := self._shard(path):
            return shard
        folder, name = posixpath.split(path)
        names = self._names(folder)
        for described in [self._tfds(folder) if tfds.INFO in names else None, *self.selected.tfds_folders]:
            if described and path in described.shards:
                return RecordFile(path, *described.shards[path], tfds.INFO, described.features)
        meta = self._try(lambda: read_meta(path)) if name + SUFFIX in names else None
        if meta is None:
            return RecordFile(path, split_in(path))
        declared = {feature: Declared(dtype, None, "tensor") for feature, dtype in meta.type_map.items()}
        return RecordFile(path, split_in(path), meta.count, name + SUFFIX, declared, meta)

    def _shard(self, path: str) -> RecordFile | None:
        return next(filter(None, (self._shards(root).get(path) for root in _ancestors(path))), None)

    def _list_shards(self, root: str) -> dict[str, RecordFile]:
        snapshot = self._snapshot(root)
        if snapshot is None:
            return {}
        declared = {f.name: Declared(f.dtype, f.shape, f.encoding) for f in snapshot.features}
        reader, files = ShardReader(snapshot), {}
        for split, shards in snapshot.shards.items():
            for stored in shards:
                path = snapshot.folder.shard(stored.shard)
                owner, count = Owner(reader, stored), stored.shard.records
                files[path] = RecordFile(path, split, count, "the manifest", declared, owner=owner)
        return files

    def _load_snapshot(self, root: str) -> Snapshot | None:
        return self._try(lambda: Snapshot.load(folder) if (folder := Folder.find(root)) else None)

    def _try(self, read: Callable[[], _Found]) -> _Found | None:
        try:
            return read()
        except DamageError as error:
            self.selected.damaged.append(str(error))
        except PermissionError:
            pass  # A folder above the files need not be ours to list.
        return None


def _ancestors(path: str) -> Iterable[str]:
    while path != (path := storage.parent(path)):
        yield path


def _without_digits(path: str) -> str:
    folder, name = posixpath.split(path)
    return storage.join(folder, re.sub(r"\d+", "0", name))
