"""The cases, and the targets that they are held to."""

import os
from collections.abc import Mapping
from dataclasses import replace

from benchmarks import inputs
from benchmarks.case import Case, Contender, Result, Target
from benchmarks.inputs import Input

CORES = len(os.sched_getaffinity(0))
MIB, GIB = 1 << 20, 1 << 30

CUBES = Input(inputs.cubes, 16)
IMAGES = Input(inputs.images, 500_000)
PICTURES_IN_2_GIB = 700_000
LARGE_HDF5 = Input(inputs.one_hdf5, PICTURES_IN_2_GIB)
JETS = Input(inputs.jets, 1_000_000)
FLOAT_CSV = Input(inputs.float_csv, 500_000)
MLPF = Input(inputs.mlpf_events, 400)
NIGHTS = Input(inputs.nights, 365)
TILES = "--recipe {here}/cubes.yaml"


def convert(flags: str = "", name: str = "shardwright", input: Input | None = None) -> Contender:
    return Contender(name, "shardwright convert {in} -o {out} " + flags, input)


def peer(script: str, flags: str = "", name: str = "script") -> Contender:
    return Contender(name, script + " {in} {out} " + flags)


def best(workload: str) -> Contender:
    return peer(f"best_{workload}.py", name="best")


CUBES_OURS, CUBES_SCRIPT = convert(TILES), peer("tf_cubes.py")
JETS_OURS = Contender(
    "shardwright", "shardwright convert {in}/{{process}}.parquet -o {out} --recipe {here}/jets.yaml"
)
CSV_OURS = convert("--label y --float32")
MLPF_OURS = Contender("shardwright", "shardwright compat mlpf --datapath {in}", output="{in}/tfr")
TFX_BSL = replace(peer("tfx_csv.py", name="tfx-bsl"), packages=("tfx-bsl", "google-crc32c"))
CP = Contender("cp", "cp -r {in} {out}", checked=False)
START_UP = convert(name="start-up", input=Input(inputs.small_files, 1))


def faster(bound: float, aim: float | None = None, than: str = "script") -> Target:
    return Target(
        f"times as fast as {than}",
        lambda r: r[than].seconds / r["shardwright"].seconds,
        "at least",
        bound,
        aim,
    )


def costs(name: str, bound: float, base: str = "shardwright") -> Target:
    return Target(f"time, {name} over {base}", lambda r: r[name].seconds / r[base].seconds, "at most", bound)


def costs_cpu(name: str, bound: float, base: str) -> Target:
    return Target(
        f"CPU, {name} over {base}", lambda r: r[name].cpu_seconds / r[base].cpu_seconds, "at most", bound
    )


def memory(name: str = "shardwright", gib: float = 1) -> Target:
    return Target(f"GiB in one process, {name}", lambda r: r[name].process_bytes / GIB, "at most", gib)


def beyond_start_up(results: Mapping[str, Result]) -> float:
    return results["shardwright"].seconds - results["start-up"].seconds


def tenfold(name: str, title: str, large: Input, command: Contender, *targets: Target) -> Case:
    small = replace(large, amount=large.amount // 10)
    contenders = [replace(command, name="1x", input=small), replace(command, name="10x")]
    return Case(name, title, large, contenders, [costs("10x", 10, base="1x"), *targets])


def growth(name: str, title: str, large: Input, command: Contender | None = None, most: float = 1.2) -> Case:
    grows = Target("memory, 10x over 1x", lambda r: r["10x"].tree_bytes / r["1x"].tree_bytes, "at most", most)
    return tenfold(f"growth-{name}", title, large, command or convert("--label y"), grows, memory("10x"))


def core_use(name: str, title: str, source: Input, flags: str = "") -> Case:
    def busy(results: Mapping[str, Result]) -> float:
        cpu_seconds = results["shardwright"].cpu_seconds - results["start-up"].cpu_seconds
        return cpu_seconds / beyond_start_up(results) / CORES

    target = Target("share of the cores in use beyond start-up", busy, "at least", 0.75)
    return Case(f"cores-{name}", title, source, [convert(flags), START_UP], [target])


def shuffle(name: str, title: str, source: Input) -> Case:
    contenders = [convert("--label y"), convert("--label y --shuffle", "shuffled")]
    return Case(name, title, source, contenders, [costs("shuffled", 3), memory("shuffled")])


def verify(name: str, title: str, source: Input, flags: str = "") -> Case:
    contenders = [
        Contender("shardwright", "shardwright verify {prepared}", checked=False),
        Contender("tf.data", "tf_pass.py {prepared}", checked=False),
    ]
    after_import = Target(
        "the same, without TensorFlow's import",
        lambda r: r["tf.data"].own_seconds / r["shardwright"].seconds,
        "at least",
        1,
    )
    prepare = ["shardwright convert {in} -o {prepared} " + flags]
    return Case(name, title, source, contenders, [faster(1, than="tf.data"), after_import], prepare)


_AGAINST_SCRIPTS = [
    Case(
        "cubes",
        "16 HDF5 cubes, 2 GiB, in tiles of 128",
        CUBES,
        [CUBES_OURS, best("cubes"), CUBES_SCRIPT, peer("with_tfds.py", "cubes", "tfds"), CP],
        [faster(0.8, 1.1, "best"), faster(4, 8), memory()],
    ),
    Case(
        "cubes-disk",
        "the cubes, written to disk and synced",
        CUBES,
        [CUBES_OURS, CUBES_SCRIPT, CP],
        on_disk=True,
    ),
    Case(
        "cubes-beam",
        "the cubes, against other Beam pipelines",
        CUBES,
        [CUBES_OURS, peer("beam_cubes.py", name="beam"), peer("with_tfds.py", "cubes-on-beam", "tfds-beam")],
    ),
    Case(
        "cubes-gzip",
        "2 cubes of sparse counts, to gzip",
        Input(inputs.sparse_cubes, 2),
        [convert(TILES + " --compression gzip"), peer("tf_cubes.py", "GZIP")],
        [
            faster(6, 10),
            Target(
                "size over the script's",
                lambda r: r["shardwright"].output_bytes / r["script"].output_bytes,
                "at most",
                1.3,
            ),
        ],
    ),
    Case(
        "images",
        "NPZ, 500,000 images of 28 x 28 with labels",
        IMAGES,
        [
            convert("--label y"),
            best("images"),
            peer("tf_images.py"),
            peer("with_tfds.py", "images", "tfds"),
            CP,
        ],
        [faster(0.8, 1.2, "best"), faster(5, 8)],
    ),
    Case(
        "images-tensor",
        "the images, as serialized tensors",
        IMAGES,
        [convert("--label y --encoding tensor"), peer("tf_tensors.py")],
        [faster(40, 60)],
    ),
    Case(
        "csv",
        "CSV, 500,000 rows of 16 floats and a label",
        FLOAT_CSV,
        [CSV_OURS, best("csv"), TFX_BSL, peer("tf_csv.py"), CP],
        [faster(1.3, 2, "best"), faster(20, 40)],
    ),
    Case(
        "csv-mixed",
        "CSV, 500,000 rows with text, empty cells and integers of every width",
        Input(inputs.mixed_csv, 500_000),
        [convert("--label y --float32"), peer("tf_mixed_csv.py")],
        [faster(15, 30)],
    ),
    Case(
        "hdf5-rows",
        "HDF5 rows in gzip chunks, 2 GiB raw",
        Input(inputs.gzip_rows, 524_288),
        [convert("--label y"), peer("tf_rows.py", "1"), peer("tf_rows.py", str(CORES), "script-pool")],
        [faster(3, 6)],
    ),
    Case(
        "mlpf",
        "MLPF pickles, 2,000 events of about 4,000 rows, with weights",
        MLPF,
        [MLPF_OURS, best("mlpf"), peer("tf_mlpf.py"), CP],
        [faster(0.6, 1, "best"), faster(3, 6)],
    ),
    Case(
        "small-files",
        "20,000 HDF5 files of 64 images, 50 KiB each",
        Input(inputs.small_files, 20_000),
        [convert("--label y"), best("files"), peer("tf_files.py"), CP],
        [faster(1.5, 3, "best"), faster(1)],
    ),
    Case(
        "uneven-files",
        "20,000 HDF5 files of 32 to 96 images, each with an attribute of its own",
        Input(inputs.uneven_files, 20_000),
        [convert("--label y"), best("files"), peer("tf_files.py"), CP],
        [faster(1.5, 3, "best"), faster(1)],
    ),
    Case(
        "photos",
        "100,000 JPEGs in split/class/name.jpg",
        Input(inputs.photos, 100_000),
        [
            Contender("shardwright", "shardwright convert {in}/{{split}}/{{label}}/* -o {out} --label label"),
            best("photos"),
            peer("with_tfds.py", "photos", "tfds"),
            CP,
        ],
        [faster(1.5, 3, "best"), faster(5, than="tfds")],
    ),
    Case(
        "jets",
        "1,000,000 jets in ragged Parquet: a cut, padded particles, and event weights times class weights",
        JETS,
        [JETS_OURS, best("jets"), CP],
        [faster(1, 1.5, "best")],
    ),
]

_SPLIT = "--label y --split train=0.8,validation=0.1,test=0.1"
_OLD_FILES = "shardwright convert {in}/0*.h5 -o {prepared} --label y"
_AT_SIZE = [
    growth("huge", "one HDF5 file of 0.2 and 2 GiB", LARGE_HDF5),
    growth("files", "5,000 and 50,000 HDF5 files of 64 images", Input(inputs.small_files, 50_000), most=1.25),
    growth("jets", "100,000 and 1,000,000 jets", JETS, JETS_OURS),
    growth("csv", "500,000 and 5,000,000 CSV rows", replace(FLOAT_CSV, amount=5_000_000), CSV_OURS),
    growth("cubes", "4 and 40 cubes", replace(CUBES, amount=40), CUBES_OURS),
    growth("mlpf", "160 and 1,600 MLPF pickles", replace(MLPF, amount=1600), MLPF_OURS),
    Case(
        "groups",
        "a million rows in 333,000 groups, in stratified splits",
        Input(inputs.grouped_rows, 1_000_000),
        [convert(_SPLIT + " --stratify --split-by group")],
        [Target("MiB in the process tree", lambda r: r["shardwright"].tree_bytes / MIB, "at most", 300)],
    ),
    Case(
        "million",
        "a million HDF5 files of one sample: converted once, then opened, run again and appended to",
        Input(inputs.tiny_files_and_one, 1_000_000),
        [
            Contender("shardwright", _OLD_FILES, checked=False, output="{prepared}", prepares=True),
            Contender("opening", "opening.py {prepared}", checked=False),
            Contender("listing", "listing.py {in}", checked=False),
            Contender("nothing-new", _OLD_FILES, checked=False),
            replace(convert("--label y", "append"), start="{prepared}"),
        ],
        [
            Target("GiB in the process tree", lambda r: r["shardwright"].tree_bytes / GIB, "at most", 2),
            Target("seconds to open", lambda r: r["opening"].seconds, "at most", 1),
            costs("nothing-new", 2, base="listing"),
            costs("append", 1.5, base="listing"),
        ],
    ),
    Case(
        "classes",
        "12,500 and 50,000 classes",
        Input(inputs.many_classes, 50_000),
        [convert("--label y", "1x", Input(inputs.many_classes, 12_500)), convert("--label y", "4x")],
        [costs_cpu("4x", 4, base="1x")],
    ),
    Case(
        "wide-csv",
        "10 million CSV cells, as 100 and as 10,000 columns",
        Input(inputs.narrow_csv, 100_000),
        [
            convert("--label y --float32", "narrow"),
            # Hashing 10,000 features would take many times as long as converting them.
            replace(convert("--label y --float32", "wide", Input(inputs.wide_csv, 1000)), checked=False),
        ],
        [costs_cpu("wide", 2, base="narrow")],
    ),
    Case(
        "workers",
        "three rows, with 2 and with 64 workers",
        Input(inputs.float_csv, 3),
        [convert(f"--workers {count}", f"{count}-workers") for count in (2, 64)],
        [costs_cpu("64-workers", 1.5, base="2-workers")],
    ),
    growth("npz", "a compressed NPZ of 0.2 and 2 GiB raw", Input(inputs.compressed_npz, PICTURES_IN_2_GIB)),
    core_use("hdf5", "one HDF5 file of 2 GiB", LARGE_HDF5),
    core_use("npy", "one NPY file of 2 GiB", Input(inputs.one_npy, PICTURES_IN_2_GIB)),
    core_use("csv", "one CSV file of 2,000,000 rows", Input(inputs.float_csv, 2_000_000), "--float32"),
    tenfold(
        "planning",
        "a dry run of 1,000 and 10,000 files, with 64 shards each",
        Input(inputs.tiny_cubes, 10_000),
        replace(convert(TILES + " --tiles 2,2,2 --samples-per-shard 1 --dry-run"), checked=False),
        memory("10x", gib=2),
    ),
]

_NIGHTLY = Contender("first", "shardwright convert {in}/raw -o {out} --label y", start="{in}/dataset")
_OPTIONS_AND_TOOLS = [
    Case(
        "split",
        "the images, in three hashed splits with stored weights",
        IMAGES,
        [convert(), convert(_SPLIT + " --weight-feature w", "split")],
        [costs("split", 1.4)],
        ignored=["w"],
    ),
    Case(
        "stratify",
        "the images, in stratified splits against hashed ones",
        IMAGES,
        [convert(_SPLIT), convert(_SPLIT + " --stratify", "stratified")],
        [costs("stratified", 1.5)],
    ),
    Case(
        "cut",
        "Parquet, 2,000,000 rows of 8 floats and a label, with a cut and three derived features",
        Input(inputs.flat_parquet, 2_000_000),
        [
            convert("--label y"),
            replace(convert("--recipe {here}/cut.yaml", "cut"), filters=True),
            replace(peer("numpy_cut.py", name="numpy"), filters=True),
        ],
        [costs("cut", 1.3)],
    ),
    Case(
        "shuffle-tfrecords",
        "2 GiB of another program's TFRecords, shuffled",
        Input(inputs.tfrecords, PICTURES_IN_2_GIB),
        [convert("--label y --shuffle"), replace(CP, checked=True)],
        [
            costs("shardwright", 4, base="cp"),
            Target("GiB in the process tree", lambda r: r["shardwright"].tree_bytes / GIB, "at most", 1),
        ],
    ),
    Case(
        "nightly",
        "the first and the 365th nightly append, of 3 MB each",
        NIGHTS,
        [replace(_NIGHTLY, input=replace(NIGHTS, amount=1)), replace(_NIGHTLY, name="last")],
        [costs("last", 1.5, base="first")],
    ),
    Case(
        "compact",
        "merging the shards of that year, 1 GiB",
        NIGHTS,
        [
            Contender("shardwright", "shardwright compact {out}", start="{prepared}"),
            Contender("cp", "cp -r {prepared} {out}"),
        ],
        [costs("shardwright", 3, base="cp")],
        prepare=["cp -r {in}/dataset {prepared}", "shardwright convert {in}/raw -o {prepared} --label y"],
    ),
    shuffle("shuffle", "the images, shuffled", IMAGES),
    shuffle("shuffle-huge", "2 GiB sorted by class, shuffled", LARGE_HDF5),
    Case(
        "append",
        "adding 1 file to 1,000, against converting it alone",
        Input(inputs.small_files_and_one, 1000),
        [
            Contender("alone", "shardwright convert {in}/new.h5 -o {out} --label y", checked=False),
            replace(convert("--label y", "append"), start="{prepared}"),
        ],
        [costs("append", 1.5, base="alone")],
        prepare=[_OLD_FILES],
    ),
    verify("verify-small", "500,000 records of 0.8 KiB", IMAGES),
    verify("verify-large", "128 records of 16 MiB", CUBES, TILES),
    Case(
        "start-up",
        "--help, and a tiny job against an empty Beam pipeline",
        Input(inputs.small_files, 1),
        [
            convert("--label y"),
            Contender("empty-beam", "beam_empty.py", checked=False),
            Contender("help", "shardwright --help", checked=False),
        ],
        [
            costs("shardwright", 1.5, base="empty-beam"),
            costs("shardwright", 0.65, base="other-shardwright"),  # With the last release as --other.
            Target("seconds for --help", lambda r: r["help"].seconds, "at most", 0.3),
        ],
    ),
]

CASES = {case.name: case for case in [*_AGAINST_SCRIPTS, *_AT_SIZE, *_OPTIONS_AND_TOOLS]}
