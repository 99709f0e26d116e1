"""A named split may lack the label, as a competition's test file does."""

import pytest

from beam_jobs.convert import convert
from shardwright import ShardwrightError, open_dataset
from tests.helpers import save_text, values
from tests.without_beam import without_beam

LABELLED, HELD_OUT, UNLABELLED = "x,y\n1,0\n2,1\n3,1\n", "x,y\n5,0\n6,1\n", "x\n4\n"


@pytest.fixture
def add(tmp_path):
    def add(files, **recipe):
        for name, text in files.items():
            save_text(tmp_path / f"in/{name}.csv", text)
        recipe = {"version": 1, **(recipe or {"weights": {"label": "y"}})}
        with without_beam():
            convert(f"{tmp_path}/in/{{split}}/*.csv", tmp_path / "out", recipe=recipe)
        return open_dataset(tmp_path / "out")

    return add


def test_a_multi_label_table_with_a_test_file(add, caplog):
    caplog.set_level("INFO")
    dataset = add(
        {"train/a": "x,a,b\n1,1,0\n2,1,1\n3,0,0\n4,1,0\n", "test/a": UNLABELLED},
        features={"x": None, "tags": {"expr": "columns('a', 'b')"}},
        weights={"label": "tags", "multilabel": True, "feature": "w"},
    )
    assert values(dataset, "tags") == [[1, 0], [1, 1], [0, 0], [1, 0]]
    assert values(dataset, "w") == pytest.approx([2 / 3, 5 / 3, 1, 2 / 3])
    assert list(dataset.samples("test")) == [{"x": 4}]
    assert "the split test has no 'tags'" in caplog.text


def test_the_target_may_be_lacking_too(add):
    dataset = add({"train/a": LABELLED, "test/a": UNLABELLED}, target="y")
    assert (values(dataset, "y"), list(dataset.samples("test"))) == ([0, 1, 1], [{"x": 4}])


def test_appends_keep_a_split_labelled_or_not(add, tmp_path, caplog):
    add({"train/a": LABELLED, "valid/a": HELD_OUT})
    add({"test/a": UNLABELLED})
    assert "empty cells" not in caplog.text
    dataset = add({"test/b": UNLABELLED, "train/b": f"{LABELLED}\n", "valid/b": f"{HELD_OUT}\n"})
    assert (values(dataset, "x", "test"), dataset.class_counts("train")) == ([4, 4], {0: 2, 1: 4})
    for name, text, message in (
        ("test/c", "x,y\n7,0\n", "it has 'y'"),
        ("valid/c", UNLABELLED, "it lacks 'y'"),
    ):
        with pytest.raises(ShardwrightError, match=message):
            add({name: text})
        (tmp_path / f"in/{name}.csv").unlink()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train/a": UNLABELLED, "test/a": LABELLED}, "no array or column 'y'"),
        ({"test/a": UNLABELLED}, "no array or column for 'y' in any file"),
        ({"train/a": LABELLED, "test/a": UNLABELLED, "test/b": HELD_OUT}, r"a\.csv: it lacks 'y', unlike"),
        ({"train/a": "x,y\n1,0\n2,\n", "test/a": UNLABELLED}, "the label 'y' is missing"),
    ],
)
def test_other_labels_are_still_required(add, files, message):
    with pytest.raises(ShardwrightError, match=message):
        add(files)
