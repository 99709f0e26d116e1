import pickle
import subprocess
import sys

import numpy as np
import pytest

from shardwright.errors import SourceError
from shardwright.example.columns import Column
from transforms.expressions import ExpressionError, ValueType, bind, parse, program

PRESENT = np.array([True, False, True])
DATA = {
    "pt": (ValueType("float32"), Column.of(np.array([0.1, 2, 300], np.float32))),
    "n": (ValueType("int64"), Column.of(np.array([0, 2, 2**62]))),
    "µ a": (ValueType("uint8"), Column.of(np.array([1, 200, 255], np.uint8))),
    "age": (ValueType("int64", (), True), Column.of(np.array([30, 0, 50]), PRESENT)),
    "x": (
        ValueType("int64", (None,)),
        Column.stack([np.array(x, int) for x in ([], [5, 1, 1], [2**62] * 2)]),
    ),
    "pair": (ValueType("int64", (2,), True), Column(np.arange(4), np.array([[2], [0], [2]]), PRESENT)),
    "hits": (ValueType("int64", (None,), True), Column(np.arange(4), np.array([[1], [1], [2]]), PRESENT)),
    "kind": (ValueType("string"), Column.of(np.array(["top", "qcd", "é"]))),
    "words": (ValueType("string", (3,)), Column.of(np.array([list("bab"), list("cba"), list("ccc")]))),
    "run": (ValueType("string", other_dtype="int64"), Column.of(np.array(["007", "9", "10"]))),
    "day": (ValueType("datetime64[D]"), Column.of(np.array(["2019", "2020", "2021"], "datetime64[D]"))),
}
FIELDS = {name: field for name, (field, _) in DATA.items()}
COLUMNS = {(name, field.dtype): column for name, (field, column) in DATA.items()}
COLUMNS["run", "int64"] = Column.of(np.array([7, 9, 10]))


def bound(text, where=None, **defines):
    parsed = {name: parse(text) for name, text in defines.items()}
    return pickle.loads(pickle.dumps(bind({"y": parse(text)}, FIELDS, parsed, where and parse(where))))


def values(text, where=None, **defines):
    derive = bound(text, where, **defines)
    column = derive.evaluate({read: COLUMNS[read] for read in derive.reads()}, 3, "row {}".format)[1]["y"]
    samples = [np.asarray(column.sample(row, derive.types["y"].dtype)).tolist() for row in range(len(column))]
    return [sample if present else None for sample, present in zip(samples, column.presence, strict=True)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("len(x) > 0 and x[0] > 1", [False, True, True]),
        ("len(x) == 0 or max(x) < 9", [True, True, False]),
        ("where(len(x) > 0, x[0], -1)", [-1, 5, 2**62]),
        ("8 // n if n else -1", [-1, 4, 0]),
        ("0 < len(x) < x[0]", [False, True, True]),
        ("0 < x < 5", [[], [False, True, True], [False, False]]),
        ("pad(x, 2, -1)", [[-1, -1], [5, 1], [2**62] * 2]),
        ("n or 7", [7, 2, 2**62]),
        ("100 // age", [3, None, 2]),
        ("n == 0 and age > 1", [True, None, False]),
        ("fill(age, -1)", [30, -1, 50]),
        ("fill(pair, 9)", [[0, 1], [9, 9], [2, 3]]),
        ("fill(hits, 9)", [[0], [], [2, 3]]),
        ("fill(hits, [8, 9])", [[0], [8, 9], [2, 3]]),
        ("int(`µ a`) +\n 1", [2, 201, 256]),
        ("columns('n', 'age')", [[0, 1, 30], None, [2**62, 255, 50]]),
        ("pt in [0.1, 2]", [True, True, False]),
        ("x not in (1, 2)", [[], [True, False, False], [True, True]]),
        ("index(kind, ['qcd', 'é', 'top'])", [2, 0, 1]),
        ("kind == 'é' or 'op' in kind", [True, False, True]),
        ("'a' in words", [True, True, False]),
        ("len(kind)", [3, 3, 1]),
        ("mode(words)", ["b", "a", "c"]),
        ("where(pt > 1, kind, '`#')", ["`#", "qcd", "é"]),
        ("['low', 'high'][int(pt > 1)]", ["low", "high", "high"]),
        ("run", ["007", "9", "10"]),
        ("run > 9 or run == '007'", [True, False, True]),
        ("day >= '2020-01-01'", [False, True, True]),
        ("round(2 * pi, 2)", [6.28] * 3),
    ],
)
def test_values(text, expected):
    assert values(text) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n * 2", "row 2: features.y: the result overflows int64"),
        ("`µ a` + 1", "row 2: .* overflows uint8"),
        ("-`µ a`", "row 0: .* overflows uint8"),
        ("2 ** n", "row 2: .* overflows"),
        ("n << 62", "row 1: .* overflows"),
        ("sum(x)", "row 2: .* overflows"),
        ("int8(pt)", "row 2: .*int8 cannot hold 300"),
        ("1 % n", "row 0: .*divided by zero"),
        ("2 ** (n - 1)", "row 0: .*negative power"),
        ("x[2] > 0 or True", "row 0: .*no element 2 among 0"),
        ("min(x)", "row 0: .*an empty array has no min"),
        ("x + [1, 2]", "row 0: .*lengths 2 and 0"),
        ("index(kind, ['top'])", "row 1: .*'qcd' is none of 'top'"),
    ],
)
def test_a_failure_names_its_sample(text, message):
    with pytest.raises(SourceError, match=message):
        values(text)


def test_dropped_samples_cannot_fail_and_kept_ones_keep_their_place():
    assert values("first", where="len(x) > 0 and first > 0", first="x[0]") == [5, 2**62]
    assert values("n", where="age > 0") == [0, 2**62]
    assert values("x[1:]", where="pt < 0") == []
    with pytest.raises(SourceError, match=r"row 2: .*'é' is none"):
        values("index(kind, ['qcd'])", where="pt > 1")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("pt >", "At column 5"),
        ("x > 1 & x < 2", "bind more tightly"),
        ("pt = 1", "Compare with =="),
        ("class + 1", "backticks"),
        ("`µ a` + lgo(pt)", "Did you mean 'log'. At column 9"),
        ("pt.__class__", "a dot is not allowed"),
        ("__import__('os')", "no function '__import__'"),
        ("(lambda: 1)()", "not allowed"),
        ("[a for a in x]", "not allowed"),
        ("f'{pt}'", "not allowed"),
        ("pt # > 1", "no comments"),
        ("9**9**9", "overflows"),
        ("1 << 10**18", "overflows"),
        ("1 / 0", "division by zero"),
        ("pad(x, 10**9)", "pad.. makes from 1 to"),
        ("pad(x, n)", "whole numbers"),
        ("max(pt, 0)", "Write maximum"),
        ("clip(pt)", r"clip\(x, min, max\)"),
        ("-" * 9000 + "pt", "operations deep"),
        ("pt+" * 6000 + "pt", "operations deep"),
        ("pt" * 20000, "at most 20,000 characters"),
    ],
    ids=lambda text: text[:20],
)
def test_parsing_refuses(text, message):
    with pytest.raises(ExpressionError, match=message):
        parse(text)


@pytest.mark.parametrize(
    ("text", "defines", "message"),
    [
        ("PT", {}, "Did you mean 'pt'"),
        ("columns('age', 'n')", {}, "comes after"),
        ("a", {"a": "b + 1", "b": "a"}, "define.b: .*a -> b -> a"),
        ("pt", {"pt": "n"}, "already has a field"),
        ("kind + 1", {}, "given text"),
        ("kind == 1", {}, "text meets a number"),
        ("x > 0 and x < 2", {}, "Use any"),
        ("n & pt < 2", {}, "parentheses"),
        ("day < 'now'", {}, "a date is written as"),
        ("day in [0.5]", {}, "cannot be found among"),
        ("n[True]", {}, "too many indices"),
        ("pair[2]", {}, "no element 2 among 2"),
        ("sum(x, axis=1)", {}, "no such axis"),
        ("`µ a` * 1000", {}, "does not fit uint8"),
        ("where(pt > 1, `µ a`, -1)", {}, "does not fit uint8"),
        ("a * a[:, None]", {"a": "pad(x, 10**6)"}, "more than 33,554,432 elements"),
        ("a * a[:, None]", {"a": "pad([1], 6 * 10**4)"}, "more than 65,536 elements"),
        ("a" + " + 1" * 30, {"a": "pad(x, 2**25)"}, "too much work"),
        ("a40", {"a0": "pt"} | {f"a{i + 1}": f"[a{i}, a{i}]" for i in range(40)}, "16 axes"),
        ("a999", {"a0": "pt"} | {f"a{i + 1}": f"a{i}" for i in range(999)}, "operations deep"),
    ],
)
def test_binding_refuses(text, defines, message):
    with pytest.raises(ExpressionError, match=message):
        bound(text, **defines)


def test_a_mistake_is_shown_in_its_place():
    with pytest.raises(ExpressionError) as caught:
        bound("pt", where="pt > 200 and abs(aeg) < 2")
    assert str(caught.value).splitlines() == [
        "where: there is no 'aeg'. Did you mean 'age'? At column 18:",
        "    pt > 200 and abs(aeg) < 2",
        "                     ^",
    ]
    with pytest.raises(ExpressionError, match="Use any"):
        bound("pt", where="x > 0")


def test_types_and_reads_are_known_before_any_data():
    texts = {"a": "pad(stack(x, x), 64)", "b": "log(pt) * 2", "c": "hits[1:]", "d": "fill(age, run)"}
    derive = bind({name: parse(text) for name, text in texts.items()}, FIELDS, where=parse("n > 0"))
    assert list(derive.types.values()) == [
        ValueType("int64", (64, 2)),
        ValueType("float32"),
        ValueType("int64", (None,), True),
        ValueType("int64"),
    ]
    assert derive.reads(["d"]) == [("n", "int64"), ("age", "int64"), ("run", "int64")]
    assert list(derive.evaluate(COLUMNS, 3, str, ["d"])[1]) == ["d"]


def test_a_shared_define_is_computed_once(monkeypatch):
    derive = bound("a30", where="a30 > 0", a0="pt", **{f"a{i + 1}": f"a{i} + a{i}" for i in range(30)})
    calls, add = [], program._OPERATIONS["add"]
    monkeypatch.setitem(program._OPERATIONS, "add", lambda *operands: calls.append(1) or add(*operands))
    assert derive.evaluate(COLUMNS, 3, str)[1]["y"].values[1] == 2**31
    assert len(calls) == 30


def test_a_block_that_grows_too_much_is_evaluated_in_parts(monkeypatch):
    monkeypatch.setattr(program, "MOST_ELEMENTS", 100)
    assert values("sum(pad(x, 90, 1) > 0)", where="pt != 2") == [90, 90]
    with pytest.raises(SourceError, match="row 2"):
        values("sum(pad(x, 90))")


def test_a_ragged_sample_that_grows_too_much_is_refused():
    derive = bind({"y": parse("x * x[:, None]")}, FIELDS)
    with pytest.raises(SourceError, match=r"^1: .*more than 33,554,432 elements"):
        derive.evaluate({("x", "int64"): Column.stack([np.ones(2, int), np.ones(10**5, int)])}, 2, str)


def test_parsing_needs_no_numpy():
    code = "import sys, transforms.expressions as e; e.parse('log(x)'); sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
