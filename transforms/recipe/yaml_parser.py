"""Parses a recipe's YAML into plain values, with the line of each.

PyYAML parses the text, but does not type the values: `yaml.safe_load` turns `no` into False and `010` into 8,
and keeps only the last of two equal keys. Here a value stays text unless its key takes a number or a switch.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

import yaml
from pydantic import ByteSize
from yaml import MappingNode, Node, ScalarNode

from shardwright.example.schema import Label
from transforms import limits
from transforms.recipe import introspect
from transforms.recipe.introspect import KeyPath, Types
from transforms.recipe.output import Shuffle
from transforms.recipe.weights import WeightsSpec

_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "false": False}
_SWITCHES = {**_BOOLEANS, "yes": True, "no": False, "on": True, "off": False}
_INTEGER = re.compile(r"[-+]?[0-9](?:_?[0-9]){0,99}")
_FLOAT = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|[-+]?\.(?:inf|nan)", re.I)
_LEADING_ZERO = re.compile(r"[-+]?0[0-9]")
_PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,99}")
_CLASSES: Types = (Label, list[Label])  # They stay as they are written, since the label may be text.
_TAG = "tag:yaml.org,2002:"
_TEXT = _TAG + "str"  # Of a value that is quoted, or tagged as text.
_TAGS = {None, _TEXT, *(_TAG + name for name in ("int", "float", "bool", "null", "seq", "map"))}
_TOO_DEEP = f"it is nested more than {limits.NESTING} deep. Flatten it."
_QUOTE_IT = "Put quotes around text that starts with a sign such as * { [ , % or holds a colon and a space."

Problem = tuple[int, str]  # A line, and what is wrong there.


class UnreadableError(Exception):
    """A syntax error, after which parsing cannot go on. Its arguments are the line and the message."""


@dataclass
class Document:
    """A recipe's values, the line of each key, and the problems that did not stop the parser."""

    values: Any = None
    problems: list[Problem] = field(default_factory=list)
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def line_of(self, place: KeyPath) -> int | None:
        """Return the line of a key, or of the nearest one above it that is in the file."""
        above = (place[:length] for length in range(len(place), 0, -1))
        return next(filter(None, map(self.lines.get, above)), None)


def parse(data: bytes) -> Document:
    try:
        text = data.decode(json.detect_encoding(data))  # YAML tells its encodings apart as JSON does.
        documents = [node for node in iter(_Composer(text).get_node, None) if node and node.value != ""]
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableError(line, "the text is not UTF-8. Save the recipe as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        cause = "it holds a control character. Remove it, and save as plain text."
        raise UnreadableError(found and text.count("\n", 0, found.start()) + 1, cause) from None
    if len(documents) > 1:
        raise UnreadableError(_line(documents[1]), "a second document starts here. Remove the --- above it.")
    document = Document()
    document.values = _value(documents[0], (), introspect.TOP, document) if documents else None
    return document


class _Composer(yaml.composer.Composer, yaml.resolver.BaseResolver):
    """PyYAML's composer, with limits on depth and size. An alias counts as if it were written out."""

    def __init__(self, text: str) -> None:
        yaml.composer.Composer.__init__(self)
        yaml.resolver.BaseResolver.__init__(self)
        parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)(text)
        self.check_event, self.peek_event = parser.check_event, parser.peek_event
        self.get_event = parser.get_event
        self.get_event()  # The start of the stream.
        self._sizes: dict[str, tuple[int, int, int]] = {}  # Values, characters and depth of complete anchors.
        self._values = self._characters = self._depth = self._deepest = 0

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return _TEXT if kind is ScalarNode and not implicit[0] else "?"

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._sizes:
                cause = f"*{event.anchor} refers to nothing that is complete above it. {_QUOTE_IT}"
                raise UnreadableError(_line(event), cause)
            self._count(event, *self._sizes[event.anchor])
            return super().compose_node(parent, index)
        if event.tag not in _TAGS:
            cause = f"a recipe takes no tags like {event.tag.replace(_TAG, '!!')}. {_QUOTE_IT}"
            raise UnreadableError(_line(event), cause)
        anchor, event.anchor = event.anchor, None  # PyYAML would refuse a name that is used again.
        values, characters, deepest, self._deepest = self._values, self._characters, self._deepest, 0
        self._count(event, 1, len(getattr(event, "value", "")), isinstance(event, yaml.CollectionStartEvent))
        self._depth += 1
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if anchor:
            self.anchors[anchor] = node
            depth = self._deepest - self._depth
            self._sizes[anchor] = self._values - values, self._characters - characters, depth
        self._deepest = max(deepest, self._deepest)
        return node

    def _count(self, event: Any, values: int, characters: int, depth: int) -> None:
        self._values, self._characters = self._values + values, self._characters + characters
        self._deepest = max(self._deepest, self._depth + depth)
        if self._deepest > limits.NESTING:
            raise UnreadableError(_line(event), _TOO_DEEP)
        if self._values > limits.RECIPE_NODES or self._characters > limits.RECIPE_BYTES:
            most = f"{limits.RECIPE_NODES:,} values and {limits.RECIPE_BYTES >> 20} MiB"
            cause = f"with its aliases written out, it passes the limit of {most}. Shorten it."
            raise UnreadableError(_line(event), cause)


def _line(node: Any) -> int:
    return int(node.start_mark.line) + 1


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> UnreadableError:
    problem = error.problem or ""
    # An unclosed quote or bracket is noticed far from where it was opened.
    opened = any(word in (error.context or "") for word in ("quoted", "flow", "simple key"))
    mark = (opened and error.context_mark) or error.problem_mark
    number = mark.line if mark else 0
    line = "".join(re.split(r"\r\n?|\n", text, maxsplit=number + 1)[number : number + 1])
    if "nesting" in problem:  # libyaml looks ahead, and has a limit of its own.
        cause = _TOO_DEEP
    elif "\t" in line[: len(line) - len(line.lstrip())]:
        cause = "it is indented with a tab. Use spaces."
    elif "escape" in problem or "hexdecimal" in problem or "hexadecimal" in problem:
        cause = "a backslash between double quotes starts an escape. Use single quotes, or forward slashes."
    elif opened and "simple key" not in (error.context or ""):
        cause = f"a quote or a bracket is not closed, or a comma is missing. {_QUOTE_IT}"
    else:
        cause = f"this is not YAML. Check the indentation, and the colon and space after the key. {_QUOTE_IT}"
    return UnreadableError(number + 1, cause)


def _value(node: Node, place: KeyPath, kinds: Types, document: Document) -> Any:
    """Turn a node into a value of one of the types that its place allows, and note the lines below it."""
    if isinstance(node, ScalarNode):
        return _scalar(node, kinds, in_list=bool(place) and isinstance(place[-1], int))
    if not isinstance(node, MappingNode):
        for number, item in enumerate(node.value):
            # By its text too, since a list of features becomes a mapping.
            for step in (item.value, number) if isinstance(item, ScalarNode) else (number,):
                document.lines[*place, step] = _line(item)
        inner = introspect.below(kinds, 0)
        return [_value(item, (*place, number), inner, document) for number, item in enumerate(node.value)]
    values, keys = {}, introspect.keys_of(kinds)
    for name, (key, item) in _entries(node, keys, document.problems).items():
        document.lines[*place, name] = _line(key)
        are_classes = WeightsSpec in kinds and name in ("classes", "ignore")
        inner = _CLASSES if are_classes else introspect.below(kinds, name)
        value = _value(item, (*place, name), inner, document)
        if value is not None or name not in keys:  # A section's key with nothing after it counts as left out.
            values[_scalar(key, kinds, in_list=True) if Any in kinds else name] = value
    return values


def _entries(mapping: Node, keys: list[str], problems: list[Problem]) -> dict[str, tuple[Node, Node]]:
    """Return a mapping's key and value nodes by name, with those that `<<` merges in.

    `keys` are those of the recipe's section that the mapping is, if any. They may be dotted, as in
    `source.csv.header`, and may open one subsection twice or repeat a single value. So the line that an
    error offers can be pasted at the end of any recipe.
    """
    own: dict[str, tuple[Node, Node]] = {}
    merged: dict[str, tuple[Node, Node]] = {}
    for key, item in mapping.value:
        if isinstance(key, ScalarNode) and key.value.partition(".")[0] in keys:
            key, item = _nested(key, item)
        name, line = key.value, _line(key)
        if not isinstance(name, str):
            problems.append((line, f"a key must be a name, not a list or a section. {_QUOTE_IT}"))
        elif name in own:
            first, earlier = own[name]
            if name in keys and isinstance(earlier, MappingNode) and isinstance(item, MappingNode):
                own[name] = first, MappingNode(item.tag, earlier.value + item.value, earlier.start_mark)
            elif not (isinstance(item, ScalarNode) and item.value == earlier.value):
                problems.append((line, f"the key '{name}' is also on line {_line(first)}. Keep one."))
        elif name == "<<" and key.tag != _TEXT and not isinstance(item, ScalarNode):
            for other in [item] if isinstance(item, MappingNode) else item.value:
                if isinstance(other, MappingNode):
                    merged = _entries(other, keys, problems) | merged
                else:
                    problems.append((line, "<< takes sections only. Give it one, or a list of them."))
        else:
            own[name] = key, item
    return merged | own


def _nested(key: Node, item: Node) -> tuple[Node, Node]:
    """Rewrite `a.b.c: item` as `a: {b: {c: item}}`."""
    names = key.value.split(".", limits.NESTING)
    first, *inner = (ScalarNode(key.tag, name, key.start_mark) for name in names)
    for name in reversed(inner):
        item = MappingNode(key.tag, [(name, item)], key.start_mark)
    return first, item


def _scalar(node: Node, kinds: Types, *, in_list: bool) -> Any:
    """Type a single value. It stays text unless it is unquoted and `kinds` allow what it looks like."""
    text, anything = node.value, Any in kinds
    if node.tag == _TEXT:
        return text
    if text in _NULLS and (anything or not in_list or type(None) in kinds):
        return None
    if Label in kinds:
        return int(text) if _PLAIN_INTEGER.fullmatch(text) else text
    switches = _BOOLEANS if anything else _SWITCHES if bool in kinds or Shuffle in kinds else {}
    if text.lower() in switches:
        return switches[text.lower()]
    wanted = {*kinds, *introspect.below(kinds, 0), *map(type, introspect.choices_of(kinds))}
    if wanted & {int, float, ByteSize} or (anything and not _LEADING_ZERO.match(text)):
        if _INTEGER.fullmatch(text):
            return int(text)
        if _FLOAT.fullmatch(text):
            return float(text.replace(".", "") if text[-1] in "fFnN" else text)
    return text
