"""Hashes a Python callable's code and the variables that it reads, so that a later run can detect an edit."""

import argparse
import array
import ast
import contextlib
import dataclasses
import datetime
import dis
import enum
import functools
import inspect
import linecache
import numbers
import re
import site
import sys
import sysconfig
import textwrap
import uuid
from collections import ChainMap, OrderedDict, UserDict, deque
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import xxhash

from transforms.user_code.shadowing import OUR_FOLDERS

VariablePath = tuple[str, ...]  # The names that lead from the function to a value.
Digests = dict[VariablePath, str]

CODE: VariablePath = ("(code)",)
_INSTALLED = (
    *(sysconfig.get_path(name) for name in ("purelib", "platlib", "stdlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
)
_SHOWN_WHOLE_BY_REPR = (
    *(type(None), numbers.Number, bytes, bytearray, array.array, range, slice, enum.Enum, uuid.UUID),
    *(np.dtype, datetime.date, datetime.time, datetime.timedelta),
)
_LOADS = ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_DEREF", "LOAD_CLASSDEREF")
_ABSENT = object()


def digest(text: str | bytes) -> str:
    return xxhash.xxh3_64_hexdigest(text.encode(errors="surrogatepass") if isinstance(text, str) else text)


def is_installed(file: str) -> bool:
    """Return True for a file of an installed library. A .pth file can add another environment's packages."""
    return file.startswith(_INSTALLED) or "/site-packages/" in file or "/dist-packages/" in file


def is_ours(file: str) -> bool:
    return file.startswith(OUR_FOLDERS)


def definition_of(function: Any) -> Any:
    """Return the function or class whose code a callable runs."""
    inner = function.func if isinstance(function, functools.partial) else function
    return inner if hasattr(inner, "__qualname__") else type(inner)


def file_of(thing: Any) -> str:
    """Return the file that defines a function, class or module, if there is one."""
    # On a class of functions, `__globals__` is a descriptor. A lazy module would load itself to look for it.
    names = None if isinstance(thing, type | ModuleType) else getattr(thing, "__globals__", None)
    if not isinstance(names, dict):
        names = getattr(inspect.getmodule(thing), "__dict__", {})
    return str(names.get("__file__") or "")


def digests_of(function: Callable[..., Any]) -> Digests:
    """Hash the function's code, and the value of each global, closure cell and default that it reads."""
    return _Walk(file_of(definition_of(function))).digests(function)


def source_of(thing: Any) -> str:
    """Return source code without comments and layout, so that only a real change counts as one."""
    try:
        if isinstance(thing, ModuleType | Path):
            file = thing if isinstance(thing, Path) else Path(str(thing.__file__))
            return ast.unparse(ast.parse(file.read_bytes()))
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(thing))))
    except (OSError, TypeError, SyntaxError, ValueError, AttributeError):
        code = getattr(thing, "__code__", None)
        return "" if code is None else repr((code.co_code, code.co_names, _scalars(code.co_consts)))


class _Walk:
    """Hashes the user's functions, classes and objects recursively, and a library's only by name or type."""

    def __init__(self, file: str) -> None:
        self._file = file
        self._folder = str(Path(file).parent) if file.count("/") > 1 else None
        self._open: list[int] = []  # The containers that are being digested, to cut cycles.
        self._seen: dict[int, tuple[VariablePath, Any]] = {}  # Holds each value, so that no id is reused.

    def digests(self, value: Any) -> Digests:
        return dict(self._visit((), value))

    def _visit(self, place: VariablePath, value: Any) -> Iterator[tuple[VariablePath, str]]:
        if id(value) in self._seen:
            yield place, digest(f"as {self._seen[id(value)][0]}")
        elif (parts := self._parts(value)) is None:
            yield place or CODE, self._data(value)
        else:
            self._seen[id(value)] = place, value
            code = self._code(value.__code__) if isinstance(value, FunctionType) else _name(type(value))
            yield place or CODE, digest(code)
            for names, part in parts:
                yield from self._visit((*place, *names), part)

    def _parts(self, value: Any) -> list[tuple[VariablePath, Any]] | None:
        """List the named members of a function, class or object to visit. Return None for plain data."""
        named: dict[str, Any]
        if isinstance(value, functools.partial):
            named = {"(function)": value.func, "(arguments)": value.args, **value.keywords}
        elif isinstance(value, MethodType):
            named = {"(function)": value.__func__, "self": value.__self__}
        elif isinstance(value, property):
            named = {"(function)": value.fget}
        elif isinstance(value, functools.cached_property):
            named = {"(function)": value.func}
        elif isinstance(value, FunctionType) and self._is_users(value):
            return list(_read_by(value, self._is_namespace).items())
        elif isinstance(value, type) and self._is_users(value):
            named = {"(bases)": value.__bases__} | {n: v for n, v in vars(value).items() if _is_written(n, v)}
        elif isinstance(value, ModuleType) and self._is_users(value):
            named = {name: item for name, item in vars(value).items() if not name.startswith("__")}
        elif isinstance(value, type | ModuleType):
            return None
        elif isinstance(value, staticmethod | classmethod):
            named = {"(function)": value.__func__}
        elif "__wrapped__" in _attributes(value):
            named = {"(function)": value.__wrapped__}
        elif self._is_namespace(value):
            named = {"(class)": type(value), **_attributes(value)}
        else:
            return None
        return [((name,), named[name]) for name in sorted(named)]

    def _is_users(self, thing: Any) -> bool:
        if file := file_of(thing):
            return file == self._file or not (is_installed(file) or is_ours(file))
        return isinstance(thing, FunctionType) or getattr(thing, "__module__", None) == "__main__"

    def _is_namespace(self, value: Any) -> bool:
        """Return True if the value's attributes are all its state, as in a dataclass or a user's module."""
        if isinstance(value, ModuleType):
            return self._is_users(value)
        if isinstance(value, (*_SHOWN_WHOLE_BY_REPR, type, str, dict, list, tuple, set, np.ndarray)):
            return False
        is_record = isinstance(value, SimpleNamespace | argparse.Namespace) or dataclasses.is_dataclass(value)
        return is_record or self._is_users(type(value))

    def _data(self, value: Any) -> str:
        if id(value) in self._open:
            return "cycle"
        self._open.append(id(value))
        try:
            return digest(repr(self._facts(value)))
        finally:
            self._open.pop()

    def _item(self, value: Any) -> str:
        if value is None or type(value) in (int, float, bool):
            return repr(value)
        if type(value) is str:
            return repr(self._portable(value))
        return digest(repr(self.digests(value)))

    def _facts(self, value: Any) -> Any:
        if isinstance(value, np.memmap):  # It is a file, and may be larger than memory.
            return self._portable(str(value.filename)), value.offset, value.shape, str(value.dtype)
        if isinstance(value, np.ma.MaskedArray):
            return self._facts(np.asarray(value.filled())), self._facts(np.ma.getmaskarray(value))
        if isinstance(value, np.ndarray | np.generic):
            as_items = value.dtype.hasobject or value.dtype.names  # Records have stray bytes between fields.
            content = self._item(value.tolist()) if as_items else digest(value.tobytes())
            return str(value.dtype), value.shape, content
        if isinstance(value, _SHOWN_WHOLE_BY_REPR):
            return value
        if isinstance(value, str | PurePath):
            return self._portable(str(value))
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, dict | MappingProxyType | UserDict | ChainMap):
            pairs = [(self._item(key), self._item(item)) for key, item in list(value.items())]
            return "dict", pairs if isinstance(value, OrderedDict) else sorted(pairs)
        if isinstance(value, set | frozenset):
            return "set", sorted(map(self._item, list(value)))
        if isinstance(value, list | tuple | deque):
            return type(value).__name__, [self._item(item) for item in list(value)]
        if (pandas := sys.modules.get("pandas")) and isinstance(value, pandas.DataFrame | pandas.Series):
            columns = pandas.DataFrame(value).items()
            return self._item([value.index.to_numpy(), [(name, c.to_numpy()) for name, c in columns]])
        if isinstance(value, type | ModuleType | np.ufunc) or inspect.isroutine(value):
            owner = getattr(value, "__self__", None)  # Of a method such as `labels.get`.
            return _name(value), None if isinstance(owner, ModuleType) else self._item(owner)
        # Arrays are what a fitted scaler or an interpolator consists of. A logger or a client has none.
        arrays = {name: item for name, item in _attributes(value).items() if isinstance(item, np.ndarray)}
        return _name(type(value)), self._item(arrays)

    def _portable(self, text: str) -> str:
        """Leave out the function's own folder, so that a project can be moved."""
        if self._folder and f"{text}/".startswith(f"{self._folder}/"):
            return "\0" + text.removeprefix(self._folder)
        return text

    def _code(self, code: CodeType) -> str:
        """Return the code as source, which outlasts Python's versions, or else as bytecode."""
        with contextlib.suppress(OSError, SyntaxError, ValueError):
            if code.co_name != "<lambda>":
                return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
            return ast.unparse(_lambda_node(code))
        constants = [self._code(c) if isinstance(c, CodeType) else self._item(c) for c in code.co_consts]
        return repr((code.co_code, code.co_names, constants))


def _read_by(function: FunctionType, is_namespace: Callable[[Any], bool]) -> dict[VariablePath, Any]:
    """Find a function's defaults and outer variables. Of `args.scale` or `conf["scale"]`, only that part."""
    code = function.__code__
    cells = dict(zip(code.co_freevars, map(_content, function.__closure__ or ()), strict=True))
    found: dict[VariablePath, Any] = {}
    if function.__defaults__ or function.__kwdefaults__:
        found["(defaults)",] = function.__defaults__, function.__kwdefaults__
    steps = list(_instructions(code))
    for at, step in enumerate(steps):
        if step.opname not in _LOADS or step.argval in ("__file__", "__name__"):
            continue
        value = (cells if "DEREF" in step.opname else function.__globals__).get(step.argval, _ABSENT)
        if value is _ABSENT:
            continue
        place: VariablePath = (step.argval,)
        rest = (steps[later] for later in range(at + 1, len(steps)))
        for use in rest:
            if use.opname in ("LOAD_ATTR", "LOAD_METHOD") and is_namespace(value):
                members = _attributes(value)
            elif use.opname == "LOAD_CONST" and type(value) is dict and _is_subscript(next(rest)):
                members = value
            else:
                break
            if not isinstance(use.argval, str) or use.argval not in members:
                break
            place, value = (*place, use.argval), members[use.argval]
        found[place] = value
    return found


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_subscript(step: dis.Instruction) -> bool:
    return step.opname == "BINARY_SUBSCR" or step.argrepr == "[]"


def _lambda_node(code: CodeType) -> ast.Lambda:
    """Find a lambda in its file. `inspect` gives its whole line, with whatever else stands there."""
    tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    spans = set(code.co_positions())
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno:
            body = node.body
            if (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in spans:
                return node
    raise ValueError("the source of the lambda is not known")


def _is_written(name: str, member: Any) -> bool:
    """Return True for a member that the user wrote, and False for one that Python or `dataclass` added."""
    if not name.startswith("__"):
        return True
    is_made = not isinstance(member, FunctionType) or member.__code__.co_qualname.startswith("__create_fn__")
    return not is_made and name != "__repr__"


def _attributes(value: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for kind in type(value).__mro__:
        if "__slots__" in vars(kind):
            slots = [name for name, slot in vars(kind).items() if inspect.ismemberdescriptor(slot)]
            found |= {name: getattr(value, name, None) for name in slots}
    with contextlib.suppress(AttributeError):
        found |= object.__getattribute__(value, "__dict__")
    return found


def _name(thing: Any) -> str:
    """Name a thing by its package, since libraries move their classes between private modules."""
    package = str(getattr(thing, "__module__", "")).partition(".")[0]
    return f"{package}.{getattr(thing, '__qualname__', getattr(thing, '__name__', ''))}"


def _content(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # Not assigned yet.
        return _ABSENT


def _scalars(values: Any) -> list[Any]:
    return [value for value in values if isinstance(value, str | bytes | int | float)]
