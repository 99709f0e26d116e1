from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from shardwright.io.ranged_file import RangedFile
from tests.transforms.sources.arrays import boxes, noise
from transforms.sources.common import slices as module


class BytesFile(RangedFile):
    def __init__(self, data):
        super().__init__("bytes", len(data))
        self.data, self.reads = data, []

    def gather(self, pieces):
        for offset, buffer in pieces:
            self.reads.append(len(buffer))
            memoryview(buffer)[:] = self.data[offset : offset + len(buffer)]


@settings(max_examples=400)
@given(st.data(), npst.array_shapes(min_dims=0, max_dims=4, max_side=7), st.sampled_from("CF"))
def test_any_box_equals_numpys_whichever_way_it_is_read(data, shape, order):
    array = noise(shape, data.draw(st.sampled_from(["u1", ">i2", "M8[s]", "S3"])))
    box = data.draw(boxes(shape))
    costs = {
        "_CALL_BYTES": data.draw(st.sampled_from([0, 30, 9000])),
        "_WINDOW": data.draw(st.integers(1, 500)),
    }
    with mock.patch.multiple(module, **costs):
        layout = module.Contiguous(3, array.dtype, shape, order == "F")
        found = layout.read(BytesFile(b"abc" + array.tobytes(order)), box)
    assert (found.shape, found.tobytes()) == (array[(*box, ...)].shape, array[(*box, ...)].tobytes())


def test_rows_are_one_read_and_a_tile_is_not_one_for_each_line():
    file = BytesFile(bytes(64**3 * 2))
    module.read_slices(file, 0, np.dtype("i2"), (64, 64, 64), (slice(3, 9),))
    assert file.reads == [6 * 64 * 64 * 2]
    module.read_slices(file, 0, np.dtype("i2"), (64, 64, 64), (slice(0, 32),) * 3)
    assert len(file.reads) <= 33
