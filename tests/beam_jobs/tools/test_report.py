import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from beam_jobs.cli.main import main
from beam_jobs.tools.report.pictures import picture_url
from shardwright.example.schema import Feature, Label
from shardwright.format.manifest import Part, SourceFile, Stamp
from tests.shardwright.example.samples import DTYPES, random_samples
from tests.shardwright.reader.datasets import NUMBERED, write, write_numbered

MARKUP = "\"'><script>alert(1)</script><img src=x onerror=alert(1)>&amp;"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(path.read_text("utf-8"))
        self.pictures = [attributes["src"] for name, attributes in self.elements if name == "img"]

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())


def report(root):
    path = root.parent / "page.html"
    assert main(["report", str(root), "-o", str(path)]) == 0
    return Page(path)


def pixels(url):
    assert url.startswith("data:image/")
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def test_users_text_stays_text(tmp_path):
    root, name, split = tmp_path / "<script>", f"feature{MARKUP}", f"split{MARKUP}"
    features = [Feature(name, "uint8", (8, 8), "raw"), Feature(f"label{MARKUP}", "string", (), "list")]
    write(
        root,
        features,
        {split: [{name: np.eye(8), f"label{MARKUP}": MARKUP}]},
        names='"><script>{index}',
        label=Label(f"label{MARKUP}", split=split),
        counts={split: {MARKUP: 1}},
        sources=[SourceFile("/raw", '"><script>', Stamp(1, 1))],
        skipped=[SourceFile("/raw", MARKUP, Stamp(1, 1), reason=f"reason{MARKUP}")],
        counters={MARKUP: 1},
        recipe={"source": {"path": MARKUP}},
    )
    page = report(root)
    assert {MARKUP, name, split, f"/raw/{MARKUP}", f"reason{MARKUP}", "<script>"} <= set(page.texts)
    assert not {element for element, _ in page.elements} & {"script", "link", "a", "iframe"}
    assert not {key for _, attributes in page.elements for key in attributes} & {"onerror", "href"}
    assert [pixels(url).shape for url in page.pictures] == [(8, 8)]


@pytest.mark.parametrize("measured", [False, True])
def test_counts_weights_statistics_and_versions(tmp_path, measured):
    write_numbered(tmp_path / "out", 0, 1000, per_shard=300, measured=measured)
    write_numbered(tmp_path / "out", 1000, 1600, per_shard=300, measured=measured, append=True)
    page = report(tmp_path / "out")
    assert {"1,600", "1,200", "75.0%", "0.66667", "1,599", "799.5", "1,000", "600"} <= set(page.texts)
    assert "· all 1,600 samples" in page.texts and not page.pictures


def test_statistics_of_only_some_samples_say_so(tmp_path, monkeypatch):
    monkeypatch.setattr("beam_jobs.tools.report.contents._READ_VALUES", 10)
    write_numbered(tmp_path / "out")
    assert "· the first 5 of 20 samples" in report(tmp_path / "out").texts


def test_an_empty_and_incomplete_dataset(tmp_path):
    write(tmp_path / "out", NUMBERED, {"train": []}, label=Label("y"), part=Part(0, 2))
    assert "Incomplete: these tasks have yet to commit: 1." in report(tmp_path / "out").texts


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", DTYPES)
def test_any_values_give_a_page(tmp_path, dtype):
    shapes = [(6, 5), (None, None, 3), (None, 5), (0, 5)]
    features = [Feature(str(shape), dtype, shape, "raw", optional=shape != (6, 5)) for shape in shapes]
    write(
        tmp_path / "out",
        features,
        {"a": random_samples(np.random.default_rng(0), features, 3)},
        compression="gzip",
    )
    shown = [pixels(url).shape for url in report(tmp_path / "out").pictures]
    assert shown.count((6, 5)) == (0 if dtype.startswith(("date", "time", "string", "bytes")) else 3)


def test_pictures_show_the_right_pixels():
    colour = np.random.default_rng(0).integers(256, size=(9, 7, 3), dtype=np.uint8)
    volume = np.random.default_rng(1).integers(256, size=(5, 9, 7, 2), dtype=np.uint8)
    for array, expected in [
        (colour, colour),
        (np.moveaxis(colour, -1, 0), colour),
        (colour[..., :1], colour[..., 0]),
        (volume, volume[2, ..., 0]),
        (volume[..., 1], volume[2, ..., 1]),
        (np.where(np.eye(5), 1e30, -3.0), 255 * np.eye(5)),
        (np.zeros((1024, 512)), np.zeros((256, 128))),
    ]:
        np.testing.assert_array_equal(pixels(picture_url(array, of_classes=False)), expected)


def test_image_files_are_shown_and_other_bytes_are_not():
    file = io.BytesIO()
    Image.new("RGB", (3, 2)).save(file, "jpeg")
    assert pixels(picture_url(file.getvalue(), of_classes=False)).shape == (2, 3, 3)
    assert picture_url(b"<svg onload='alert(1)'/>", of_classes=False) is None


def test_where_the_page_goes(tmp_path, monkeypatch, capsys):
    write_numbered(tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    assert main(["report", "out"]) == 0
    assert capsys.readouterr().out == f"{tmp_path / 'out-report.html'}\n"
    shard = tmp_path / "out" / "train-00000.tfrecord"
    before = shard.read_bytes()
    assert main(["report", "out", "-o", str(shard)]) == 2
    assert shard.read_bytes() == before
    assert main(["report", "elsewhere"]) == 1
