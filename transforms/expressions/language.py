"""Lists all that an expression may use, and the limits on its size and cost."""

import ast
from typing import NamedTuple

from shardwright.example.schema import NUMBER_DTYPES

MOST_CHARACTERS = 20_000
MOST_DEPTH = 100  # With the `define`s written out.
MOST_AXES = 16
# A value may have MOST_ELEMENTS for each sample, or MOST_GROWTH times as many as are read for the sample.
MOST_ELEMENTS = 1 << 25
MOST_GROWTH = 16
MOST_WORK = 16  # All values together may be this many times as large as one.

# Each operator goes by the name of its NumPy function.
OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.BitAnd: "bitwise_and",
    ast.BitOr: "bitwise_or",
    ast.BitXor: "bitwise_xor",
    ast.Invert: "invert",
    ast.LShift: "left_shift",
    ast.RShift: "right_shift",
    ast.Eq: "equal",
    ast.NotEq: "not_equal",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.And: "and",
    ast.Or: "or",
    ast.Not: "not",
    ast.In: "in",
    ast.NotIn: "not in",
}
EQUALITIES = ("equal", "not_equal")
ORDERINGS = ("less", "less_equal", "greater", "greater_equal")
CONSTANTS = {"pi": 3.141592653589793, "inf": float("inf"), "nan": float("nan")}

UNARY = (
    *("abs", "sign", "sqrt", "cbrt", "square", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "tanh", "arcsinh", "arccosh"),
    *("arctanh", "degrees", "radians", "deg2rad", "rad2deg", "floor", "ceil", "trunc", "rint"),
    *("isnan", "isinf", "isfinite", "real", "imag", "angle"),
)
BINARY = ("minimum", "maximum", "arctan2", "hypot", "power")
CASTS = {
    "int": "int64",
    "float": "float64",
    **{name: name for name in NUMBER_DTYPES if "complex" not in name},
}
REDUCTIONS = ("any", "all", "sum", "min", "max", "mean", "mode", "std", "argmin", "argmax")


class Signature(NamedTuple):
    """Names a function's parameters. One that ends in `?` may be left out, and `...` takes any number."""

    parameters: tuple[str, ...]
    literals: tuple[str, ...] = ()  # Those that must be written out, since they decide the result's type.


FUNCTIONS = {
    **dict.fromkeys((*UNARY, *CASTS, "len"), Signature(("x",))),
    **dict.fromkeys(BINARY, Signature(("x", "y"))),
    **dict.fromkeys(REDUCTIONS, Signature(("x", "axis?"), ("axis",))),
    **dict.fromkeys(("argsort", "cumsum"), Signature(("x", "axis?"), ("axis",))),
    "concatenate": Signature(("arrays", "axis?"), ("axis",)),
    "arange": Signature(("start", "stop?", "step?")),
    "round": Signature(("x", "decimals?"), ("decimals",)),
    "where": Signature(("condition", "x", "y")),
    "clip": Signature(("x", "min", "max")),
    "fill": Signature(("x", "value")),
    "stack": Signature(("x", "...")),
    "pad": Signature(("x", "length", "value?"), ("length",)),
    "columns": Signature(("first", "last"), ("first", "last")),
    "index": Signature(("x", "values")),
    "transpose": Signature(("x", "axes?"), ("axes",)),
}
