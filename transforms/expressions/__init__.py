"""Chooses samples and derives features with expressions that run no code. See docs/expressions.md.

    cut = parse("pt > 200")                                     # needs no data, and no NumPy
    program = bind({"log_pt": parse("log(pt)")}, {"pt": ValueType("float32")}, where=cut)
    program.types["log_pt"]                                     # ValueType("float32", (), optional=False)
    columns = {(name, dtype): read(name, dtype) for name, dtype in program.reads()}
    kept, derived = program.evaluate(columns, count, locate)    # the rows kept, and a Column of those

`parse` and `bind` raise ExpressionError. `evaluate` raises a SourceError that names the sample.
"""

import importlib
from typing import TYPE_CHECKING, Any

from transforms.expressions.syntax import Expression, ExpressionError, parse

if TYPE_CHECKING:
    from transforms.expressions.binding import bind
    from transforms.expressions.program import Program, ValueType

_MODULES = {"bind": "binding", "Program": "program", "ValueType": "program"}
__all__ = ["Expression", "ExpressionError", "Program", "ValueType", "bind", "parse"]


def __getattr__(name: str) -> Any:
    """Import the engine on demand, since checking a recipe needs neither NumPy nor pyarrow."""
    if name not in _MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
