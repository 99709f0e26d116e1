"""`shardwright convert` runs the job."""

import argparse

from beam_jobs.cli.recipe_flags import add_recipe_flags, recipe_from
from beam_jobs.cli.run_flags import add_run_flags, print_summary, run_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="files, folders, globs or URLs")
    parser.add_argument("-o", "--output", required=True, metavar="OUT", help="the dataset's folder")
    parser.add_argument("--recipe", metavar="FILE", help="a YAML recipe; inputs and flags override it")
    add_recipe_flags(parser)
    running = add_run_flags(parser)
    running.add_argument("--overwrite", action="store_true", help="rebuild if the run is not an append")
    running.add_argument("--rebuild", action="store_true", help="convert everything again, changed or not")
    running.add_argument(
        "--drop-gone", action="store_true", help="delete the samples of sources that have gone"
    )
    running.add_argument(
        "--forget-deleted",
        action="store_true",
        help="take edited files whole, although `delete` took samples of them",
    )
    running.add_argument("--metrics", metavar="FILE", help="write the run's figures there, for Prometheus")
    running.add_argument("--task", type=int, metavar="I", help="convert share I, from 0, of the files")
    running.add_argument("--n-tasks", type=int, metavar="N", help="the number of tasks that share the files")


def run(arguments: argparse.Namespace) -> int:
    from beam_jobs.job.request import part_of
    from beam_jobs.job.run import run_conversion

    recipe, part = recipe_from(arguments.recipe, arguments), part_of(arguments.task, arguments.n_tasks)
    options = run_options(
        arguments,
        overwrite=arguments.overwrite,
        rebuild=arguments.rebuild,
        drop_gone=arguments.drop_gone,
        forget_deleted=arguments.forget_deleted,
        part=part,
    )
    arguments.summary = run_conversion(recipe, arguments.output, options)  # For --metrics.
    print_summary(arguments.summary, arguments)
    return 0
