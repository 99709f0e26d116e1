import pytest

from beam_jobs.convert import convert
from shardwright import ShardwrightError, open_dataset
from tests.helpers import save_npz, save_text, values

HALVES = {"train": 0.5, "test": 0.5}


def table(path, key="p", spelling="{}"):
    return save_text(
        path, f"{key},x\n" + "".join(f"{spelling.format(n % 20)},{n % 20}\n" for n in range(100))
    )


def assert_apart(dataset):
    train, test = (set(values(dataset, "x", split)) for split in HALVES)
    assert train and test and not train & test


def test_new_fractions_keep_the_recipes_key(tmp_path):
    recipe = {"version": 1, "splits": {"fractions": {"train": 1}, "by": "p"}}
    convert(table(tmp_path / "a.csv"), tmp_path / "out", recipe=recipe, split=HALVES)
    assert_apart(open_dataset(tmp_path / "out"))


@pytest.mark.parametrize("key", ["sample", "file"])
def test_a_column_named_like_a_unit_has_to_be_told_from_it(tmp_path, run, key):
    path = table(tmp_path / "a.csv", key)
    with pytest.raises(ShardwrightError, match=f"`/{key}`.*`each-{key}`"):
        run(path, splits={"fractions": HALVES, "by": key})
    assert_apart(run(path, splits={"fractions": HALVES, "by": f"/{key}"}))
    each = run(path, splits={"fractions": HALVES, "by": f"each-{key}"})
    plain = run(table(path), splits={"fractions": HALVES, "by": key})
    assert values(each, "x") == values(plain, "x")


def test_a_number_is_one_group_however_it_is_spelled(tmp_path, run):
    spellings = ["{}", "{}.0", "00{}", "+{}0e-1"]
    paths = [table(tmp_path / f"{n}.csv", spelling=spelling) for n, spelling in enumerate(spellings)]
    paths.append(save_npz(tmp_path / "a.npz", p=range(20), x=range(20)))
    assert_apart(
        run(paths, source={"copies": "keep"}, features=["x"], splits={"fractions": HALVES, "by": "p"})
    )
