"""`shardwright compat` takes the flags of the scripts that Shardwright replaces."""

import argparse
import importlib
import re
import string

from beam_jobs.cli.flags import add_run_flags, named_numbers, print_summary, run_options

_UNUSED_FLAGS = "tfrec_type data_format batch_size imgh imgw_x imgw_uv img_depth n_planecodes"


def add_compat(parser: argparse.ArgumentParser) -> None:
    scripts = parser.add_subparsers(title="scripts", metavar="SCRIPT", required=True)
    for name, add_flags, summary in (
        ("mlpf", _add_mlpf_flags, "convert particle-flow events from pickles to chunks of TFRecords"),
        ("cosmoflow", _add_cosmoflow_flags, "cut simulated universes into one TFRecord file for each tile"),
        ("examine", _add_examine_flags, "list one field of every MINERvA event, by split"),
        ("serialize", _add_serialize_flags, "convert a CSV table or an NPZ file to splits of given sizes"),
    ):
        subparser = scripts.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_flags(subparser)
        subparser.set_defaults(script=name)


def run_compat(arguments: argparse.Namespace) -> int:
    """Run the script's module in beam_jobs.compat. A converter returns its summary and any more lines."""
    script = importlib.import_module(f"beam_jobs.compat.{arguments.script}")
    if arguments.script == "examine":
        script.run(arguments)
    else:
        summary, lines = script.run(arguments, run_options(arguments))
        print_summary(summary, arguments, *lines)
    return 0


def _add_mlpf_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--datapath", required=True, metavar="DIR", help="reads DIR/raw/*.pkl, writes DIR/tfr/TARGET/")
    add("--target", choices=["cand", "gen"], default="cand", help="the particles of `y` (%(default)s)")
    add("--num-files-per-tfr", type=_positive, default=100, metavar="N", help="in each chunk (%(default)s)")
    add(
        "--weights-scope",
        choices=["shard", "dataset"],
        default="shard",
        help="whether `w` counts a class in the row's own chunk or in all (%(default)s)",
    )
    add_run_flags(parser)


def _add_cosmoflow_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-i", "--input-dir", required=True, metavar="DIR", help="every *hdf5 file below it is read")
    add("-o", "--output-dir", required=True, metavar="DIR", help="will list nothing but shards")
    add("--sample-size", type=_positive, default=128, metavar="N", help="a tile's length (%(default)s)")
    add("--max-files", type=_positive, metavar="N", help="take only the first N files")
    add("--gzip", action="store_true", help="compress the shards; their names stay the same")
    add("--prefix-folder", action="store_true", help="start each name with that of the source's folder")
    add(
        "--split",
        type=named_numbers,
        metavar="train=0.8,validation=0.2",
        help="divide whole universes among subfolders",
    )
    add = add_run_flags(parser).add_argument
    add("--n-workers", dest="workers", type=int, metavar="N", help="--workers, which here is 1 by default")
    add("--task", type=int, default=0, metavar="I", help="convert share I, from 0, of the files")
    add("--n-tasks", type=_positive, default=1, metavar="N", help="the number of tasks that share the files")
    add("--drop-gone", action="store_true", help="rebuild without the shards of sources that have gone")


def _add_examine_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data_dir", default="/tmp/data", help="folders, parted by commas (%(default)s)")
    add("--file_root", default="mnv_data_", help="starts of file names, parted by commas (%(default)s)")
    add("--compression", default="", choices=["", "gz", "zz"], help="the suffix of the files")
    add("--field", default="eventids", help="the feature to write (%(default)s)")
    add("--out_pattern", default="temp_out", help="the start of the outputs' paths (%(default)s)")
    add("--log_name", default="temp_log.txt", help="the log, which is added to (%(default)s)")
    for flag in _UNUSED_FLAGS.split():
        add(f"--{flag}", metavar="VALUE", help="accepted; reading one field does not need it")


def _add_serialize_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", metavar="INPUT", help="a CSV file whose first column is an index, or an NPZ file")
    add("--record-dir", required=True, metavar="DIR", help="the folder of the shards")
    add("--samples-per-record", required=True, type=_positive, metavar="N", help="records in each shard")
    add(
        "--split-to-size",
        required=True,
        type=named_numbers,
        metavar="train=15,eval=4,test=4",
        help="counts of rows; for CSV also fractions",
    )
    add(
        "--record-pattern",
        type=_pattern,
        default="{split}_{idx}.tfrecord",
        metavar="PATTERN",
        help="the names of the shards (%(default)s)",
    )
    add("--compression", choices=["NONE", "GZIP", "ZLIB"], type=str.upper, default="NONE", help="of shards")
    add(
        "--xy-to-key",
        type=_keys,
        default="x=x_{split},y=y_{split}",
        metavar="KEYS",
        help="for NPZ: the names of each split's arrays (%(default)s)",
    )
    add_run_flags(parser)


def _pattern(text: str) -> str:
    """Turn a --record-pattern into a recipe's template, which has {index} for {idx}."""
    try:
        fields = {name for _, name, _, _ in string.Formatter().parse(text) if name is not None}
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"'{text}': {error}") from None
    if "idx" not in fields or not fields <= {"split", "idx"}:
        raise argparse.ArgumentTypeError(f"'{text}' must hold {{idx}}, and no other field but {{split}}")
    return re.sub(r"\{\{|(\{idx)", lambda match: "{index" if match[1] else match[0], text)


def _keys(text: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in text.split(",")]
    keys = {name.strip().lower(): key.strip() for name, _, key in pairs}
    if len(pairs) != 2 or keys.keys() != {"x", "y"} or not all("{split}" in key for key in keys.values()):
        raise argparse.ArgumentTypeError(f"'{text}' is not of the form x=x_{{split}},y=y_{{split}}")
    return keys


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"'{text}' is not a whole number of at least 1")
    return int(text)
