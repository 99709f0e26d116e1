import numpy as np
import pytest

from shardwright import ShardwrightError
from tests.helpers import values
from tests.transforms.sources.formats.writers import save_slice


@pytest.mark.parametrize("name", ["a.dcm", "IM0001"])
def test_a_header_that_may_name_a_person_is_not_stored_as_bytes(tmp_path, run, name):
    save_slice(tmp_path / "in" / name, pixels := np.arange(6, dtype="u2").reshape(2, 3))
    (table := tmp_path / "in" / "scans.csv").write_text(f"scan,age\n{name},3\n")
    with pytest.raises(ShardwrightError, match="may name a person"):
        run(table, features={"scan": {"load": "bytes"}, "age": {}})
    assert values(run(table, features={"scan": {"load": "array"}, "age": {}}), "scan") == [pixels.tolist()]
