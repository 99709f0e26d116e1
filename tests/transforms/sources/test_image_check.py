import io
import random

import pytest
from PIL import Image

from shardwright import kernel
from shardwright.errors import SourceError
from tests.fuzz.source_cases import check_jpeg, random_jpeg
from transforms.sources.image.check import check_image


@pytest.fixture(params=["kernel", "libraries"])
def either_way(request, monkeypatch):
    if request.param == "libraries":
        monkeypatch.setattr(kernel, "native", None)


def test_a_changed_jpeg_that_the_kernel_vouches_for_is_one_that_pillow_decodes():
    choose = random.Random(0)
    assert sum(check_jpeg(choose, changes=100) for _ in range(50)) > 100


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_with_bytes_missing_is_bad(either_way, progressive):
    found = 0
    for seed in range(40):
        data = random_jpeg(random.Random(seed), size=(200, 120), quality=90, progressive=progressive)
        assert check_image(data) == (120, 200)
        middle = (data.rindex(b"\xff\xda") + len(data)) // 2
        for cut in (data[:middle], data[:middle] + data[-2:]):
            with pytest.raises(SourceError, match="not a sound image"):
                check_image(cut)
        try:
            check_image(data[:middle] + data[middle + 200 :])
        except SourceError:
            found += 1
    assert found >= 36  # A JPEG has no checksum, so what is left may happen to be a whole picture.


def test_what_cameras_and_printers_add_is_no_damage(either_way):
    data = random_jpeg(random.Random(0), size=(40, 30))
    Image.new("CMYK", (40, 30)).save(cmyk := io.BytesIO(), "JPEG")
    padded = data[:-2] + bytes(40) + data[-2:]
    for odd in (padded, data + b"a trailer", data[:-2] + b"\xff" + data[-2:], cmyk.getvalue()):
        assert check_image(odd) == (30, 40)
