"""A recipe as commented YAML. Names from the files are always quoted as needed, so they stay text."""

import json
import re
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from beam_jobs.tools.init.proposal import Proposal, ProposedFeature, as_named
from beam_jobs.wording import counted, escape
from shardwright.errors import listed
from shardwright.example.schema import Shape
from transforms.checks.names import split_in
from transforms.recipe.splits import is_training

_COMMENT_COLUMN = 44
_MOST_OTHERS = 30
_NOT_TEXT_IN_YAML = {"null", "true", "false", "yes", "no", "on", "off"}
_WEIGHT_KEYS = {
    "scheme: inverse_sqrt": "or count, inverse, effective, median_frequency, power, {0: 1, 1: 200}",
    "classes: [a, b]": "fixes the classes and their order",
    "ignore: [255]": "values that weigh 0 and are in no count",
    "multilabel: true": "for a multi-hot label",
    "bins: [0, 10, 100]": "counts a continuous label",
    "times: event_weight": "multiplies by a column",
}


def recipe_text(proposal: Proposal) -> str:
    sections = (_head, _source, _features, _explode, _splits, _weights, _output)
    return "\n\n".join("\n".join(section(proposal)) for section in sections) + "\n"


def _head(proposal: Proposal) -> Iterator[str]:
    count, bad = len(proposal.layout.listing.files), proposal.bad_files
    seen = "" if proposal.looked_at == count else f", of which {proposal.looked_at} were looked at"
    what = "group" if "groups" in proposal.layout.keys["source"] else "file"
    yield f"# yaml-language-server: $schema={escape(str(files('transforms') / 'recipe.schema.json'))}"
    yield f"# For {counted(count, what)}{seen}. Save it, and run:"
    yield "#   shardwright convert --recipe recipe.yaml -o OUT" + (f" --skip-bad {len(bad)}" if bad else "")
    if bad:
        yield f"# These cannot be read, or lack a partner: {escape(listed(bad, 3))}"
    for path, names in list(proposal.lacking.items())[:_MOST_OTHERS]:
        yield f"# Check: {escape(path)} lacks {escape(listed(names))}, which the other files have."
    yield from (f"# Check: {escape(doubt)}" for doubt in proposal.doubts)
    yield "version: 1"


def _source(proposal: Proposal) -> Iterator[str]:
    source = dict(proposal.layout.keys["source"])
    if len(source.get("path", ())) == 1:
        (source["path"],) = source["path"]
    yield _line("source:", "a {name} in a pattern is a value of each sample")
    yield from (f"  {key}: {_yaml(value)}" for key, value in source.items())
    if proposal.undecided:
        yield _line("  undecided:", "`convert` refuses the recipe while it has this key")
        yield from (f"    - {_yaml(question)}" for question in proposal.undecided)
    if lacking := proposal.layout.lacking:
        yield f"  # `missing: drop` drops {counted(lacking, 'file')} without a row."
    if unmatched := proposal.layout.unmatched:
        yield f"  # This leaves out {counted(len(unmatched), 'file')}: {escape(listed(unmatched, 3))}"
    agreed = {key: next(iter(values)) for key, values in proposal.guesses.items() if len(values) == 1}
    settings = {key.removeprefix("source.csv."): value for key, value in agreed.items()}
    if settings and source.keys().isdisjoint(["files", "csv"]):
        yield _line("  # csv:", "as found; set a key to have it hold for every file")
        yield from (f"  #   {key}: {_yaml(value)}" for key, value in settings.items())


def _features(proposal: Proposal) -> Iterator[str]:
    """List the features: as comments, unless the files differ or hold something that cannot be read."""
    off = "" if _lists_features(proposal) else "# "
    yield _line(f"{off}features:", "each takes from, expr, dtype, encoding, shape, per and load")
    specs = {name: (_spec(name, found), _about(found)) for name, found in proposal.features.items()}
    if series := proposal.series:
        expression = f"columns('{series[0]}', '{series[-1]}')"
        specs = {name: specs[name] for name in specs.keys() - series}
        specs["series"] = {"expr": expression}, _type("float64", (len(series),))
    for name in {name for names in proposal.lacking.values() for name in names} & specs.keys():
        specs[name][0]["optional"] = True
    for name, loaded in proposal.layout.loaded.items():
        specs[f"{name}_content" if name in specs else name] = loaded, "the file that the column names"
    shown = list(specs)[:_MOST_OTHERS] if off else specs
    for name in shown:
        yield _line(f"{off}  {_yaml(name)}: {_yaml(specs[name][0])}", specs[name][1])
    if len(shown) < len(specs):
        yield f"#   # and {len(specs) - len(shown):,} more, up to {escape(list(specs)[-1])}"
    for name, field in list(proposal.others.items())[:_MOST_OTHERS]:
        if field.problem:
            yield f"{off}  # {escape(name)} is left out: {escape(field.problem)}"
        else:
            yield _line(
                f"{off}  # {_yaml(name)}: {{per: file}}",
                f"{_type(field.dtype, field.shape)}; lacks the sample axis",
            )
    if hidden := [name for name in proposal.hidden if name not in specs]:
        yield f"{off}  # Taken only when named: {escape(listed(hidden, _MOST_OTHERS))}"
    yield _line(f'{off}  # log_x: {{expr: "log(x)"}}', "derived, as NumPy would for one sample")
    yield _line('# define: {good: "x > 0"}', "named for other expressions, and not stored")
    yield _line('# where: "any(good)"', "keeps only these samples")


def _spec(name: str, found: ProposedFeature) -> dict[str, Any]:
    spec = {
        "from": as_named(found.source) if as_named(found.source) != name else None,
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
    if proposal.explode:
        yield _line(f"explode: {_yaml(proposal.explode)}", proposal.why_explode)
    elif "groups" in proposal.layout.keys["source"]:
        yield _line("explode: rows", "each step is a sample; with `file`, each group is")
    else:
        yield _line("# explode: file", "left out, a row or a whole image is a sample")
    yield _line("#   or {tiles: [null, 64, 64], edge: pad}", "null keeps an axis whole")
    yield _line("#   or {tiles: [128], within: subject}", "windows that never span two subjects")


def _splits(proposal: Proposal) -> Iterator[str]:
    if proposal.splits:
        yield f"splits: {_yaml(proposal.splits)}"
    elif proposal.path_splits:
        yield f"# The splits are in the path: {escape(listed(proposal.path_splits))}."
    else:
        yield _line("# splits: {fractions: {train: 0.8, test: 0.2}}", "left out, all samples are in `train`")
    if not proposal.path_splits:
        yield _line("#   with by: file", "or a feature whose groups must stay together")
        yield _line("#   with stratify: true", "each class gets its share of each split")
        yield _line("#   with folds: 5", "for cross-validation")


def _weights(proposal: Proposal) -> Iterator[str]:
    name = proposal.label or "NAME"
    if not proposal.label:
        yield escape(f"# The label is not known. {proposal.why_label}".strip())
        yield "# Run init again with --label NAME, or write it below."
    elif not proposal.is_label_given:
        yield f"# Check the label, which is a guess: {escape(proposal.why_label)}."
    label = name if _lists_features(proposal) else as_named(name)
    weights = {"label": label}
    if proposal.has_classes and any(values.have_gaps for values in proposal.label_values):
        weights["missing"] = "drop"
        yield "# Some labels are empty. `missing: drop` drops those samples, from every split."
    named = proposal.path_splits
    if named and not any(map(is_training, named)):
        weights["split"] = next((split for split in named if not split_in(split)), named[0])
    off = "" if proposal.has_classes else "# "
    yield _line(f"{off}weights: {_yaml(weights)}", "counts the classes, and weights them")
    yield from (_line(f"#   with {key}", about) for key, about in _WEIGHT_KEYS.items())
    is_target = proposal.label and off and all(values.are_numbers for values in proposal.label_values)
    yield _line(f"{'' if is_target else '# '}target: {_yaml(label)}", "for regression, which has no classes")


def _output(proposal: Proposal) -> Iterator[str]:
    if proposal.is_sorted or proposal.holds_records:
        why = "samples of one class may follow each other" if proposal.is_sorted else "across all shards"
        yield _line("output: {statistics: true, shuffle: true}", f"a shuffle: {why}")
    else:
        yield _line("output: {statistics: true}", "min, max, mean and deviation, for normalising")
        yield _line("#   with shuffle: true", "for sources that are sorted by class")
    yield _line("#   with shard_size: 256MiB", "or samples_per_shard, files_per_shard, num_shards")
    yield _line("#   with compression: gzip", "or zlib")


def _lists_features(proposal: Proposal) -> bool:
    differ = any(found.cast or found.varies for found in proposal.features.values())
    is_built = bool(proposal.series or proposal.layout.loaded or proposal.lacking)
    return differ or is_built or any(field.problem for field in proposal.others.values())


def _line(text: str, comment: str) -> str:
    return f"{text:<{_COMMENT_COLUMN}}  # {escape(comment)}"


def _type(dtype: str, shape: Shape) -> str:
    return f"{dtype} {_yaml(shape)}" if shape else dtype


def _yaml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_yaml(key)}: {_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_yaml, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    if re.fullmatch(r"[A-Za-z_/][\w./-]*", value) and value.lower() not in _NOT_TEXT_IN_YAML:
        return value
    return '"' + escape(value).replace('"', '\\"') + '"'
