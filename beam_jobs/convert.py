"""Runs the job: `convert(...)` from Python, or `python -m beam_jobs.convert` with the usual flags."""

import sys

if __name__ == "__main__":  # Before the imports below, so that --help need not wait for them.
    from beam_jobs.cli.main import run

    run(["convert", *sys.argv[1:]])

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

from beam_jobs.job.request import RunOptions, part_of
from beam_jobs.job.run import run_conversion
from beam_jobs.job.summary import Summary
from beam_jobs.runners import choose_runner
from transforms.recipe.load import hashed_splits, load_recipe

__all__ = ["Summary", "convert", "launch"]

_Path = str | PathLike[str]


def convert(
    inputs: _Path | Sequence[_Path] | None,
    output: _Path,
    *,
    recipe: _Path | Mapping[str, Any] | None = None,
    label: str | None = None,
    split: Mapping[str, float] | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    drop_gone: bool = False,
    dry_run: bool = False,
    skip_bad: int = 0,
    settle: float = 0,
    task: int | None = None,
    n_tasks: int | None = None,
    beam_args: Sequence[str] = (),
    rebuild: bool = False,
    strict: bool = False,
    forget_deleted: bool = False,
) -> Summary:
    """Convert source files to a dataset in `output`, or add the new ones to it.

    Progress and warnings go to the logger "shardwright".

    Args:
        inputs: Files, folders, globs or URLs. None takes the recipe's `source.path`.
        output: The dataset's folder.
        recipe: A YAML file, or a dict with the same keys, in which a loader or handler may be the function
            itself. `inputs`, `label` and `split` override it.
        label: The feature whose classes are counted and weighted.
        split: The fraction of the samples that each split gets.
        workers: How many cores to use; by default all.
        overwrite: Rebuild the dataset if the run is not an append.
        drop_gone: Delete the samples of sources that have gone. A rebuild may then also set some aside.
        dry_run: Plan the shards, and write nothing.
        skip_bad: Set aside up to so many bad files, counting those of earlier runs.
        settle: Leave files that were modified within so many seconds for the next run.
        task: Convert only this share of the files, counting from 0.
        n_tasks: How many tasks share the files.
        beam_args: Beam's own flags, such as "--runner=FlinkRunner".
        rebuild: Convert everything again, changed or not.
        strict: Fail on a warning about this run's data.
        forget_deleted: Take an edited file whole, although samples were deleted from it before the edit.

    Returns:
        What the run did, and what the dataset holds now. It has the fields that `--json` prints.

    Raises:
        shardwright.ShardwrightError: The run was refused or has failed.

    Example:
        summary = convert("raw/*.h5", "out", label="y", split={"train": 0.9, "test": 0.1})
        print(summary.action, summary.samples)
    """
    options = RunOptions(
        workers,
        beam_args,
        overwrite,
        drop_gone,
        dry_run,
        skip_bad,
        settle,
        part_of(task, n_tasks),
        rebuild,
        strict,
        forget_deleted,
    )
    given = {"source.path": inputs or None, "weights.label": label}
    overrides = {key: value for key, value in given.items() if value is not None}
    if split:
        overrides |= hashed_splits(split)
    return run_conversion(load_recipe(recipe, overrides), output, options)


def launch(build: Callable[[Any], None], beam_args: Sequence[str] = ()) -> None:
    """Run a pipeline of your own the way `convert` runs its own: on every core here, or on Flink or Spark.

    Args:
        build: A function that gets the `apache_beam.Pipeline`, and applies its transforms to it.
        beam_args: Beam's own flags, such as "--runner=FlinkRunner".

    Example:
        launch(lambda pipeline: pipeline | beam.Create([1, 2]) | beam.Map(print))
    """
    choose_runner(beam_args, workers=None).run(build)
