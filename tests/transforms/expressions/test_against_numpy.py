"""Seeded random expressions give what Python and NumPy give for each sample alone."""

import ast
import random
import re

import numpy as np
import pytest

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from tests.helpers import rules_of_numpy_2
from transforms.expressions import ExpressionError, ValueType, bind, parse

COUNT = 7
# Axes with the same letter have the same length within a sample.
FIELDS = {
    "i": ("int64", ()),
    "j": ("int32", ()),
    "f": ("float32", ()),
    "g": ("float64", ()),
    "b": ("bool", ()),
    "v": ("int64", (3,)),
    "r": ("float32", ("n",)),
    "k": ("int32", ("n",)),
    "q": ("int64", ("m",)),
    "d": ("float64", (2, 3)),
    "e": ("int64", ("n", 3)),
    "h": ("float32", ("m", "n")),
    "w": ("int32", (2, "n")),
    "c": ("int64", ("n", 2, "m")),
}
OPTIONAL = "gq"
FORMS = [
    *(f"(@ {sign} @)" for sign in ("+", "-", "*", "/", "<", ">=", "==", "!=")),
    *("(@ // 2)", "(@ % 3)", "(-@)", "(@ * 0.5)", "(2 - @)", "power(@, 2)", "((@ > 0) & ~(@ < 2))"),
    *(
        "abs(@)",
        "sqrt(@)",
        "floor(@)",
        "isnan(@)",
        "maximum(@, @)",
        "clip(@, -1, 2)",
        "where(@[None] > 0, @, @)",
    ),
    *(
        f"{name}(@{axis})"
        for name in (
            "sum",
            "min",
            "max",
            "mean",
            "any",
            "all",
            "std",
            "argmin",
            "argmax",
            "cumsum",
            "argsort",
        )
        for axis in ("", ", axis=-1")
    ),
    *("sum(@, axis=0)", "max(@, axis=(0, 2))", "mode(@)", "mode(@, axis=0)", "len(@)", "transpose(@)"),
    *("transpose(@, [1, 2, 0])", "stack(@, @)", "stack(#, # + 1)", "pad(@, 2)", "pad(@, [3, 2], 7)"),
    *(
        "@[0]",
        "@[-1]",
        "@[j]",
        "@[1:]",
        "@[::-1]",
        "@[-2:9:2]",
        "@[:j]",
        "@[i::-2]",
        "@[:, 1]",
        "@[..., None]",
    ),
    *("@[None, 1:, ::2]", "#[# > 0]", "@[k > 0]", "@[:, k > 0]", "@[..., q > 0]", "@[[0, -1]]", "@[k % 2]"),
    *("@[:, q % 2]", "@[0, :, q % 2]", "@[:, 0, [0, 0]]", "@[e % 2]", "@[:, w % 2]", "@[r > 0, 1:]"),
    *(
        "(any(@) and all(@))",
        "bool(any(@ > 1) or not all(@))",
        "(len(#) > 1 and any(#[1]))",
        "bool(2 in @[None])",
    ),
    *("concatenate([@, @])", "concatenate((#, # * 2, @), axis=-1)", "concatenate([#[None], #[None]], 1)"),
    *("concatenate([[0.5], @])", "arange(len(@))", "arange(i, 4)", "arange(5, i, -2)", "#[argsort(#)]"),
    *("cumsum(@, axis=0)", "argsort(@, axis=0)", "argmax(@, axis=0)", "std(@, axis=(0, 1))"),
    *("(0 < sum(@) <= max(@))", "(# if b else #[1:])"),
]


def mode(x, axis=None):
    def most_common(values):
        distinct, counts = np.unique(values, return_counts=True)
        return distinct[counts.argmax()]

    rows = np.moveaxis(x, axis, -1) if axis is not None else np.reshape(x, -1)
    if not rows.shape[-1]:
        raise ValueError("empty")
    found = [most_common(row) for row in rows.reshape(-1, rows.shape[-1])]
    return np.array(found, rows.dtype).reshape(rows.shape[:-1])


def pad(x, lengths, value=None):
    lengths = np.atleast_1d(lengths).tolist()
    x = x[tuple(slice(length) for length in lengths)]
    result = np.zeros(
        (*lengths, *x.shape[len(lengths) :]), x.dtype if value is None else np.result_type(x, value)
    )
    result[...] = value or 0
    result[tuple(map(slice, x.shape))] = x
    return result


def stack(*arrays):
    shape = max((np.shape(array) for array in arrays), key=len)
    return np.stack([array if np.ndim(array) else np.full(shape, array) for array in arrays], axis=-1)


NUMPY = {**vars(np), "mode": mode, "pad": pad, "stack": stack, "len": lambda x: np.int64(len(x))}
NUMPY["argsort"] = lambda x, axis=-1: np.argsort(x, axis, kind="stable")
NUMPY["bool"] = np.bool_  # NumPy 1 lacks the name, and on Python's bool, ~ gives an integer.
NUMPY["floor"] = lambda x: np.floor(x).astype(x.dtype)  # NumPy 1 makes floats of integers.


def random_samples(rng):
    samples = []
    for _ in range(COUNT):
        lengths = {"n": rng.integers(4), "m": rng.integers(4)}
        sample = {}
        for name, (dtype, shape) in FIELDS.items():
            values = rng.integers(-3, 4, [lengths.get(axis, axis) for axis in shape])
            sample[name] = np.asarray(values / 2 if "float" in dtype else values).astype(dtype)
        samples.append(sample)
    return samples


def random_text(rng, depth):
    if not depth:
        return rng.choice(list(FIELDS))
    first, *rest = rng.choice(FORMS).replace("#", random_text(rng, depth - 1)).split("@")
    return first + "".join(random_text(rng, rng.randrange(depth)) + part for part in rest)


@rules_of_numpy_2()
def expected_of(text, sample):
    try:
        return np.asarray(eval(text, dict(NUMPY), {name: value[()] for name, value in sample.items()}))
    except (ValueError, IndexError, DeprecationWarning):
        return "fails"


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "error:Out of bound index:DeprecationWarning")
@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_agree_with_numpy(seed):
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    types = {
        name: ValueType(
            dtype, tuple(None if axis in ("n", "m") else axis for axis in shape), name in OPTIONAL
        )
        for name, (dtype, shape) in FIELDS.items()
    }
    compared = 0
    for number in range(300):
        if number % 20 == 0:
            samples = random_samples(numbers)
            present = {name: numbers.random(COUNT) < 0.8 for name in OPTIONAL}
            columns = {
                (name, dtype): Column.stack([sample[name] for sample in samples], present.get(name))
                for name, (dtype, _) in FIELDS.items()
            }
        text = random_text(rng, rng.randint(1, 3))
        try:
            program = bind({"y": parse(text)}, types | {"ok": ValueType("bool")}, where=parse("ok"))
        except ExpressionError:
            continue
        used = {node.id for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Name)} & set(OPTIONAL)
        expected = [
            expected_of(text, sample) if all(present[name][row] for name in used) else None
            for row, sample in enumerate(samples)
        ]
        rows, result, errors = evaluate(program, columns)
        for row, error in errors.items():
            # A part that uses no missing cell may fail beside one that does. And NumPy lets an empty mask
            # pass on an axis of any length.
            excused = expected[row] is None or re.search(r"mask have the lengths \d and 0", error)
            assert excused or isinstance(expected[row], str), error
        for place, row in enumerate(rows):
            assert result.presence[place] == (expected[row] is not None), text
            assert not isinstance(expected[row], str), text
            if expected[row] is not None:
                found = result.sample(place, "")
                np.testing.assert_allclose(found, expected[row], 1e-3, 1e-5, err_msg=text)
                assert (found.dtype, found.shape) == (expected[row].dtype, expected[row].shape), text
                assert found.dtype == program.types["y"].dtype, text
                assert all(a in (None, b) for a, b in zip(program.types["y"].shape, found.shape, strict=True))
                compared += 1
    assert compared > 500


def evaluate(program, columns):
    """Drop the samples that fail, one by one."""
    errors = {}
    while True:
        ok = Column.of(~np.isin(np.arange(COUNT), list(errors)))
        try:
            rows, results = program.evaluate(columns | {("ok", "bool"): ok}, COUNT, str)
        except SourceError as error:
            row = int(str(error).partition(":")[0])
            assert row not in errors
            errors[row] = str(error)
        else:
            assert sorted([*rows, *errors]) == list(range(COUNT))
            return rows, results["y"], errors
