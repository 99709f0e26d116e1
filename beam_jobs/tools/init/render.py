"""A recipe as commented YAML. Names from the files are always quoted as needed, so they stay text."""

import json
import re
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from beam_jobs.tools.init.propose import Proposal, ProposedFeature
from beam_jobs.wording import counted, escape
from shardwright.example.schema import Shape

_COMMENT_COLUMN = 36
_MOST_OTHERS = 30
_NOT_TEXT_IN_YAML = {"null", "true", "false", "yes", "no", "on", "off"}


def recipe_text(proposal: Proposal) -> str:
    sections = [
        _head(proposal),
        _source(proposal),
        _features(proposal),
        _explode(proposal),
        _splits(proposal),
        _weights(proposal),
        _output(),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections) + "\n"


def _head(proposal: Proposal) -> Iterator[str]:
    seen = "" if proposal.looked_at == proposal.files else f", of which {proposal.looked_at} were looked at"
    yield f"# yaml-language-server: $schema={escape(str(files('transforms') / 'recipe.schema.json'))}"
    yield f"# For {counted(proposal.files, 'file')}{seen}. Save it, and run:"
    yield "#   shardwright convert --recipe recipe.yaml -o OUT"
    yield "version: 1"


def _source(proposal: Proposal) -> Iterator[str]:
    yield "source:"
    yield _line("  path:", "files, folders, globs or URLs; relative to this file")
    yield from (f"    - {_yaml(path)}" for path in proposal.paths)
    agreed = {key: next(iter(values)) for key, values in proposal.guesses.items() if len(values) == 1}
    if settings := {key.removeprefix("source.csv."): value for key, value in agreed.items()}:
        yield _line("  # csv:", "as found; set a key to have it hold for every file")
        yield from (f"  #   {key}: {_yaml(value)}" for key, value in settings.items())


def _features(proposal: Proposal) -> Iterator[str]:
    yield _line("features:", "each takes from, dtype, encoding, shape, per and load")
    for name, found in proposal.features.items():
        yield _line(f"  {_yaml(name)}: {_yaml(_spec(name, found))}", _about(found))
    for name, field in list(proposal.others.items())[:_MOST_OTHERS]:
        if field.problem:
            yield f"  # {escape(name)} is left out: {escape(field.problem)}"
        else:
            yield _line(
                f"  # {_yaml(name)}: {{per: file}}",
                f"{_type(field.dtype, field.shape)}; lacks the sample axis",
            )


def _spec(name: str, found: ProposedFeature) -> dict[str, Any]:
    spec = {
        "from": found.source if found.source != name else None,
        "dtype": found.cast,
        "shape": found.shape if found.varies else None,
        "per": "file" if found.per_file else None,
    }
    return {key: value for key, value in spec.items() if value is not None}


def _about(found: ProposedFeature) -> str:
    notes = [_type(" or ".join(found.dtypes), found.shape)]
    if found.optional:
        notes.append("sometimes empty")
    if found.holds_paths:
        notes.append("paths: {load: bytes} or {load: array} stores the files")
    return "; ".join(notes)


def _explode(proposal: Proposal) -> Iterator[str]:
    if proposal.tiles:
        yield _line(
            f"explode: {_yaml({'tiles': proposal.tiles, 'edge': 'pad'})}", "a row is too large for one record"
        )
    else:
        yield _line("explode: rows", "or `file`, or {tiles: [64, 64, 64], edge: pad}")


def _splits(proposal: Proposal) -> Iterator[str]:
    if proposal.splits:
        yield _line(f"splits: {_yaml({'names': proposal.splits})}", "as in the arrays' names")
    elif proposal.split_column:
        yield f"splits: {_yaml({'column': proposal.split_column})}"
    else:
        yield _line("# splits:", "left out, all samples are in `train`")
        yield "#   fractions: {train: 0.8, validation: 0.1, test: 0.1}"
        yield _line("#   by: sample", "or `file`, or a feature whose groups must stay together")


def _weights(proposal: Proposal) -> Iterator[str]:
    off = "" if proposal.label else "# "
    yield _line(f"{off}weights:", "counts the classes, and weights them")
    yield f"{off}  label: {_yaml(proposal.label or proposal.likely_label or list(proposal.features)[-1])}"
    yield _line(f"{off}  scheme: balanced", "or count, inverse, inverse_sqrt, effective")
    if proposal.label and proposal.features[proposal.label].optional:
        yield _line("  missing: drop", "some samples have no label")


def _output() -> Iterator[str]:
    yield "output:"
    yield _line("  shard_size: 256MiB", "or samples_per_shard, files_per_shard, num_shards")
    yield _line("  compression: none", "or gzip, zlib")
    yield _line("  statistics: true", "min, max, mean and deviation, for normalising")
    yield _line("  # shuffle: {seed: 0}", "for sources that are sorted by class")


def _line(text: str, comment: str) -> str:
    return f"{text:<{_COMMENT_COLUMN}}  # {escape(comment)}"


def _type(dtype: str, shape: Shape) -> str:
    return f"{dtype} {_yaml(shape)}" if shape else dtype


def _yaml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"[A-Za-z_/][\w./-]*", value) and value.lower() not in _NOT_TEXT_IN_YAML:
        return value
    return '"' + escape(value).replace('"', '\\"') + '"'
