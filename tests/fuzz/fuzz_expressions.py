"""Fuzz expressions, from text to result: python tests/fuzz/fuzz_expressions.py -max_total_time=600"""

import pickle
import sys

import atheris
import numpy as np
import pyarrow.compute  # noqa: F401 - loaded here, so that it is not taken for an import by an expression

with atheris.instrument_imports(include=["transforms"]):
    from shardwright.errors import SourceError
    from shardwright.example.columns import Column
    from transforms.expressions import ExpressionError, ValueType, bind, parse
    from transforms.expressions.language import FUNCTIONS

PRESENT = np.array([True, False, True])
DATA = {
    "a": (ValueType("int8"), Column.of(np.array([0, -128, 127], np.int8))),
    "u": (ValueType("uint64"), Column.of(np.array([0, 1, 2**64 - 1], np.uint64))),
    "f": (ValueType("float32", (), True), Column.of(np.array([0.5, 0, np.nan], np.float32), PRESENT)),
    "v": (ValueType("int64", (2,)), Column.of(np.arange(6).reshape(3, 2))),
    "r": (
        ValueType("int32", (None,), True),
        Column.stack([np.arange(n, dtype="i4") for n in (0, 1, 3)], PRESENT),
    ),
    "m": (ValueType("float64", (None, None)), Column.stack([np.ones(n) for n in ((2, 3), (0, 2), (1, 0))])),
    "s": (ValueType("string", (), False, "int64"), Column.of(np.array(["1", "02", "3"]))),
    "w w": (ValueType("bytes", (None,)), Column.stack([np.array([b"\xff"] * n, "S1") for n in (2, 0, 1)])),
    "t": (ValueType("datetime64[s]"), Column.of(np.arange(3).astype("datetime64[s]"))),
}
FIELDS = {name: field for name, (field, _) in DATA.items()}
COLUMNS = {(name, field.dtype): column for name, (field, column) in DATA.items()}
COLUMNS["s", "int64"] = Column.of(np.arange(1, 4))
DEFINES = {"good": parse("r > 0"), "loop": parse("loop + 1")}
ATOMS = [
    *"aufvrmst012",
    "`w w`",
    "good",
    "loop",
    "-1",
    "0.5",
    "'1'",
    "True",
    "2**63",
    "10**9",
    "nan",
    "[0, 1]",
]
OPERATORS = ["+", "-", "*", "/", "//", "%", "**", "&", "|", "<<", "<", "==", "and", "or", "in", "not in"]
FORMS = [
    *(f"(@ {operator} @)" for operator in OPERATORS),
    *("(-@)", "(~@)", "(not @)", "(@ if @ else @)", "(@ < @ < @)", "[@, @]", "sum(@, axis=@)", "pad(@, 3)"),
    *("@[@]", "@[@:@]", "@[::@]", "@[:, @]", "@[@, None]", "@[..., @]", "@[@, @]"),
    *(
        f"{name}({', '.join('@' * count)})"
        for name, (parameters, _) in FUNCTIONS.items()
        for count in {len(parameters), sum(not parameter.endswith("?") for parameter in parameters)}
    ),
]
FORBIDDEN = ("exec", "os.system", "subprocess.Popen", "socket.connect")
watching = False


def forbid_code(event, arguments):
    # Libraries import their own parts late, and no expression may.
    if watching and event in FORBIDDEN:
        caller = sys._getframe(1).f_code.co_filename
        assert "expressions" not in caller, (event, arguments)


def build(source, depth):
    if not depth or not source.ConsumeIntInRange(0, 3):
        return source.PickValueInList(ATOMS)
    first, *rest = source.PickValueInList(FORMS).split("@")
    return first + "".join(build(source, depth - 1) + part for part in rest)


def check(seed):
    """Try a sound expression, one with a few characters replaced, or just text."""
    global watching
    source = atheris.FuzzedDataProvider(seed)
    kind = source.ConsumeIntInRange(0, 3)
    text = build(source, 4) if kind else source.ConsumeUnicode(200)
    if kind == 1:
        start = source.ConsumeIntInRange(0, len(text))
        text = text[:start] + source.ConsumeUnicode(6) + text[start + source.ConsumeIntInRange(0, 3) :]
    watching = True
    try:
        program = pickle.loads(pickle.dumps(bind({"y": parse(text)}, FIELDS, DEFINES)))
        column = program.evaluate(COLUMNS, 3, str)[1]["y"]
    except (ExpressionError, SourceError) as error:
        assert str(error).endswith("^") and str(error).replace("\n", "").isprintable(), text
        return
    except Exception as error:
        error.add_note(repr(text))
        raise
    finally:
        watching = False
    promised = program.types["y"]
    assert column.is_text or column.values.dtype == promised.dtype, text
    assert len(column) == 3 and column.offsets[-1] == len(column.values), text
    assert promised.optional or column.present is None, text
    for lengths, length in zip(column.shapes.T, promised.shape, strict=True):
        assert length is None or (lengths == length).all(), text


if __name__ == "__main__":
    sys.addaudithook(forbid_code)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
