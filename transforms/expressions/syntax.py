"""Parses an expression's text into a tree of allowed operations. Nothing is compiled or run."""

import ast
import functools
import math
import operator
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

from shardwright.errors import UsageError, did_you_mean, listed
from transforms.expressions.language import FUNCTIONS, MOST_CHARACTERS, MOST_DEPTH, MOST_ELEMENTS, OPERATORS

_QUOTED = re.compile(rb"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]+`|[`#]""")
_BACKTICKS = "Write a name that is not a plain word, or is a word of Python, in `backticks`."
_SHOWN = 50  # Characters on each side of a mistake.
_FOLDED: dict[str, Any] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "power": operator.pow,
    "negative": operator.neg,
    "positive": operator.pos,
    "invert": operator.invert,
    "left_shift": operator.lshift,
    "right_shift": operator.rshift,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
}


class ExpressionError(UsageError, ValueError):
    """Reports a mistake in an expression, with its place. It is a ValueError for the recipe's validators."""


@dataclass(frozen=True, eq=False)
class Node:
    """Applies an operation to operands. A "name" or a "literal" has none, and its value is the setting."""

    operation: str
    column: int
    operands: tuple["Node", ...] = ()
    settings: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Expression:
    """Holds a parsed expression. Two are equal if their texts are."""

    text: str
    root: Node = field(compare=False, repr=False)

    @functools.cached_property
    def names(self) -> list[str]:
        """List the names that it uses. Of `columns`, these are the first and the last."""
        names: list[str] = []
        nodes = [self.root]
        while nodes:
            node = nodes.pop()
            names += node.settings if node.operation in ("name", "columns") else ()
            nodes += reversed(node.operands)
        return list(dict.fromkeys(names))


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Expression:
    """Parse an expression, or raise an ExpressionError that shows the place of the mistake."""
    return Expression(text, _Parser(text).parse())


def point_at(text: str, column: int, cause: str) -> str:
    """Return the cause, then the text around a column, and a caret below that column."""
    start = max(0, column - _SHOWN)
    before = ("..." if start else "") + text[start:column]
    after = text[column : column + _SHOWN] + ("..." if len(text) > column + _SHOWN else "")
    lines = (f"{cause} At column {column + 1}:", f"    {before}{after}", f"    {' ' * len(before)}^")
    return "\n".join("".join(char if char.isprintable() else " " for char in line) for line in lines)


def without_pointer(message: str) -> tuple[str, str]:
    """Divide a message into its sentences, and the lines that `point_at` put below them, if any."""
    found = re.search(r"(?<=\d:)\n    .*\n +\^\Z", message)
    return (message[: found.start()], found[0]) if found else (message, "")


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        if len(text) > MOST_CHARACTERS:
            raise self._error(MOST_CHARACTERS, f"an expression takes at most {MOST_CHARACTERS:,} characters.")
        # As one line of UTF-8, since that is what the offsets of `ast` count in.
        line = re.sub(r"[\r\n]", " ", text)
        self._indent = len(line) - len(line.lstrip())
        self._line = line.lstrip().encode(errors="replace")

    def parse(self) -> Node:
        if not self._line:
            raise self._error(0, "the expression is empty.")
        source = _QUOTED.sub(self._hide_backticks, self._line).decode()
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source, mode="eval")
        except SyntaxError as error:
            before = source[: error.offset - 1] if error.offset else source
            hint = "Compare with ==." if source[len(before) :].startswith("=") else _BACKTICKS
            raise self._error(self._column(len(before.encode())), f"{error.msg}. {hint}") from None
        except ValueError as error:
            raise self._error(0, f"{error}.") from None
        except (RecursionError, MemoryError):
            raise self._too_deep(0) from None
        return self._node(tree.body, 0)

    def _hide_backticks(self, match: re.Match[bytes]) -> bytes:
        """Put a plain name of the same length in the place of a quoted one."""
        if len(match[0]) == 1:
            cause = (
                "an expression has no comments." if match[0] == b"#" else "this backtick encloses no name."
            )
            raise self._error(self._column(match.start()), cause)
        return b"_" * len(match[0]) if match[0].startswith(b"`") else match[0]

    def _column(self, offset: int) -> int:
        return self._indent + len(self._line[:offset].decode(errors="ignore"))

    def _error(self, column: int, cause: str) -> ExpressionError:
        return ExpressionError(point_at(self._text, column, cause))

    def _too_deep(self, column: int) -> ExpressionError:
        return self._error(column, f"it is more than {MOST_DEPTH} operations deep.")

    def _node(self, tree: ast.expr, depth: int) -> Node:
        column = self._column(tree.col_offset)
        if depth > MOST_DEPTH:
            raise self._too_deep(column)

        def apply(operation: str, *operands: ast.expr) -> Node:
            return Node(operation, column, tuple([self._node(operand, depth + 1) for operand in operands]))

        match tree:
            case ast.Name():  # From the text, since Python would turn the micro sign into a Greek mu.
                name = self._line[tree.col_offset : tree.end_col_offset].decode()
                return Node("name", column, (), (name[1:-1] if name[0] == name[-1] == "`" else name,))
            case ast.Constant(bool() | int() | float() | str() as value):
                return self._literal(value, column)
            case ast.UnaryOp(sign, operand):
                return self._folded(apply(OPERATORS[type(sign)], operand))
            case ast.BinOp(left, symbol, right) if type(symbol) in OPERATORS:
                return self._folded(apply(OPERATORS[type(symbol)], left, right))
            case ast.BoolOp(word, values):
                return apply(OPERATORS[type(word)], *values)
            case ast.Compare(_, _, [*middle, _]) if any(map(_is_bitwise, middle)):
                raise self._error(
                    column, "& and | bind more tightly than comparisons. Write (a > 1) & (b < 2)."
                )
            case ast.Compare(left, signs, others) if all(type(sign) in OPERATORS for sign in signs):
                terms = apply("chain", left, *others).operands
                links = [
                    Node(OPERATORS[type(sign)], terms[i].column, terms[i : i + 2])
                    for i, sign in enumerate(signs)
                ]
                return links[0] if len(links) == 1 else Node("chain", column, tuple(links))
            case ast.IfExp(condition, chosen, otherwise):
                return apply("if", condition, chosen, otherwise)
            case ast.List(items) | ast.Tuple(items) if items:
                return apply("list", *items)
            case ast.Subscript(array, key):
                kinds, parts = _index_parts(key)
                return Node("subscript", column, apply("subscript", array, *parts).operands, kinds)
            case ast.Call(ast.Name(name)):
                return self._call(name, tree, column, depth)
            case ast.Attribute() | ast.Call(ast.Attribute()):
                raise self._error(column, f"a dot is not allowed. Write log(x) for np.log(x). {_BACKTICKS}")
            case ast.Compare() | ast.Constant(None):
                raise self._error(column, "`is` and None are not allowed. Use fill() for missing cells.")
        raise self._error(column, "this is not allowed in an expression.")

    def _literal(self, value: Any, column: int) -> Node:
        if isinstance(value, int) and not -(2**63) <= value < 2**64:
            raise self._error(column, "this integer overflows 64 bits.")
        if isinstance(value, str) and value.encode(errors="ignore").decode() != value:
            raise self._error(column, "this text is not valid Unicode.")
        return Node("literal", column, (), (value,))

    def _folded(self, node: Node) -> Node:
        """Do arithmetic on literals as Python does, so that the result takes the dtype of what it meets."""
        numbers = [operand.settings[0] for operand in node.operands if operand.operation == "literal"]
        if node.operation not in _FOLDED or sum(type(n) in (int, float) for n in numbers) < len(
            node.operands
        ):
            return node
        grows = (node.operation == "power" and abs(numbers[0]) > 1) or node.operation == "left_shift"
        if grows and all(isinstance(number, int) for number in numbers) and numbers[1] > 64:
            raise self._error(node.column, "this integer overflows 64 bits.")
        try:
            value = _FOLDED[node.operation](*numbers)
        except (ArithmeticError, TypeError, ValueError) as error:
            raise self._error(node.column, f"this cannot be computed: {error.args[-1]}.") from None
        return self._literal(math.nan if isinstance(value, complex) else value, node.column)

    def _call(self, name: str, call: ast.Call, column: int, depth: int) -> Node:
        if name not in FUNCTIONS:
            hint = did_you_mean(name, FUNCTIONS) or f" There are {listed(sorted(FUNCTIONS), 100)}."
            raise self._error(column, f"there is no function '{name}'.{hint}")
        parameters, literals = FUNCTIONS[name]
        if name in ("min", "max") and len(call.args) == 2:
            raise self._error(column, f"this is ambiguous. Write {name}imum(x, y) or {name}(x, axis=0).")
        if "..." in parameters and call.args and not call.keywords:
            items = call.args
            if len(items) == 1 and isinstance(items[0], ast.List | ast.Tuple):
                raise self._error(column, f"{name}() takes no list. Write {name}(x, y), for a new last axis.")
            return Node(name, column, tuple([self._node(item, depth + 1) for item in items]))
        names = [parameter.rstrip("?") for parameter in parameters]
        given = dict(zip(names, call.args, strict=False)) | {str(k.arg): k.value for k in call.keywords}
        required = {parameter for parameter in parameters if not parameter.endswith("?")}
        if len(given) != len(call.args) + len(call.keywords) or not required <= set(given) <= set(names):
            usage = ", ".join(f"[{p[:-1]}]" if p.endswith("?") else p for p in parameters)
            raise self._error(column, f"it is called as {name}({usage}).")
        if name == "arange" and "step" in given and "stop" not in given:
            raise self._error(column, "with a step, it is called as arange(start, stop, step).")
        nodes = {key: self._node(given[key], depth + 1) for key in names if key in given}
        settings = tuple(self._setting(name, key, nodes.pop(key)) for key in literals if key in nodes)
        if name == "concatenate":
            if nodes["arrays"].operation != "list" or not nodes["arrays"].operands:
                raise self._error(column, "concatenate() takes a list, as in concatenate([x, y]).")
            return Node(name, column, nodes["arrays"].operands, settings)
        return Node(name, column, tuple(nodes.values()), settings)

    def _setting(self, function: str, name: str, node: Node) -> Any:
        """Return a field's name for `columns`, and a tuple of integers for any other function."""
        if function == "columns":
            if node.operation not in ("name", "literal") or not isinstance(node.settings[0], str):
                raise self._error(node.column, "columns() takes the names of two columns.")
            return node.settings[0]
        items = node.operands if node.operation == "list" and function != "round" else (node,)
        if any(item.operation != "literal" or type(item.settings[0]) is not int for item in items):
            raise self._error(node.column, f"the {name} of {function}() must be written as whole numbers.")
        numbers = tuple(item.settings[0] for item in items)
        if function == "pad" and (min(numbers) < 1 or math.prod(numbers) > MOST_ELEMENTS):
            raise self._error(node.column, f"pad() makes from 1 to {MOST_ELEMENTS:,} elements.")
        return numbers


def _is_bitwise(tree: ast.expr) -> bool:
    return isinstance(tree, ast.BinOp) and isinstance(tree.op, ast.BitAnd | ast.BitOr | ast.BitXor)


def _index_parts(key: ast.expr) -> tuple[tuple[Any, ...], list[ast.expr]]:
    """Split a subscript into operands, and each item's kind: None, ..., "index" or a slice's given parts."""
    kinds: list[Any] = []
    operands: list[ast.expr] = []
    for item in key.elts if isinstance(key, ast.Tuple) else [key]:
        if isinstance(item, ast.Slice):
            bounds = (item.lower, item.upper, item.step)
            kinds.append(tuple(bound is not None for bound in bounds))
            operands += filter(None, bounds)
        elif isinstance(item, ast.Constant) and (item.value is None or item.value is ...):
            kinds.append(item.value)
        else:
            kinds.append("index")
            operands.append(item)
    return tuple(kinds), operands
