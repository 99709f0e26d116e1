"""What a run notices of a loader, and what it keeps to itself."""

import json
import sys

import pytest

import shardwright
from tests.beam_jobs.job.nightly import contents, stored_ids, succeed
from tests.helpers import shard_bytes, values

HALVES = {"fractions": {"train": 0.5, "test": 0.5}}
SECRETS = {
    "pwd": "hunter2",
    "dsn": "host=db password=swordfish",
    "headers": [["Authorization", "Bearer abc123xyz"]],
}


@pytest.fixture(autouse=True)
def own_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    sys.modules.pop("helper", None)


def use_loader(job, code, options=None, **recipe):
    (job.base / "reader.py").write_text(f"import pathlib\nimport numpy as np\n{code}\n")
    source = {"path": "raw/*.dat", "loader": "reader.py:load", "loader_options": options or {}}
    job.use_recipe(source=source, **recipe)


def add(job, *numbers):
    return [job.add_text(f"{number}.dat", str(number)) for number in numbers]


def stored(job, name="x"):
    return values(shardwright.open_dataset(job.out), name)


PATCHES = "def load(path):\n    for n in range(20): yield {'id': int(open(path).read()), 'n': n}"


def test_several_samples_of_a_file_are_not_split_without_a_word(job):
    add(job, *range(8))
    use_loader(job, PATCHES, splits=HALVES)
    error = job.refused("--skip-bad=9", inputs=[])
    assert "`splits: {by: file}`" in error and "`splits: {by: sample}`" in error
    use_loader(job, PATCHES, splits=HALVES | {"by": "file"})
    job.run(inputs=[])
    splits = stored_ids(job.out)
    assert splits["train"] and splits["test"] and not set(splits["train"]) & set(splits["test"])
    use_loader(job, PATCHES, splits=HALVES | {"by": "sample"})
    assert job.run("--overwrite", inputs=[])["samples"] == 160


@pytest.mark.parametrize(
    "code",
    [
        "import helper\ndef load(path):\n    yield {'x': helper.SCALE * int(open(path).read())}",
        "def load(path):\n    from helper import SCALE\n    yield {'x': SCALE * int(open(path).read())}",
    ],
)
def test_an_edited_helper_is_a_changed_loader(job, code):
    helper = job.base / "helper.py"
    helper.write_text("SCALE = 1")
    use_loader(job, code)
    add(job, 1)
    job.run(inputs=[])
    helper.write_text("SCALE = 1  # A comment.")
    assert job.run(inputs=[])["action"] == "nothing"
    helper.write_text("SCALE = 10")
    add(job, 2)
    assert "helper.py" in job.refused(inputs=[])
    job.run("--overwrite", inputs=[])
    assert stored(job) == [10, 20]


@pytest.mark.parametrize(
    "code",
    [
        "def load(path):\n    yield {'x': int(pathlib.Path(path).with_name('gain').read_text())}",
        "GAIN = int((pathlib.Path(__file__).parent / 'raw/gain').read_text())\n"
        "def load(path):\n    yield {'x': GAIN}",
    ],
)
def test_a_file_that_the_loader_reads_is_watched(job, code):
    job.add_text("gain", "2")
    use_loader(job, code)
    add(job, 1)
    job.run(inputs=[])
    assert job.run(inputs=[])["action"] == "nothing"
    job.add_text("gain", "30")
    assert "raw/gain" in job.refused(inputs=[])
    job.run("--overwrite", inputs=[])
    assert stored(job) == [30]


def test_equal_files_that_a_loader_tells_apart_by_name_are_no_copies(job):
    use_loader(job, "def load(path):\n    for n in range(2): yield {'x': pathlib.Path(path).name[0]}")
    for name in ("a", "a again", "b"):
        job.add_text(f"{name}.dat", "same")
        job.run(inputs=[])
    assert stored(job) == ["a", "a", "b", "b"]


def test_generators_outside_the_function_do_not_depend_on_the_workers(job, with_beam):
    (job.base / "helper.py").write_text("import random\nclass Noise:\n    rng = random.Random(1)")
    use_loader(
        job,
        "import helper\nRNG, OLD = np.random.default_rng(0), np.random.RandomState(0)\n"
        "def load(path):\n    yield {'x': [RNG.random(), OLD.rand(), helper.Noise.rng.random()]}",
    )
    add(job, *range(6))
    job.run(inputs=[])
    job.run("--workers=2", inputs=[], out=job.base / "two")
    assert shard_bytes(job.out) == shard_bytes(job.base / "two")
    assert len({number for sample in stored(job) for number in sample}) == 18


def test_a_generator_that_appears_only_during_a_call_stops_the_run(job):
    (job.base / "helper.py").write_text("import numpy\nRNG = numpy.random.default_rng(0)")
    use_loader(job, "def load(path):\n    import helper\n    yield {'x': helper.RNG.random()}")
    add(job, 1)
    assert "Import it at the top" in job.refused(inputs=[], code=2)


def shown(job):
    """All that the tools print or write of the dataset."""
    succeed("report", job.out, "-o", job.base / "report.html")
    succeed("sample", job.out, "-o", job.base / "sample", "-n", 1)
    written = b"".join(contents(job.base / "sample").values()).decode("latin-1")
    return succeed("inspect", job.out, "--json") + (job.base / "report.html").read_text() + written


def assert_no_secret(text):
    assert not [word for word in ("hunter2", "swordfish", "abc123xyz") if word in text]


FAILING = """def load(path, pwd, dsn, headers):
    if path.endswith('2.dat'):
        raise ValueError(f"{pwd} or {dsn.split('=')[-1]} was refused with {headers}")
    yield {'x': 1}"""


def test_no_text_of_an_option_is_stored_or_shown(job, with_beam):
    use_loader(job, FAILING, SECRETS)
    add(job, 1, 2)
    code, stdout, stderr = job.attempt("--skip-bad=1", "--workers=2", inputs=[])
    assert code == 0
    assert "<pwd> or <dsn> was refused" in stdout and f"({job.base}/reader.py, line 5)" in stdout
    assert_no_secret(stdout + stderr + str(contents(job.out)) + shown(job))
    assert str(job.base) not in (job.base / "report.html").read_text()
    use_loader(job, FAILING, SECRETS | {"pwd": "hunter2!"})
    error = job.refused(inputs=[])
    assert "source.loader_options.pwd" in error
    assert_no_secret(error)


def test_options_that_an_earlier_release_stored_in_clear_are_compared_and_not_shown(job):
    use_loader(job, FAILING, SECRETS)
    add(job, 1, 2)
    job.run("--skip-bad=1", inputs=[])
    (path,) = job.out.glob("_shardwright/manifest-*")
    manifest = json.loads(path.read_text())
    del manifest["checksum"]
    manifest["recipe"]["source"]["loader_options"] = SECRETS
    manifest["skipped"][0]["reason"] = "reader:load raised ValueError: hunter2 was refused."
    path.write_text(json.dumps(manifest | {"reading_rules": 2}))
    assert_no_secret(shown(job))
    add(job, 3)
    summary = job.run("--skip-bad=1", inputs=[])
    assert summary["action"] == "appended"
    assert_no_secret(str(summary))
