import awkward as ak
import numpy as np
import pytest
import uproot

from shardwright.errors import ShardwrightError, SourceError
from tests.helpers import values
from tests.transforms.sources.formats.writers import add_tree, read, save_root
from transforms.sources.api import ReadOptions
from transforms.sources.registry import open_source

PT = ak.Array([[1.5, 2.5], [], [3.5], [4.5, 5.5, 6.5], [], [7.5], [8.5]])


@pytest.mark.parametrize("ntuple", [False, True])
def test_jagged_branches_in_any_range_and_order(tmp_path, ntuple):
    path = save_root(tmp_path / "a.root", ntuple, pt=PT)
    with open_source(str(path), None, ReadOptions()) as source:
        assert source.fields["pt"].shape == (7, None)
        for start, stop in np.sort(np.random.default_rng(0).integers(0, 8, (40, 2))).tolist():
            column = source.read({"pt": "float64"}, (slice(start, stop),))["pt"]
            assert [column.sample(n, "float64").tolist() for n in range(len(column))] == PT[
                start:stop
            ].tolist()


def test_only_the_last_cycle_of_a_tree_counts(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        add_tree(file, "t", x=np.arange(2))
        add_tree(file, "t", x=np.arange(5))
    assert uproot.open(tmp_path / "a.root").keys() == ["t;1", "t;2"]
    assert read(tmp_path / "a.root")[1] == {"x": [0, 1, 2, 3, 4]}


def test_several_trees_stop_with_lines_that_work(tmp_path, run):
    with uproot.recreate(path := tmp_path / "a.root") as file:
        add_tree(file, "signal", x=np.arange(2))
        add_tree(file, "folder/noise", x=np.arange(3))
    with pytest.raises(ShardwrightError, match=r"{tree: signal}.*{tree: folder/noise}"):
        run(path)
    assert values(run(path, source={"tree": "folder/noise"}), "x") == [0, 1, 2]


@pytest.mark.parametrize("x", [np.arange(7), PT, np.ones((7, 2))], ids=["flat", "jagged", "fixed"])
def test_a_branch_with_fewer_entries_than_it_states_is_refused(tmp_path, monkeypatch, x):
    path = save_root(tmp_path / "a.root", x=x)
    array, basket = uproot.TBranch.array, uproot.TBranch.basket
    monkeypatch.setattr(uproot.TBranch, "array", lambda *args, **options: array(*args, **options)[:5])
    monkeypatch.setattr(uproot.TBranch, "basket", lambda branch, number: basket(branch, 2 * min(1, number)))
    with pytest.raises(SourceError, match=r"entries 0 to 6 .it has 5"):
        read(path)


def test_an_ntuples_records_text_and_gaps_are_each_one_field(tmp_path):
    arrays = {"mu": ak.Array([[{"pt": 1.5}], []]), "tag": ak.Array(["a", "é"]), "n": ak.Array([1, None])}
    fields, found = read(save_root(tmp_path / "a.root", True, **arrays))
    assert found == {"mu/pt": [[1.5], []], "tag": ["a", "é"], "n": [1, None]}
    assert [name for name, field in fields.items() if field.optional] == ["n"]


def test_a_field_that_another_projects_is_hidden(tmp_path, monkeypatch):
    path = save_root(tmp_path / "a.root", True, mu=ak.Array([[{"pt": 1.5}]]), mu_pt=ak.Array([[1.5]]))
    ntuple = uproot.open(path)["events"]  # uproot writes no projections, so one is marked as read.
    ntuple.field_records[-1].source_field_id = ntuple["mu.pt"].field_id
    monkeypatch.setattr(type(ntuple), "field_records", ntuple.field_records)
    assert {name: field.hidden for name, field in read(path)[0].items()} == {"mu/pt": True, "mu_pt": False}


def test_uneven_lists_of_lists_stop_with_a_line_that_works(tmp_path, run):
    path = save_root(tmp_path / "a.root", True, hits=ak.Array([[[1], [2, 3]], []]))
    with pytest.raises(ShardwrightError, match=r"`hits/lengths: {}`"):
        run(path)
    dataset = run(path, features={"hits": {}, "hits/lengths": {}})
    assert (values(dataset, "hits"), values(dataset, "hits/lengths")) == ([[1, 2, 3], []], [[1, 2], []])
