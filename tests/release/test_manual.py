import ast
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from beam_jobs.cli.main import main
from docs import generate
from tests.without_beam import without_beam
from transforms.recipe.load import load_recipe
from transforms.recipe.model import Recipe

DOCS = Path(__file__).parents[2] / "docs"
CALLS = {
    name: thing
    for module in generate.PUBLIC_MODULES
    for name, thing in generate.members(module)
    if generate.parameters(thing) is not None
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def test_the_generated_pages_are_current():
    stale = [name for name, text in generate.pages().items() if (generate.FOLDER / name).read_text() != text]
    assert not stale, "run: python -m docs.generate"


@pytest.mark.parametrize("name", CALLS)
def test_a_public_call_explains_each_argument_and_has_an_example(name):
    docstring = generate.Docstring.of(CALLS[name])
    explained = [argument for names, _ in docstring.arguments for argument in names]
    assert sorted(explained) == sorted(parameter.name for parameter in generate.parameters(CALLS[name]))
    example = ast.parse(docstring.sections.get("Example", ""))
    called = [ast.unparse(node.func) for node in ast.walk(example) if isinstance(node, ast.Call)]
    assert name.split(".")[-1] in [call.split(".")[-1] for call in called]


def test_every_recipe_key_is_explained():
    schema = Recipe.model_json_schema()
    sections = {"Recipe": schema, **schema["$defs"]}
    assert not [
        f"{name}.{key}"
        for name, section in sections.items()
        for key, value in section["properties"].items()
        if not value.get("description")
    ]


def test_every_flag_is_explained():
    assert not [
        f"{name} {action.dest}"
        for name, parser in generate.parsers()
        for action in parser._actions
        if generate.is_listed(action) and not action.help
    ]


def pages_with(language):
    pages = [page for page in sorted(DOCS.glob("**/*.md")) if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(DOCS)))


@pages_with("yaml")
def test_a_pages_recipes_are_valid(page, tmp_path):
    for block in blocks(page, "yaml"):
        (tmp_path / "recipe.yaml").write_text(f"version: 1\n{block}")
        assert load_recipe(tmp_path / "recipe.yaml") != load_recipe()


@pages_with("sh")
def test_a_pages_flags_are_valid(page):
    text = re.sub(r'"?\$SLURM\w+"?', "1", "".join(blocks(page, "sh"))).replace("\\\n", "")
    parsers = dict(generate.parsers())
    for line in re.findall(r"^shardwright (.*?)(?: > \S+)?$", text, re.MULTILINE):
        name, *words = shlex.split(line, comments=True)
        _, unknown = parsers[name].parse_known_args(words)
        assert all(re.match(r"--(runner|flink_|spark_|environment_)|\$FLAGS", word) for word in unknown)


def test_the_tutorial_gives_its_figures(tmp_path, monkeypatch, capsys):
    page = DOCS / "tutorial.md"
    fetch, *commands = blocks(page, "sh")
    monkeypatch.chdir(tmp_path)
    subprocess.run(["bash", "-ec", fetch.replace("python", shlex.quote(sys.executable))], check=True)
    Path("recipe.yaml").write_text(blocks(page, "yaml")[0])
    with without_beam():
        for line in "".join(commands).splitlines():
            assert main(shlex.split(line)[1:]) == 0
    printed = capsys.readouterr().out
    assert all(table in printed for table in blocks(page, "text")[0].split("\n\n"))
    assert "<img" in Path("digits.html").read_text()

    exec(blocks(page, "python")[0], {})
    measured = re.findall(r"(\d+) eights found, (\d+) false", capsys.readouterr().out)
    stated = re.findall(r"^\| With\w* weights \| (\d+) \| (\d+) \|", page.read_text(), re.MULTILINE)
    assert len(stated) == 2
    for ours, theirs in zip(measured, stated, strict=True):
        assert list(map(int, ours)) == pytest.approx(list(map(int, theirs)), abs=2)
