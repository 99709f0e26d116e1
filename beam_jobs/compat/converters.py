"""Runs the job for the three converters, which overwrite without being asked, as the scripts do."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from beam_jobs.job.commit import locks
from beam_jobs.job.request import RunOptions
from beam_jobs.job.run import run_conversion
from beam_jobs.job.summary import Summary
from beam_jobs.wording import counted
from shardwright.errors import listed
from shardwright.format.folder import Folder
from shardwright.format.snapshot import Snapshot
from shardwright.io import storage
from transforms.recipe.load import load_recipe
from transforms.recipe.model import Recipe

_IsScriptName = Callable[[str, Snapshot], object]


def recipe_of(**sections: Mapping[str, Any] | list[Any] | None) -> Recipe:
    return load_recipe({"version": 1, **{key: value for key, value in sections.items() if value}})


def overwrite(
    recipe: Recipe, output: str, options: RunOptions, is_script_name: _IsScriptName, **more: Any
) -> Summary:
    """Run the job, and then remove the files with the script's names that are no part of the result."""
    summary = run_conversion(recipe, output, replace(options, overwrite=True, replaces_any_file=True, **more))
    if summary.version and not summary.dry_run:
        _remove_stale(summary.output, is_script_name)
    return summary


def _remove_stale(root: str, is_script_name: _IsScriptName) -> None:
    folder = Folder.find(root)
    assert folder is not None
    # Under the lock, no other task places a shard between the manifests being read and the listing.
    with locks.hold(folder, "commit", wait=True):
        snapshot = Snapshot.load(folder)
        shards = {shard.name for commit in snapshot.commits for shard in commit.shards}
        folders = {name[: name.rfind("/") + 1] for name in shards}
        if any(folders):  # The folder of a split that has no shard now may hold stale ones.
            folders.update(f"{split}/" for split in snapshot.splits)
        present = [
            start + name
            for start in sorted(folders)
            for name in storage.list_names(storage.join(root, start).rstrip("/"))
        ]
        stale = [name for name in present if name not in shards and is_script_name(name, snapshot)]
        for name in stale:
            storage.remove(storage.join(root, name))
    if stale:
        logging.getLogger("shardwright").warning(
            "removed %s of an earlier run from %s: %s",
            counted(len(stale), "stale shard"),
            root,
            listed(stale, 5),
        )
