"""The records of skipped files, as the first release writes and reads them."""

from types import SimpleNamespace

import pytest

from beam_jobs.job.plan.skipped import skip_record, stays_skipped
from shardwright.format.manifest import Stamp
from transforms.recipe.load import load_recipe

FILE = SimpleNamespace(root="/in", key="a.csv", stamp=Stamp(size=3, mtime_ns=7))
WIDER = "x differs. A wider schema takes --overwrite."


@pytest.mark.parametrize(
    ("reason", "transient", "needs_rebuild", "stored", "stays"),
    [
        ("It is cut.", False, False, ("It is cut.", 7), [True, True]),
        ("No access.", True, False, ("No access.", -1), [False, False]),
        (WIDER, False, True, (WIDER, 7), [True, False]),
        ("x differs.", False, True, (WIDER, 7), [True, False]),
    ],
)
def test_what_is_stored_and_when_it_is_tried_again(reason, transient, needs_rebuild, stored, stays):
    bad_file = SimpleNamespace(reason=reason, transient=transient, needs_rebuild=needs_rebuild)
    record = skip_record(FILE, bad_file, load_recipe({"version": 1}))
    assert (record.reason, record.stamp.mtime_ns) == stored
    assert [stays_skipped(record, FILE, may_rebuild=may) for may in (False, True)] == stays
