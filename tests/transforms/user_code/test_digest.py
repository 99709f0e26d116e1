"""A function that has changed is a changed recipe, and one that has not never is."""

import argparse
import json
import logging
import os
import subprocess
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xxhash

from beam_jobs.convert import convert
from beam_jobs.job.plan.recipe_record import differences, record_of
from shardwright import ShardwrightError, open_dataset
from tests.helpers import save_text, values
from tests.without_beam import without_beam
from transforms.recipe.load import load_recipe
from transforms.user_code.functions import UserFunction

SETTINGS = {"scale": 1, "unread": 0}


def load(path, scale=1):
    yield {"x": np.ravel(scale)[0] * int(Path(path).read_text())}


def closure(scale):
    return lambda path: load(path, scale)


def with_default(scale):
    return lambda path, scale=scale: load(path, scale)


def scale_of_settings():
    return SETTINGS["scale"]


class Scaler:
    def __init__(self, scale):
        self.scale = scale

    def __call__(self, path):
        return load(path, self.scale)


@dataclass(slots=True)
class Slotted:
    scale: object

    def read(self, path):
        return load(path, self.scale)


def record(function):
    return json.loads(json.dumps(record_of(load_recipe({"version": 1, "source": {"loader": function}}))))


def changes(before, now):
    return [
        line.partition(":")[0] for line in differences(SimpleNamespace(recipe=before, part=None), now, None)
    ]


@pytest.mark.parametrize(
    "make",
    [
        lambda value: partial(load, scale=value),
        closure,
        with_default,
        Scaler,
        lambda value: Slotted(value).read,
        lambda value: closure(Scaler(value)),
    ],
)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda n: n,
        lambda n: [n],
        np.float32,
        lambda n: np.r_[np.zeros(2000), n, np.zeros(2000)],
        lambda n: {"a": {"b": (n,)}},
        lambda n: {n, "a"},
        lambda n: pd.DataFrame({"a": [n], "b": ["text"]}),
        lambda n: [closure(n)],
        lambda n: {"a": n}.get,
    ],
)
def test_data_counts_by_value_wherever_it_is_held(make, wrap):
    assert changes(record(make(wrap(1))), record(make(wrap(1000))))
    assert not changes(record(make(wrap(1))), record(make(wrap(1))))


def test_a_global_counts_through_helpers_and_only_where_it_is_read(monkeypatch):
    def loader(path):
        return load(path, scale_of_settings())

    before = record(loader)
    monkeypatch.setitem(SETTINGS, "unread", 1)
    assert not changes(before, record(loader))
    monkeypatch.setitem(SETTINGS, "scale", 2)
    assert changes(before, record(loader)) == ["source.loader.reads.scale_of_settings"]


def test_other_flags_and_loggers_do_not_count():
    def make(args, log):
        return lambda path: log.info(path) or load(path, args.scale)

    monday = record(make(argparse.Namespace(scale=1, day=1), logging.getLogger("a")))
    assert not changes(monday, record(make(argparse.Namespace(scale=1, day=2), logging.getLogger("b"))))
    assert changes(monday, record(make(argparse.Namespace(scale=2, day=1), logging.getLogger("a"))))


def test_lambdas_on_one_line_are_told_apart():
    one, two, again = (lambda path: [{"x": 1}]), (lambda path: [{"x": 2}]), (lambda path: [{"x": 1}])
    assert changes(record(one), record(two))
    assert not changes(record(one), record(again))


@pytest.mark.parametrize("beam", [False, True])
def test_a_cache_or_counter_is_no_change_but_an_edit_beside_it_is(tmp_path, beam):
    cache, calls, scale = {}, 0, [1]

    def loader(path):
        nonlocal calls
        calls += 1
        return cache.setdefault(path, list(load(path, scale)))

    def add(number):
        save_text(tmp_path / f"{number}.txt", str(number))
        recipe = {"version": 1, "source": {"loader": loader}}
        convert(tmp_path / "*.txt", tmp_path / "out", recipe=recipe, workers=1)

    fresh = record(loader)
    with pytest.MonkeyPatch.context() if beam else without_beam():
        for number in (1, 2):
            add(number)
        assert calls == 2 and record(loader) == fresh
        scale[0] = 1000
        with pytest.raises(ShardwrightError, match=r"differs in source\.loader\.reads\.scale"):
            add(3)
    assert values(open_dataset(tmp_path / "out"), "x") == [1, 2]


SCRIPT = """
import functools, pathlib, threading
from transforms.user_code.functions import UserFunction
HERE, KINDS, LOCK = pathlib.Path(__file__).parent, {"muon", "pion", "kaon", "tau"}, threading.Lock()
SEEN = {kind: True for kind in KINDS}
class Reader:
    def __init__(self):
        self.me, self.marker = self, object()
    @functools.lru_cache
    def table(self):
        return HERE / "table.csv"
    def __call__(self, path):
        return [KINDS, SEEN, LOCK, self.table(), path in {"a", "b", "c"}]
print(UserFunction(Reader()).reads)
"""


def test_the_digest_is_the_same_in_another_process_and_folder(tmp_path):
    printed = set()
    for seed in ("1", "2"):
        (tmp_path / seed).mkdir()
        script = save_text(tmp_path / seed / "job.py", "# a comment\n" * int(seed) + SCRIPT)
        environment = os.environ | {"PYTHONHASHSEED": seed}
        printed.add(subprocess.check_output([sys.executable, script], env=environment, text=True))
    assert len(printed) == 1 and "(class)" in printed.pop()


def test_our_own_loader_keeps_its_digest():
    ours = UserFunction("beam_jobs.compat.mlpf_events:load")
    assert (ours.digest, ours.reads) == (xxhash.xxh3_64_hexdigest(b""), None)
