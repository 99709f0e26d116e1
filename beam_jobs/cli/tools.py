"""The commands that leave their input as it is: init, inspect, verify, dump, sample, report and export."""

import argparse
import json
import posixpath
import sys

from beam_jobs.cli.flags import add_dataset, add_paths, add_runner_flags, add_split, runner_from, whole_number
from beam_jobs.wording import counted, escape
from shardwright.errors import ShardwrightError, UsageError
from shardwright.example.schema import NUMBER_DTYPES
from shardwright.io import storage


def add_init(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, folders, globs or URLs")
    parser.add_argument("--label", metavar="NAME", help="the feature that holds the classes")


def run_init(arguments: argparse.Namespace) -> int:
    from beam_jobs.tools.init.propose import look_at
    from beam_jobs.tools.init.render import recipe_text

    print(recipe_text(look_at(arguments.inputs, arguments.label)), end="")
    return 0


def add_inspect(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    add_split(parser)
    parser.add_argument("--label", metavar="NAME", help="count the classes of this feature")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="print JSON")
    form.add_argument("--code", action="store_true", help="print the tf.io code that parses the records")
    depth = parser.add_mutually_exclusive_group()
    depth.add_argument(
        "--all", action="store_true", help="parse every record (the default without a manifest)"
    )
    depth.add_argument(
        "--quick", action="store_true", help="parse only the first records (the default with one)"
    )


def run_inspect(arguments: argparse.Namespace) -> int:
    from beam_jobs.tools.inputs.find import select_for_reading
    from beam_jobs.tools.inspect.describe import describe
    from beam_jobs.tools.inspect.parsing_code import parsing_code
    from beam_jobs.tools.inspect.render import as_json, as_text

    selected = select_for_reading(arguments.paths, arguments.split)
    quick = arguments.quick or (not arguments.all and all(file.owner for file in selected.files))
    description = describe(selected, quick=quick, label=arguments.label)
    if arguments.json:
        print(json.dumps(as_json(description), indent=2))
    else:
        print(parsing_code(description) if arguments.code else as_text(description))
    return 0


def add_verify(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)


def run_verify(arguments: argparse.Namespace) -> int:
    from beam_jobs.tools.inputs.find import select
    from beam_jobs.tools.verify import verify

    selected = select(arguments.paths)
    problems = records = 0
    for result in verify(selected):
        problems, records = problems + len(result.problems), records + result.records
        for problem in result.problems:
            print(escape(problem), flush=True)
    extent = f"{counted(records, 'record')} in {counted(len(selected.files), 'file')}"
    if problems:
        print(f"error: {counted(problems, 'problem')} found; read {extent}.", file=sys.stderr)
        return 1
    print(f"ok: {extent}")
    return 0


def add_dump(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    add_split(parser)
    parser.add_argument("--field", required=True, metavar="NAME", help="the feature to print")
    parser.add_argument(
        "--dtype",
        choices=NUMBER_DTYPES,
        metavar="DTYPE",
        help="read a bytes feature as little-endian numbers of this type, such as int64 or float32",
    )
    parser.add_argument(
        "--duplicates",
        action="store_true",
        help="print only the values that occur more than once, with their splits; exit 1 if there are any",
    )


def run_dump(arguments: argparse.Namespace) -> int:
    from beam_jobs.tools.dump import lines, repeated, summary
    from beam_jobs.tools.inputs.fields import FieldDecoder
    from beam_jobs.tools.inputs.find import select_for_reading

    files = select_for_reading(arguments.paths, arguments.split).files
    field = FieldDecoder(arguments.field, arguments.dtype)
    if not arguments.duplicates:
        sys.stdout.writelines(f"{line}\n" for line in lines(files, field))
        return 0
    repeats = repeated(files, field)
    for value, splits in repeats.items():
        places = [escape(f"{split}={count}") for split, count in splits.items() if split]
        print(splits.total(), " ".join(places) or "-", value, sep="\t")
    print(summary(arguments.field, repeats), file=sys.stderr)
    return 1 if repeats else 0


def add_sample(parser: argparse.ArgumentParser) -> None:
    add_paths(parser)
    add_split(parser)
    parser.add_argument(
        "-n", dest="count", required=True, type=whole_number, metavar="K", help="how many records in all"
    )
    parser.add_argument(
        "-o", "--output", required=True, metavar="OUT", help="a new folder for a dataset, or else a new file"
    )
    parser.add_argument("--seed", type=whole_number, default=0, metavar="S", help="the default is 0")
    parser.add_argument("--by", metavar="NAME", help="keep the share of each class of this feature")
    parser.add_argument(
        "--equal", action="store_true", help="with --by: take as many of each class as of any other"
    )


def run_sample(arguments: argparse.Namespace) -> int:
    from beam_jobs.tools.inputs.find import select_for_reading
    from beam_jobs.tools.sample.choose import choose_by_class, choose_uniformly
    from beam_jobs.tools.sample.write import writer_for

    if arguments.equal and arguments.by is None:
        raise UsageError("--equal needs --by, the feature that holds the classes.")
    selected = select_for_reading(arguments.paths, arguments.split)
    output = storage.absolute(arguments.output)
    write = writer_for(selected, output)
    draw = selected.files, arguments.count, arguments.seed
    by, equal = arguments.by, arguments.equal
    write(choose_uniformly(*draw) if by is None else choose_by_class(*draw, by, equal=equal))
    print(f"{counted(arguments.count, 'record')} in {output}")
    return 0


def add_report(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE.html", help="by default <dataset's name>-report.html, here"
    )


def run_report(arguments: argparse.Namespace) -> int:
    from beam_jobs.tools.report.page import render
    from shardwright.reader.dataset import open_snapshot

    snapshot = open_snapshot(arguments.dataset)
    root = snapshot.folder.root
    path = storage.absolute(arguments.output or f"{posixpath.basename(root)}-report.html")
    if not arguments.output and storage.is_within(storage.real_path(path), storage.real_path(root)):
        path = f"{root}-report.html"  # `delete` and `expire` could not erase what it shows.
    if storage.exists(path) and not path.lower().endswith((".html", ".htm")):
        raise UsageError(f"{path} exists and is not a page. Give -o a name that ends in .html.")
    # File names need not be valid Unicode.
    storage.write_bytes(path, render(snapshot).encode(errors="replace"))
    print(path)
    return 0


def add_export(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument("--to", required=True, choices=["array_record"], help="the format")
    parser.add_argument("-o", "--output", required=True, metavar="DIR", help="a local folder for the copy")
    parser.add_argument("--name", default="shardwright", help="the dataset's name in TFDS")
    parser.add_argument("--version", type=whole_number, metavar="N", help="by default, the newest")
    add_runner_flags(parser)


def run_export(arguments: argparse.Namespace) -> int:
    from beam_jobs.tools.export import export
    from shardwright.reader.dataset import open_snapshot

    snapshot, output = open_snapshot(arguments.dataset, arguments.version), storage.absolute(arguments.output)
    if snapshot.missing_tasks and arguments.version is None:
        fix = f"Wait for them, or copy it as it is with --version {snapshot.head.version}."
        raise ShardwrightError(f"{snapshot.folder.root} lacks the samples of some tasks. {fix}")
    export(snapshot, output, arguments.name, runner_from(arguments))
    samples = sum(stored.shard.records for shards in snapshot.shards.values() for stored in shards)
    print(f"Copied {counted(samples, 'sample')} of version {snapshot.head.version}. Load them with:")
    print(f"    tfds.builder_from_directory({output!r}).as_data_source()")
    return 0
