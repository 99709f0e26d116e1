import ast
import importlib
import re
import sys
import textwrap
import zipfile
from pathlib import Path

import fsspec
import numpy as np
import pytest

import transforms
from shardwright import ShardwrightError
from tests.format_plugin import EXAMPLE, install, save_mrc
from tests.helpers import values
from transforms.sources import registry

STACK = np.arange(2 * 4 * 6, dtype="i2").reshape(2, 4, 6)
PAGE = (EXAMPLE.parents[1] / "docs" / "plugins.md").read_text()
SHARED = (
    "api",
    "registry",
    "cache",
    "combined",
    "contiguous",
    "path_columns",
    "user_code",
    "masks",
    "common",
)


def forget_formats():
    importlib.invalidate_caches()
    for name, function in list(sys.modules.items()):
        for value in list(vars(function).values()) if name.startswith("transforms.") else ():
            if hasattr(value, "cache_clear"):
                value.cache_clear()


@pytest.fixture
def put_on_path():
    with pytest.MonkeyPatch.context() as patch:
        yield lambda folder: patch.syspath_prepend(folder) or forget_formats()
    forget_formats()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return install(tmp_path_factory.mktemp("plugin"))


@pytest.fixture
def mrc(site, put_on_path):
    put_on_path(site)


@pytest.fixture
def add_format(tmp_path, put_on_path):
    def add(name, code):
        info = tmp_path / "site" / f"{tmp_path.name}-1.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[shardwright.formats]\n{name} = {tmp_path.name}:FORMAT\n")
        (info.parent / f"{tmp_path.name}.py").write_text(textwrap.dedent(code))
        put_on_path(info.parent)

    return add


def test_the_example_is_short():
    assert sum(len(path.read_text().splitlines()) for path in EXAMPLE.glob("*.*")) < 60


def test_an_installed_format_is_found_in_a_folder_and_cut_into_tiles(tmp_path, run, mrc):
    save_mrc(tmp_path / "in" / "a.mrcs", STACK)
    (tmp_path / "in" / "README.md").write_text("Particles")
    assert values(run(tmp_path / "in"), "sections") == STACK.tolist()
    tiles = values(run(tmp_path / "in", explode={"tiles": [2, 2, 6]}), "sections")
    assert tiles == [STACK[:, :2].tolist(), STACK[:, 2:].tolist()]


def test_it_is_read_from_a_url_and_from_an_archive(tmp_path, run, mrc):
    data = save_mrc(tmp_path / "a.mrc", STACK).read_bytes()
    with fsspec.open(url := f"memory://{tmp_path.name}/no_suffix", "wb") as file:
        file.write(data)
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("stacks/a.mrc", data)
    for path in (url, tmp_path / "all.zip/stacks/*.mrc"):
        assert values(run(path), "sections") == STACK.tolist()


def test_it_serves_as_a_partner_and_under_load(tmp_path, run, mrc):
    save_mrc(tmp_path / "a.mrc", STACK)
    np.save(tmp_path / "a.npy", [7, 8])
    paired = run([], source={"files": {"y": f"{tmp_path}/{{n}}.npy", "x": f"{tmp_path}/{{n}}.mrc"}})
    assert (values(paired, "x"), values(paired, "y")) == (STACK.tolist(), [7, 8])
    (tmp_path / "list.csv").write_text("file,y\na.mrc,1\n")
    loaded = run(tmp_path / "list.csv", features={"x": {"from": "file", "load": "array"}})
    assert values(loaded, "x") == [STACK.tolist()]


def test_its_options_are_checked_and_passed_on(tmp_path, run, mrc):
    path = save_mrc(tmp_path / "a.mrc", np.full((1, 1, 1), 200, "u1"))
    assert values(run(path), "sections") == [[[-56]]]
    assert values(run(path, source={"format_options": {"unsigned": True}}), "sections") == [[[200]]]
    for options, message in (({"unsigend": True}, "Did you mean 'unsigned'"), ({"unsigned": [1]}, "boolean")):
        with pytest.raises(ShardwrightError, match=message):
            run(path, source={"format_options": options})


def test_its_errors_name_the_file(tmp_path, run, mrc):
    path = save_mrc(tmp_path / "a.mrc", STACK)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ShardwrightError, match=r"a\.mrc: its size does not fit the 2 sections"):
        run(path)


def test_the_stream_of_the_docs_is_cached_and_its_batches_are_merged(tmp_path, run, add_format):
    code = next(block for block in re.findall(r"```python\n(.*?)```", PAGE, re.S) if "StreamSource" in block)
    add_format("fasta", code.replace("10_000", "2"))
    (tmp_path / "a.fasta").write_text(">a\nAC\nGT\n>b\nT\n>c\nGG\n")
    dataset = run(tmp_path / "a.fasta")
    assert (values(dataset, "name"), values(dataset, "bases")) == (["a", "b", "c"], ["ACGT", "T", "GG"])


def test_a_format_may_return_whole_arrays(tmp_path, run, add_format):
    add_format(
        "octets",
        """
        import numpy as np
        from transforms.sources.api import Format
        FORMAT = Format(lambda path, _: {"x": np.fromfile(path, "u1")}, (".u8",), one_sample=True)
        """,
    )
    (tmp_path / "a.u8").write_bytes(b"\1\2")
    assert values(run(tmp_path / "a.u8"), "x") == [[1, 2]]


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("x", "import absent_library", "No module named 'absent_library'.*uninstall the package theirs"),
        ("x", "FORMAT = 1", "not a Format"),
        ("csv", "from transforms.sources.api import Format; FORMAT = Format(open=open)", "of that name"),
    ],
)
def test_a_broken_package_is_named(add_format, name, code, message):
    add_format(name, code)
    with pytest.raises(ShardwrightError, match=message):
        registry.formats()


@pytest.mark.parametrize("step", ["read", "explode", "weights", "write"])
def test_a_step_neither_imports_nor_names_a_format(step):
    for path in (Path(transforms.__file__).parent / step).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("transforms.sources"):
                assert {f"{node.module}.{each.name}".split(".")[2] for each in node.names} <= {*SHARED}, path
            if isinstance(node, ast.Constant):
                assert node.value not in registry.formats(), f"{path}:{node.lineno}"
