"""The launcher: all that a command does around its Beam pipeline.

A conversion goes through these modules in turn, and `run` is the place to start reading:

    request     what was asked for: the recipe, the input files and the flags
    plan/       which files to convert, and which commits to keep, amend or replace
    stage       runs the pipeline, which writes shards to a staging folder
    draft       describes the result as a commit, which `judge` warns of or refuses
    commit/     publishes the draft as the next version, under the lock
    summary     reports the run

`upkeep/` has the commands that need no source file, such as `delete`. They and `--drop-gone` make their
shards with `rewrite/`, and commit them as a conversion does.
"""
