"""`shardwright inspect` describes a dataset, or any TFRecord files."""

import argparse
import json

from beam_jobs.cli.tool_flags import add_paths, add_split


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(arguments: argparse.Namespace) -> int:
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
