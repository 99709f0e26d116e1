import shlex
import sys
from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from benchmarks import inputs
from benchmarks.__main__ import main
from benchmarks.case import Case, Contender, Target
from benchmarks.cases import CASES, faster
from benchmarks.inputs import Input
from benchmarks.peers.wire import write_rows
from benchmarks.process import measure
from benchmarks.running import Bench
from benchmarks.tables import report

MIB = 1 << 20


def outputs(folder, rng, count):
    """Ready outputs, for contenders that only copy one."""
    right = list(range(count))
    for name, labels in {
        "right": right,
        "mixed": right[::-1],
        "lost": right[1:],
        "changed": [9, *right[1:]],
    }.items():
        (folder / name).mkdir()
        with tf.io.TFRecordWriter(str(folder / name / "a.tfrecord")) as writer:
            for label in labels:
                example = tf.train.Example()
                example.features.feature["y"].int64_list.value.append(label)
                writer.write(example.SerializeToString())
    return count


def copying(peer):
    contenders = [
        Contender("shardwright", "cp -r {in}/right {out}"),
        Contender("script", f"cp -r {{in}}/{peer} {{out}}"),
    ]
    return Case("copy", "copies", Input(outputs, 5), contenders, [faster(1e6)])


@pytest.fixture
def bench(tmp_path):
    return Bench(tmp_path / "ram", tmp_path / "disk")


@pytest.mark.parametrize("on_disk", [False, True])
def test_equal_samples_pass_and_are_reported(bench, on_disk):
    case = replace(copying("mixed"), on_disk=on_disk)
    results = bench.run(case)
    assert [(len(result.runs), result.failure) for result in results.values()] == [(3, None)] * 2
    assert "| at least 1e+06 |  | MISSED |" in report(case, results)
    assert bench.disk_folder.exists() == on_disk


@pytest.mark.parametrize(
    ("peer", "cause"),
    [
        ("lost", "wrote 4 samples of 5"),
        ("changed", "differ from those of shardwright"),
        ("none", "exit code 1"),
    ],
)
def test_a_wrong_output_fails_and_gives_no_ratio(bench, peer, cause):
    results = bench.run(copying(peer))
    assert cause in results["script"].failure
    text = report(copying(peer), results)
    assert "FAILED, script" in text and "needs script" in text


def test_stored_peers_are_marked_and_still_compared(bench):
    only_us = replace(bench, only=["shardwright"])
    assert list(only_us.run(copying("right"))) == ["shardwright"]
    measured = bench.run(copying("right"))["script"]
    results = only_us.run(copying("none"))
    assert results["script"].runs == measured.runs
    assert "| script (stored " in report(copying("none"), results)
    wrong = replace(
        copying("right"),
        contenders=[Contender("shardwright", "cp -r {in}/changed {out}"), copying("right").contenders[1]],
    )
    assert "differ" in only_us.run(wrong)["script"].failure
    assert "script" not in replace(only_us, scale=2).run(copying("right"))


def test_a_long_run_is_not_repeated(bench):
    assert len(replace(bench, once_above=0).run(copying("right"))["script"].runs) == 1


@pytest.mark.parametrize(
    ("side", "aim", "verdicts"),
    [("at least", 6, ["MISSED", "met", "met, aim too"]), ("at most", 2, ["met, aim too", "met", "MISSED"])],
)
def test_verdicts(side, aim, verdicts):
    assert [Target("", len, side, 4, aim).verdict(value) for value in (2, 4, 6)] == verdicts
    assert Target("", len, side, 4, aim).verdict(-1) == "lost in noise"


def test_memory_counts_children_but_no_files_in_tmpfs():
    holder = f"""
import mmap, os, time
held = b"x" * {100 * MIB}
file = os.memfd_create("in-tmpfs")
os.ftruncate(file, {100 * MIB})
mapped = mmap.mmap(file, 0)
mapped[:] = held
time.sleep(1.5)
"""
    child = shlex.join([sys.executable, "-c", holder])
    run = measure(["sh", "-c", f"{child} & {child}; wait; echo seconds=0.25"])
    assert 100 * MIB < run.process_bytes < 150 * MIB
    assert 200 * MIB < run.tree_bytes < 300 * MIB
    assert run.own_seconds == 0.25


def test_inputs_are_seeded_and_kept(tmp_path):
    source = Input(inputs.mixed_csv, 1000)
    (first, count), (second, _) = (source.generate(tmp_path / name, 0.1) for name in "ab")
    assert count == 100
    assert (first / "table.csv").read_bytes() == (second / "table.csv").read_bytes()
    (first / "table.csv").write_text("kept")
    assert (source.generate(tmp_path / "a", 0.1)[0] / "table.csv").read_text() == "kept"


def test_a_real_case_agrees_with_its_script(bench):
    results = replace(bench, scale=0.001, repeat=1).run(CASES["csv-mixed"])
    assert [result.failure for result in results.values()] == [None, None]
    assert results["shardwright"].digest == results["script"].digest is not None


def test_the_rows_that_the_best_scripts_write_are_examples(tmp_path):
    rng = np.random.default_rng(0)
    x, f, y = (
        rng.integers(256, size=(1000, 28, 28), dtype="u1"),
        rng.random(1000, "f4"),
        np.arange(1000) % 128,
    )
    with (tmp_path / "rows").open("wb") as file:
        write_rows(file, {"x": x, "f": f, "y": y})
        with pytest.raises(ValueError, match="more than one byte"):
            write_rows(file, {"y": y + 1})
    records = next(iter(tf.data.TFRecordDataset(str(tmp_path / "rows")).batch(2000)))
    kinds = {"x": tf.string, "f": tf.float32, "y": tf.int64}
    found = tf.io.parse_example(
        records, {name: tf.io.FixedLenFeature([], kind) for name, kind in kinds.items()}
    )
    assert b"".join(found["x"].numpy()) == x.tobytes()
    assert np.array_equal(found["f"], f) and np.array_equal(found["y"], y)


def test_an_output_with_nothing_to_compare_it_to_is_still_counted(bench):
    alone = replace(copying("lost"), contenders=copying("lost").contenders[1:])
    assert "wrote 4 samples of 5" in bench.run(alone)["script"].failure
    assert replace(bench, check=False).run(alone)["script"].failure is None


def test_contenders_that_filter_are_compared_with_each_other(bench):
    lost, changed = (
        Contender(name, f"cp -r {{in}}/{name} {{out}}", filters=True) for name in ("lost", "changed")
    )
    case = copying("right")
    results = bench.run(replace(case, contenders=[*case.contenders, lost, changed]))
    assert [result.failure for result in results.values()] == [None] * 3 + [
        "its samples differ from those of lost"
    ]


def test_another_installation_runs_beside_ours(bench, tmp_path, monkeypatch):
    program = tmp_path / "last release"
    program.write_text('#!/bin/sh\ntest -z "$PYTHONPATH" && cp -r "$1" "$2"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PYTHONPATH", "this checkout")
    case = replace(copying("right"), contenders=[Contender("new", "shardwright {in}/right {out}")])
    results = replace(bench, only=["other"]).run(case.beside(program))
    assert {name: result.failure for name, result in results.items()} == {"other-new": None}


def test_an_unknown_name_is_refused(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["cube", "--only", "scripts"])
    assert "unknown: cube, scripts" in capsys.readouterr().err
