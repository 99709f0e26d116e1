"""`shardwright report` writes one HTML page about a dataset."""

import argparse
import posixpath

from beam_jobs.cli.tool_flags import add_dataset
from shardwright.errors import UsageError
from shardwright.io import storage


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_dataset(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE.html", help="by default <dataset's name>-report.html, here"
    )


def run(arguments: argparse.Namespace) -> int:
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
