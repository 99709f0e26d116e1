"""Reads JSON and JSON Lines. Nested keys are fields named `outer/inner`, and text always stays text.

Python's parser is used, since pyarrow's turns text like dates into times and rounds large integers.
"""

import io
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from shardwright.errors import SourceError, listed
from shardwright.example.columns import offsets_of
from shardwright.io import storage
from transforms import limits
from transforms.sources.api import UNNAMED, ArraySource, Format, ReadOptions, StreamSource
from transforms.sources.common.streams import open_decompressed

if TYPE_CHECKING:
    from transforms.sources.arrow.batch import ArrowBatch

_BATCH_CHARACTERS = 1 << 20
_SPACE = re.compile(r"[ \t\r\n]*")
_LINES_NAME = re.compile(r"\.(jsonl|ndjson)(\.\w+)?$", re.IGNORECASE)
_KINDS = {dict: "objects", list: "lists", str: "text", bool: "booleans", int: "numbers", float: "numbers"}
_ORIENTS = (
    "If each outer key is a sample, write `source: {format_options: {orient: index}}`; "
    "if each is a column, `source: {format_options: {orient: columns}}`."
)


def open_source(path: str, options: ReadOptions) -> ArraySource | StreamSource:
    values = _values(path)
    first = next(values, [])
    if not first:
        raise SourceError("it holds no JSON value. Fetch it again, or remove it.")
    more = next(values, None)
    values.close()  # type: ignore[attr-defined]
    if more or len(first) > 1:
        if options.group:
            raise SourceError(f"it holds several JSON values, so `#/{options.group}` names no one list.")
        return _Rows((lambda: _values(path)) if more else (lambda: [first]), options)
    document = _pointed_at(first[0], options.group) if options.group else first[0]
    is_table = isinstance(document, list) and any(isinstance(row, dict) for row in document)
    if _LINES_NAME.search(path) and not (is_table or options.group):
        return _Rows(lambda: [first], options)
    if isinstance(document, dict):
        orient = options.settings.get("orient")
        document = _keyed_rows(document, orient) if orient else _from_pandas(document)
    return _Rows(lambda: [document], options) if isinstance(document, list) else _arrays_of(document, options)


class _Rows(StreamSource):
    """Makes a row of each value. A first pass finds the types, so that all batches agree on them."""

    def __init__(self, read: Callable[[], Iterable[list[Any]]], options: ReadOptions) -> None:
        self._read, self._wanted = read, options.wanted_names

    def batches(self) -> Iterator[ArraySource]:
        from transforms.sources.arrow.batch import ArrowBatch

        root, row = _Node("", self._wanted), 0
        for values in self._read():
            root.learn(values)
        if len(root.kinds) > 1 and dict in root.kinds:
            raise SourceError(f"its rows are of several kinds: {root.mixture()}. Make each an object.")
        for values in self._read():
            yield _untyped(ArrowBatch(root.leaves(values), self._wanted, row), root)
            row += len(values)


def _arrays_of(document: Any, options: ReadOptions) -> ArraySource:
    """Read one object as a file of arrays: a list has a row for each item, and any other value no axis."""
    from transforms.sources.arrow.batch import ArrowBatch

    root = _Node("", options.wanted_names)
    root.learn([document])
    leaves = list(root.leaves([document]))
    lists = {name for name, array in leaves if isinstance(array, pa.LargeListArray)}
    rows = ((name, array.flatten() if name in lists else array) for name, array in leaves)
    source = _untyped(ArrowBatch(rows, options.wanted_names), root)
    for name, array in leaves:
        field = source.fields[name]
        if name in lists:
            source.fields[name] = replace(field, variable_shape=True)
        elif not field.problem and array.null_count:
            del source.fields[name]
        else:
            source.fields[name] = replace(field, shape=())
    tables = [key for key, node in root.members.items() if node.items and dict in node.items.kinds]
    if len(tables) > 1 and not (options.is_annotation or lists & set(options.wanted_names)):
        paths = listed(f"`#/{key}`" for key in tables)
        raise SourceError(f"it holds several lists of objects. Add one of {paths} to its path.")
    if (
        options.by_rows
        and _has_like_objects(document)
        and source.fields.keys().isdisjoint(options.wanted_names)
    ):
        raise SourceError(f"it is an object of like objects. {_ORIENTS} Else name the `features` to take.")
    return source


def _untyped(batch: "ArrowBatch", root: "_Node") -> "ArrowBatch":
    """Let other files type empty lists and whole numbers: many writers save 1.0 as 1."""
    nodes = [root]
    for node in nodes:
        nodes += [node.items] if node.items else node.members.values()
    leaves = {node.name or UNNAMED: node for node in nodes if node.kinds.keys() - {list}}
    for name, field in batch.fields.items():
        if name not in leaves and field.dtype == "float64":
            batch.fields[name] = replace(field, other_dtypes=("int64", "uint64", "bool", "string"))
        elif name in leaves and field.dtype == "int64" and abs(leaves[name].largest) <= 2**53:
            batch.fields[name] = replace(field, other_dtypes=("float64",))
    return batch


class _Node:
    """The kinds of value that a file has at one place in its rows, and below that place."""

    def __init__(self, name: str, wanted_names: tuple[str, ...], depth: int = 0) -> None:
        if depth > limits.NESTING:
            raise SourceError(f"'{name[:80]}' is nested more than {limits.NESTING} deep. Flatten it.")
        self.name, self._wanted, self._depth = name, wanted_names, depth
        self.kinds: dict[type, Any] = {}  # Each with an example.
        self.members: dict[str, _Node] = {}
        self.items: _Node | None = None
        self.largest = 0  # Of its integers, by magnitude.

    def learn(self, values: list[Any]) -> None:
        for kind in set(map(type, values)) - {type(None)}:
            own: list[Any] = [value for value in values if type(value) is kind]
            self.kinds.setdefault(kind, own[0])
            if kind is int:
                self.largest = max(self.largest, max(own), min(own), key=abs)
            elif kind is list:
                self.items = self.items or _Node(self.name, self._wanted, self._depth + 1)
                self.items.learn(list(itertools.chain.from_iterable(own)))
            elif kind is dict:
                self._learn_members(own)

    def _learn_members(self, objects: list[dict[str, Any]]) -> None:
        keys = dict.fromkeys(itertools.chain.from_iterable(objects))
        cells, filled = len(keys | self.members) * len(objects), sum(map(len, objects))
        if (
            len(keys) > limits.FEATURES
            or cells > limits.EXPANDED_BYTES // 256 + limits.EXPANSION_RATIO * filled
        ):
            raise SourceError(f"its objects have {len(keys):,} or more keys. Make it a list of like objects.")
        for key in keys:
            if key not in self.members:
                name = f"{self.name}/{key}" if self.name else key
                self.members[key] = _Node(name, self._wanted, self._depth + 1)
            self.members[key].learn([each.get(key) for each in objects])

    def leaves(self, values: list[Any]) -> Iterator[tuple[str, Any]]:
        """Yield each field's name with its Arrow array, or with why it has none."""
        name, kinds = self.name or UNNAMED, self.kinds.keys()
        if len(kinds) > 1 and kinds != {int, float}:
            yield name, f"it holds {self.mixture()}. Give it one type, with null for a missing value."
        elif dict in kinds:
            for key, node in self.members.items():
                yield from node.leaves([value.get(key) if value else None for value in values])
        elif self.items:
            offsets = offsets_of(np.array([len(value or ()) for value in values], np.int64))
            mask = pa.array([value is None for value in values], pa.bool_())
            for leaf, inner in self.items.leaves([item for value in values if value for item in value]):
                is_problem = isinstance(inner, str)
                yield leaf, inner if is_problem else pa.LargeListArray.from_arrays(offsets, inner, mask=mask)
        elif not kinds:  # Only nulls or empty lists, where other files may have objects.
            below = [other for other in self._wanted if other.startswith(f"{name}/")]
            yield from ((leaf, pa.nulls(len(values))) for leaf in below or [name])
        else:
            integers = pa.uint64() if self.largest >= 2**63 else pa.int64()
            types = {float: pa.float64(), int: integers, bool: pa.bool_(), str: pa.large_string()}
            try:
                yield name, pa.array(values, next(types[kind] for kind in types if kind in kinds))
            except UnicodeError:
                yield name, "it holds text that is not valid Unicode. Correct its \\u escapes."
            except (pa.ArrowInvalid, OverflowError):
                yield name, f"no one type holds {self.largest} and its other numbers. Store it as text."

    def mixture(self) -> str:
        shown = (f"{_KINDS[kind]} such as {json.dumps(value)[:40]}" for kind, value in self.kinds.items())
        return " and ".join(sorted(shown))


def _values(path: str) -> Iterator[list[Any]]:
    """Yield a file's top-level values in batches: a line at a time if each holds one, else all at once."""
    most, number = limits.most_expanded(storage.stat(path).size), 1
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    with open_decompressed(path) as file:
        text = io.TextIOWrapper(file, json.detect_encoding(file.peek(4)[:4]))  # type: ignore[attr-defined]
        try:
            while piece := text.read(_BATCH_CHARACTERS):
                piece += text.readline(most)
                try:
                    values = _parsed(decoder, piece)
                except json.JSONDecodeError as error:
                    if error.pos < len(piece.rstrip()):
                        raise
                    piece += text.read(most)  # A value goes on in the next line.
                    values = _parsed(decoder, piece) if len(piece) < most else []
                if len(piece) >= most:
                    raise SourceError(f"it has a value of over {most:,} characters. Save it as JSON Lines.")
                number += piece.count("\n")
                if values:
                    yield values
        except json.JSONDecodeError as error:
            is_cut = error.pos >= len(piece.rstrip()) or error.msg.startswith("Unterminated")
            raise SourceError(
                f"line {number + error.lineno - 1}, column {error.colno}: it is not JSON ({error.msg}). "
                + ("It may be cut short. Fetch it again." if is_cut else "Correct it there.")
            ) from None
        except UnicodeError as error:
            raise SourceError(f"it is not {text.encoding} text ({error}). Save it as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            raise SourceError(f"from line {number} on, {error}. Correct it.") from None


def _parsed(decoder: json.JSONDecoder, text: str) -> list[Any]:
    values, position = [], 0
    while (position := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        value, position = decoder.raw_decode(text, position)
        values.append(value)
    return values


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"an object has the key {key[:80]!r} twice")
    return found


def _pointed_at(document: Any, pointer: str) -> Any:
    for step in pointer.strip("/").split("/"):
        members = {str(n): item for n, item in enumerate(document)} if type(document) is list else document
        key = step.replace("~1", "/").replace("~0", "~")
        if not isinstance(members, dict) or key not in members:
            there = listed(members) if isinstance(members, dict) else "nothing"
            raise SourceError(f"it has no `#/{pointer}`. In place of {key!r} it has {there}.")
        document = members[key]
    return document


def _from_pandas(document: dict[str, Any]) -> Any:
    """Turn the layouts of `DataFrame.to_json` into a list of rows. Any other object is returned as it is."""
    rows, columns = document.get("data"), document.get("columns")
    if document.keys() == {"schema", "data"} and isinstance(rows, list):
        return rows
    is_split = document.keys() - {"index"} == {"columns", "data"} and type(columns) is type(rows) is list
    if is_split and all(type(row) is list and len(row) == len(set(map(str, columns))) for row in rows):  # type: ignore[arg-type, union-attr]
        return [dict(zip(map(str, columns), row, strict=False)) for row in rows]  # type: ignore[arg-type, union-attr]
    if not _has_like_objects(document, least=1):
        return document
    inner = list(document.values())
    by_row, by_column = (all(map(str.isdigit, keys)) for keys in (document, inner[0]))
    if by_row and by_column:
        raise SourceError(f"both its rows and its columns are numbered. {_ORIENTS}")
    if by_column:
        return [{name: column[row] for name, column in document.items()} for row in inner[0]]
    return inner if by_row else document


def _has_like_objects(document: Any, least: int = 2) -> bool:
    inner = list(document.values()) if isinstance(document, dict) else []
    return len(inner) >= least and all(
        type(each) is dict and each and each.keys() == inner[0].keys() for each in inner
    )


def _keyed_rows(document: dict[str, Any], orient: str) -> list[dict[str, Any]]:
    """Make a row for each outer key or, with the orient "columns", each inner one. It is the field `key`."""
    if orient == "index":
        rows = {key: row if isinstance(row, dict) else {UNNAMED: row} for key, row in document.items()}
    elif not all(isinstance(column, dict) for column in document.values()):
        raise SourceError("not all of its columns are objects. Leave out `orient`.")
    else:
        keys = dict.fromkeys(itertools.chain.from_iterable(document.values()))
        rows = {key: {name: column.get(key) for name, column in document.items()} for key in keys}
    if any("key" in row for row in rows.values()):
        raise SourceError("its rows have a member `key`, the name that their own keys get. Rename it.")
    return [{"key": key, **row} for key, row in rows.items()]


def _looks_like_json(path: str, head: bytes) -> bool:
    return re.match(rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"[^"\n]*"\s*:', head) is not None


JSON = Format(
    open=open_source,
    suffixes=(".json",),
    recognises=_looks_like_json,
    options={"orient": Literal["index", "columns"]},
    secondary=True,
    holds_gil=True,
)
JSON_LINES = Format(
    open=open_source, suffixes=(".jsonl", ".ndjson"), is_table=True, appendable=True, holds_gil=True
)
