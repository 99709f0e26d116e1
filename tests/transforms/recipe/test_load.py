import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

import beam_jobs
from shardwright.errors import UsageError
from transforms import limits
from transforms.read import globbing
from transforms.recipe.load import load_recipe
from transforms.recipe.model import Recipe
from transforms.recipe.output import OutputSpec
from transforms.recipe.source import SourceSpec
from transforms.user_code.functions import MLPF_LOADER


@pytest.fixture
def load(tmp_path):
    def load(text, overrides=None):
        path = tmp_path / "recipe.yaml"
        path.write_bytes(text if isinstance(text, bytes) else f"version: 1\n{text}".encode())
        return load_recipe(path, overrides)

    return load


@pytest.fixture
def faults(load):
    def faults(text, overrides=None):
        with pytest.raises(UsageError) as caught:
            load(text, overrides)
        return str(caught.value)

    return faults


@pytest.mark.parametrize(
    "name", ["no", "on", "y", "true", "007", "1.10", "1e3", "0x1F", "2024-01-02", "12:30", "1_000"]
)
def test_names_stay_text(load, name):
    recipe = load(
        f"features:\n  {name}: {name}\nweights:\n  label: {name}\n"
        f"source:\n  csv:\n    missing:\n    - {name}\n    - null\n"
    )
    assert recipe.features[name].source == recipe.weights.label == name
    assert recipe.source.csv.missing == [name, "null"]
    assert list(load(f"features:\n- {name}").features) == [name]


def test_numbers_and_switches_where_the_key_takes_them(load):
    recipe = load(
        "weights: {label: y, beta: 1e-3}\noutput: {float32: yes, shuffle: on, shard_size: 1_000}\n"
        "explode: {tiles: [4, 4], stride: 2}\nfeatures: {y: {shape: [null, 3]}}\n"
        "splits: {ordered: {train: 8, test: 2}}\n"
        "source: {loader: 'm:f', loader_options: {a: 1e-3, b: no, c: 007, d: true, e: {0: null}, f: '1'}}"
    )
    assert (recipe.weights.beta, recipe.output.float32, recipe.output.shard_size) == (0.001, True, 1000)
    assert (recipe.output.shuffle.seed, recipe.tiles.stride) == (0, [2, 2])
    assert recipe.features["y"].shape == [None, 3]
    assert not recipe.splits.ordered_by_fraction
    expected = {"a": 0.001, "b": "no", "c": "007", "d": True, "e": {0: None}, "f": "1"}
    assert recipe.source.loader_options == expected


def test_empty_sections_anchors_and_merges(load):
    recipe = load("output:\nfeatures:\n  a: &f {dtype: int8}\n  b: {<<: *f, from: c}\n  d:\n---\n")
    assert [spec.dtype for spec in recipe.features.values()] == ["int8", "int8", None]


def test_the_lines_that_errors_offer_can_be_pasted_at_the_end(load):
    recipe = load(
        "source: {path: /raw, csv: {header: true}}\nfeatures: {a.b: {}}\nweights.label: a.b\n"
        "source.csv.types: {x.1: text}\nsource: {path: /raw, copies: keep}\nfeatures.c.dtype: int8"
    )
    assert recipe == load(
        "source: {path: /raw, copies: keep, csv: {header: true, types: {x.1: text}}}\n"
        "features: {a.b: {}, c: {dtype: int8}}\nweights: {label: a.b}"
    )
    assert (list(recipe.features), recipe.source.csv.types) == (["a.b", "c"], {"x.1": "text"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
def test_encodings_and_line_ends(load, encoding):
    assert load("version: 1\r\nweights:\r\n  label: Größe\r\n".encode(encoding)).weights.label == "Größe"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("weights:\n  lable: y", "line 3: weights has no key 'lable'. Did you mean 'label'?"),
        ("label: y", "line 2: the recipe has no key 'label'. A key of that name belongs in weights."),
        ("where: a\n\nwhere: b", "line 4: the key 'where' is also on line 2"),
        ("output: {float32: true}\noutput.float32: false", "line 3: the key 'float32' is also on line 2"),
        ("features: {x: {from: a}}\nfeatures: {x: {}}", "line 3: the key 'x' is also on line 2"),
        ("source: {path: a}\nsource.csv.heder: true", "line 3: source.csv has no key 'heder'. Did you mean"),
        ("explode: row", "line 2: explode must be 'rows', 'file' or a section with keys (tiles, stride"),
        ("explode:\n  tile: [2]", "line 3: explode has no key 'tile'. Did you mean 'tiles'?"),
        ("explode:\n  tiles:\n  - 2\n  - 0", "line 5: explode.tiles[1] must be more than 0, not 0"),
        ("explode: {tiles: 8}", "explode.tiles must be a list of whole numbers"),
        ("explode: {tiles: [2], stride: [1, 1]}", "explode: stride needs 1 numbers"),
        ("explode: {edge: pad}", "explode.tiles is missing"),
        ("splits: {ordered: {train: 1.5}}", "splits.ordered.train must be at most 1"),
        ("splits: {fractions: {train: 0.5}}", "line 2: splits: the fractions add up to 0.5"),
        ("splits: {fractions: {'': 1}}", "line 2: splits.fractions"),
        ("output: {compression: gz}", "Did you mean 'gzip'?"),
        ("output: {shard_size: big}", "must be a size such as 256MiB, not 'big'"),
        ("output: {num_shards: true}", "must be a whole number, not 'true'"),
        (
            "features:\n  x:\n    from: {split}",
            "line 4: features.x.from must be text, not a section. Put quotes",
        ),
        ("features:\n  x: {dtype: float}", "line 3: features.x.dtype: 'float' is not a dtype"),
        ("source:\n  path: *.h5", "line 3: this is not YAML"),
        ("source:\n\tpath: x", "line 3: it is indented with a tab"),
        ('source:\n  path: "C:\\data"', "line 3: a backslash"),
        ("features: [a, b\noutput: {}\n\n", "line 2: a quote or a bracket is not closed"),
        ("source: !!python/object/apply:print [x]", "line 2: a recipe takes no tags"),
        ("source: &a [*a]", "line 2: *a refers to nothing"),
        ("---\nversion: 1", "line 3: a second document"),
        ("source: {csv: {separator: ab}}", "source.csv.separator: give one ASCII character"),
        ("source: {csv: {dates: {day: '%d %Q'}}}", "'%d %Q' is not a date format"),
        ("source: {csv: {encoding: base64}}", "'base64' is not a text encoding"),
        ("\x01", "line 2: it holds a control character"),
        (b"version: 1\n# \xe9\n", "line 2: the text is not UTF-8"),
        (b"version: 2", "line 1: version must be 1"),
        (b"output: {}", "version is missing"),
        (b"# nothing", "the recipe is empty"),
        (b"a,b\n1,2\n", "not made of `key: value` lines"),
    ],
)
def test_a_fault_is_one_plain_line(faults, text, expected):
    message = faults(text)
    assert expected in message
    assert "recipe.yaml" in message
    assert "\n" not in message


def test_all_faults_come_at_once_in_the_order_of_the_file(faults):
    lines = faults("output: {num_shards: 0}\nexplode: rows\nexplode: file\nsorce: {}").splitlines()
    assert [line.split(", ")[1][:6] for line in lines] == ["line 2", "line 4", "line 5"]


def test_overrides_replace_and_remove(load):
    recipe = load(
        "splits: {column: s}\noutput: {shard_size: 1MiB, compression: gzip}",
        {"splits": {"names": ["a"]}, "output.shard_size": None, "output.num_shards": 4, "weights.beta": None},
    )
    assert (recipe.splits.column, recipe.splits.names, recipe.weights) == (None, ["a"], None)
    assert (recipe.output.shard_size, recipe.output.num_shards, recipe.output.compression) == (
        None,
        4,
        "gzip",
    )


def test_a_fault_in_an_override_has_no_line(faults):
    message = faults("output: {num_shards: 2}", {"output.num_shards": 0})
    assert message == "output.num_shards must be more than 0, not 0."


def test_mappings_and_recipes_are_not_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mapping = {"version": 1, "source": {"path": "a.csv", "loader": print}, "weights": {"label": "y"}}
    for original in (mapping, Recipe.model_validate(mapping)):
        recipe = load_recipe(original, {"weights.scheme": "inverse"})
        assert (recipe.weights.label, recipe.weights.scheme) == ("y", "inverse")
        assert (recipe.source.path, recipe.source.loader) == ([str(tmp_path / "a.csv")], print)
    assert mapping["weights"] == {"label": "y"}
    assert load_recipe() == Recipe(version=1)


def test_paths_and_modules_are_found_from_where_they_were_named(tmp_path, monkeypatch):
    folder = tmp_path / "run [1]*"
    (folder / "raw").mkdir(parents=True)
    for path in (folder / "raw/a.h5", folder / "mine.py", tmp_path / "here.py"):
        path.touch()
    (folder / "r.yaml").write_text(
        "version: 1\nsource:\n  path: [raw/*.h5, 's3://b/x']\n  allow: ..\n  loader: mine:load\n"
        "  handlers: {a: lib/h.py:f, b: json:loads, c: here:f}"
    )
    monkeypatch.chdir(tmp_path)
    source = load_recipe(f"{folder.name}/r.yaml").source
    assert [file.path for file in globbing.expand(source.path[0]).files] == [f"{folder}/raw/a.h5"]
    assert (source.path[1], source.allow) == ("s3://b/x", [str(tmp_path)])
    assert source.loader == f"{folder}/mine.py:load"
    assert source.handlers == {"a": f"{folder}/lib/h.py:f", "b": "json:loads", "c": "here:f"}
    source = load_recipe(folder / "r.yaml", {"source.path": ["x"], "source.loader": "here:f"}).source
    assert (source.path, source.loader) == ([f"{tmp_path}/x"], f"{tmp_path}/here.py:f")


def test_a_recipe_by_url():
    import fsspec

    fsspec.filesystem("memory").pipe("/recipes/r.yaml", b"version: 1\nsource: {path: a.csv}")
    assert load_recipe("memory://recipes/r.yaml").source.path == ["memory://recipes/a.csv"]


def test_a_missing_recipe(tmp_path):
    with pytest.raises(UsageError, match=r"none\.yaml: the recipe cannot be read"):
        load_recipe(tmp_path / "none.yaml")


_KEYS = st.sampled_from(
    [*Recipe.model_fields, *SourceSpec.model_fields, *OutputSpec.model_fields, "tiles", "1"]
)
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _KEYS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
)


@given(st.dictionaries(_KEYS, _VALUES, max_size=3))
def test_any_content_gives_a_recipe_or_plain_words(tmp_path_factory, content):
    path = tmp_path_factory.getbasetemp() / "any.yaml"
    path.write_text(yaml.safe_dump({"version": 1, **content}))
    try:
        assert load_recipe(path).version == 1
    except UsageError as error:
        assert not any(
            word in str(error) for word in ("Input should", "function-", "literal[", "Value error")
        )


_CAPPED = """
import resource, sys
from transforms.recipe.load import UsageError, load_recipe
resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
for path in sys.argv[1:]:
    try:
        load_recipe(path)
    except UsageError as error:
        print(error)
"""


def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(tmp_path):
    def doubling(first, count):
        return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(count))

    chain = "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99))
    cases = [
        (doubling("x", 30), "with its aliases written out"),
        (doubling("x" * 100_000, 15), "with its aliases written out"),
        ("[" * 5_000_000, "nested more than"),
        (chain, "nested more than"),
        ("#" * (limits.RECIPE_BYTES + 1), "limited to 16 MiB"),
    ]
    paths = [tmp_path / f"{number}.yaml" for number in range(len(cases))]
    for path, (text, _) in zip(paths, cases, strict=True):
        path.write_text(text)
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    result = subprocess.run(
        [sys.executable, "-c", _CAPPED, *paths], capture_output=True, text=True, check=True, env=environment
    )
    for line, (_, expected) in zip(result.stdout.splitlines(), cases, strict=True):
        assert expected in line


def test_our_loader_keeps_its_name_in_a_clone(monkeypatch):
    monkeypatch.chdir(Path(beam_jobs.__file__).parents[1])
    assert load_recipe({"version": 1, "source": {"loader": MLPF_LOADER}}).source.loader == MLPF_LOADER
