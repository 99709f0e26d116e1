import pytest

from shardwright.io import storage


@pytest.mark.parametrize("top", ["/", "s3://bucket", "hdfs://host:8020", "hdfs:///"])
def test_the_way_up_ends_at_the_top_of_the_same_store(top):
    path = storage.join(top, "a", "b")
    assert storage.absolute(f"{path}/../b/") == path
    assert storage.parent(path) == storage.join(top, "a")
    assert (
        storage.parent(storage.parent(path))
        == storage.parent(top)
        == storage.absolute(f"{path}/../..")
        == top
    )
