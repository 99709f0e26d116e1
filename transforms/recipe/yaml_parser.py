"""A recipe's YAML as plain values, with the line of each.

YAML's own rules turn `no` into False and `007` into 7. Here a value stays text unless its key takes a
number or a switch.
"""

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml
from pydantic import ByteSize

from shardwright import limits
from transforms.recipe import introspect
from transforms.recipe.introspect import Kinds, Place
from transforms.recipe.model import Shuffle

_ENCODINGS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_NULLS = ("", "~", "null", "Null", "NULL")
_BOOLEANS = {"true": True, "false": False}
_SWITCHES = {**_BOOLEANS, "yes": True, "no": False, "on": True, "off": False}
_INTEGER = re.compile(r"[-+]?[0-9](?:_?[0-9]){0,99}")
_FLOAT = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|[-+]?\.(?:inf|nan)", re.I)
_LEADING_ZERO = re.compile(r"[-+]?0[0-9]")
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + name for name in ("int", "float", "bool", "null", "seq", "map")}
_TOO_DEEP = f"it is nested more than {limits.NESTING} deep. Flatten it."
_QUOTE_IT = "Put quotes around text that starts with a sign such as * { [ , % or holds a colon and a space."


class Fault(NamedTuple):
    line: int | None
    text: str


class UnreadableError(Exception):
    """A fault after which the rest of the file cannot be judged."""

    def __init__(self, line: int | None, text: str) -> None:
        self.fault = Fault(line, text)


@dataclass(slots=True)
class _Node:
    line: int
    content: "str | list[_Node]"  # A mapping's keys and values alternate.
    is_mapping: bool = False
    quoted: bool = False
    size: int = 1  # With aliases expanded, as are the next two.
    characters: int = 0
    height: int = 0


@dataclass
class Document:
    values: Any = None
    faults: list[Fault] = field(default_factory=list)
    _top: _Node | None = None

    def line_of(self, place: Place) -> int | None:
        """The line of a key, or of the nearest one above it that is there."""
        node, line = self._top, None
        for step in place:
            items = node.content if node else ""
            if node is None or isinstance(items, str):
                break
            if node.is_mapping:
                key, node = _entries(node, []).get(str(step), (None, None))
            else:
                key = node = next((item for at, item in enumerate(items) if step in (at, item.content)), None)
            line = key.line if key else line
        return line


def parse(data: bytes) -> Document:
    text = _decode(data)
    try:
        top = _compose(yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    except yaml.reader.ReaderError:
        found = yaml.reader.Reader.NON_PRINTABLE.search(text)
        line = found and text.count("\n", 0, found.start()) + 1
        raise UnreadableError(
            line, "it holds a control character. Remove it, and save as plain text."
        ) from None
    faults: list[Fault] = []
    values = top and _value(top, introspect.TOP, faults, in_list=False)
    return Document(values, list(dict.fromkeys(faults)), top)


def _decode(data: bytes) -> str:
    encoding = next((name for mark, name in _ENCODINGS.items() if data.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableError(line, "the text is not UTF-8. Save the recipe as UTF-8.") from None


def _compose(events: Iterator[Any]) -> _Node | None:
    """Aliases share their node, so the limits apply before anything is expanded."""
    anchors: dict[str, _Node] = {}
    documents: list[_Node] = []
    stack: list[tuple[_Node, list[_Node], str | None]] = [(_Node(1, documents), documents, None)]
    nodes = characters = 0
    for event in events:
        line = event.start_mark.line + 1
        anchor = getattr(event, "anchor", None)
        if (tag := getattr(event, "tag", None)) and tag not in _PLAIN_TAGS and tag != _TAG + "str":
            raise UnreadableError(line, f"a recipe takes no tags like {tag.replace(_TAG, '!!')}. {_QUOTE_IT}")
        if isinstance(event, yaml.CollectionStartEvent):
            items: list[_Node] = []
            stack.append((_Node(line, items, isinstance(event, yaml.MappingStartEvent)), items, anchor))
            _check_limits(line, len(stack) - 1, nodes := nodes + 1, characters)
            continue
        if isinstance(event, yaml.CollectionEndEvent):
            node, items, anchor = stack.pop()
            node.size += sum(item.size for item in items)
            node.characters = sum(item.characters for item in items)
            node.height = 1 + max((item.height for item in items), default=0)
        elif isinstance(event, yaml.ScalarEvent | yaml.AliasEvent):
            if isinstance(event, yaml.ScalarEvent):
                quoted = not event.implicit[0] and tag not in _PLAIN_TAGS
                node = _Node(line, event.value, quoted=quoted, characters=len(event.value))
            elif anchor in anchors:
                node = anchors[anchor]
            else:
                raise UnreadableError(
                    line, f"*{anchor} refers to nothing that is complete above it. {_QUOTE_IT}"
                )
            nodes, characters = nodes + node.size, characters + node.characters
            _check_limits(line, len(stack) - 1 + node.height, nodes, characters)
        else:
            continue
        if anchor:
            anchors[anchor] = node
        stack[-1][1].append(node)
    documents = [document for document in documents if document.content != ""]
    if len(documents) > 1:
        raise UnreadableError(documents[1].line, "a second document starts here. Remove the --- above it.")
    return documents[0] if documents else None


def _check_limits(line: int, depth: int, nodes: int, characters: int) -> None:
    if depth > limits.NESTING:
        raise UnreadableError(line, _TOO_DEEP)
    if nodes > limits.RECIPE_NODES or characters > limits.RECIPE_BYTES:
        most = f"{limits.RECIPE_NODES:,} values and {limits.RECIPE_BYTES >> 20} MiB"
        raise UnreadableError(
            line, f"with its aliases written out, it passes the limit of {most}. Shorten it."
        )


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


def _value(node: _Node, kinds: Kinds, faults: list[Fault], in_list: bool) -> Any:
    if isinstance(node.content, str):
        return node.content if node.quoted else _scalar(node.content, kinds, in_list)
    if not node.is_mapping:
        inner = introspect.below(kinds, 0)
        return [_value(item, inner, faults, True) for item in node.content]
    values = {}
    for name, (key, item) in _entries(node, faults).items():
        typed = _value(key, kinds, faults, True) if Any in kinds else name
        values[typed] = _value(item, introspect.below(kinds, name), faults, False)
    if introspect.keys_of(kinds):  # A key with nothing after it is as good as left out.
        return {
            name: value
            for name, value in values.items()
            if value is not None or not introspect.below(kinds, name)
        }
    return values


def _entries(mapping: _Node, faults: list[Fault]) -> dict[str, tuple[_Node, _Node]]:
    own: dict[str, tuple[_Node, _Node]] = {}
    merged: dict[str, tuple[_Node, _Node]] = {}
    assert isinstance(mapping.content, list)
    for key, item in zip(mapping.content[::2], mapping.content[1::2], strict=True):
        name = key.content
        if not isinstance(name, str):
            faults.append(Fault(key.line, f"a key must be a name, not a list or a section. {_QUOTE_IT}"))
        elif name in own:
            faults.append(Fault(key.line, f"the key '{name}' is also on line {own[name][0].line}. Keep one."))
        elif name == "<<" and not key.quoted and not isinstance(item.content, str):
            for other in [item] if item.is_mapping else item.content:
                if other.is_mapping:
                    merged = _entries(other, faults) | merged
                else:
                    faults.append(Fault(key.line, "<< takes sections only. Give it one, or a list of them."))
        else:
            own[name] = key, item
    return merged | own


def _scalar(text: str, kinds: Kinds, in_list: bool) -> Any:
    anything = Any in kinds
    if text in _NULLS and (anything or not in_list or type(None) in kinds):
        return None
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
