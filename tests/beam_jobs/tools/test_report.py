import base64
import io
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image

from beam_jobs.cli.main import main
from beam_jobs.tools.report.pictures import class_colour, picture_url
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
    assert {MARKUP, name, split, f"reason{MARKUP}", "<script>"} <= set(page.texts)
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
        np.testing.assert_array_equal(pixels(picture_url(array)), expected)


def test_image_files_are_shown_and_other_bytes_are_not():
    file = io.BytesIO()
    Image.new("RGB", (3, 2)).save(file, "jpeg")
    assert pixels(picture_url(file.getvalue())).shape == (2, 3, 3)
    assert picture_url(b"<svg onload='alert(1)'/>") is None


def encoded(shade, kind):
    file = io.BytesIO()
    Image.new("L", (6, 5), shade).save(file, kind)
    return file.getvalue()


def write_photos(root, names, **options):
    shades = {"cat": 100, "dog": 150, "lynx": 200}
    files = {name: encoded(shade, "jpeg" if name == "cat" else "png") for name, shade in shades.items()}
    features = [Feature("image", "bytes", (), "list"), Feature("y", "string", (), "list")]
    samples = [{"image": files[name], "y": name} for name in names]
    counts = {"train": Counter(names)}
    write(root, features, {"train": samples}, per_shard=900, label=Label("y"), counts=counts, **options)


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_every_class_is_pictured_however_rare(tmp_path, compression):
    write_photos(tmp_path / "out", ["cat"] * 4000 + ["lynx"] + ["dog"] * 999, compression=compression)
    assert Counter(pixels(url).max() for url in report(tmp_path / "out").pictures) == {100: 8, 150: 8, 200: 1}


def test_a_class_that_a_path_names_is_found_without_a_scan(tmp_path, monkeypatch):
    monkeypatch.setattr("beam_jobs.tools.report.search._PROBES", 1)
    monkeypatch.setattr("beam_jobs.tools.report.search._Search._in_order", lambda _: iter(()))
    write_photos(tmp_path / "out", ["cat"] * 500)
    write_photos(
        tmp_path / "out", ["lynx"], append=True, sources=[SourceFile("/", "lynx/1.png", Stamp(1, 1))]
    )
    assert [pixels(url).max() for url in report(tmp_path / "out").pictures] == [100, 200]


def test_the_search_ends_in_time_and_says_what_it_missed(tmp_path, monkeypatch):
    monkeypatch.setattr("beam_jobs.tools.report.search.SECONDS", 0)
    write_photos(tmp_path / "out", ["cat"] * 500 + ["lynx"], compression="gzip")
    assert "A search of 0 s found no sample of lynx." in report(tmp_path / "out").texts


def test_a_mask_is_beside_its_image_in_the_slice_that_holds_its_class(tmp_path):
    features = [Feature("mask", "uint8", (6, 8, 8), "raw"), Feature("scan", "uint8", (6, 8, 8), "raw")]
    scan = np.random.default_rng(0).integers(256, size=(6, 8, 8), dtype=np.uint8)
    mask = np.zeros_like(scan)
    mask[5, 0, :2] = 7, 255
    label, counts = Label("mask", ignore=(255,)), {"train": {0: 382, 7: 1}}
    write(tmp_path / "out", features, {"train": [{"scan": scan, "mask": mask}]}, label=label, counts=counts)
    image, drawn = map(pixels, report(tmp_path / "out").pictures[-2:])
    np.testing.assert_array_equal(image, scan[5])
    assert [bytes(colour) for colour in drawn[0, :3]] == [class_colour(1), b"\xff" * 3, class_colour(0)]


def test_a_sound_is_drawn_as_its_waveform(tmp_path):
    sound = np.zeros((1120, 1), "float32")
    sound[15], sound[1000] = 1, -1
    write(tmp_path / "out", [Feature("audio", "float32", (None, 1), "raw")], {"train": [{"audio": sound}]})
    (url,) = report(tmp_path / "out").pictures
    is_drawn = (pixels(url) == list(class_colour(1))).all(axis=2)
    assert [np.flatnonzero(is_drawn[row]).tolist() for row in (0, -1)] == [[1], [100]]


def test_a_table_shows_rows_of_each_class_without_their_text(tmp_path):
    features = [Feature(*each, (), "list") for each in (("who", "string"), ("kg", "int64"), ("y", "string"))]
    samples = [{"who": "a name", "kg": kg, "y": y} for kg, y in ((1, "a"), (7077, "b"), (9999, "a"))]
    write(
        tmp_path / "out", features, {"train": samples}, label=Label("y"), counts={"train": {"a": 2, "b": 1}}
    )
    texts = report(tmp_path / "out").texts
    assert texts[texts.index("7,077") - 1] == "b" and "a name" not in texts


def test_where_the_page_goes(tmp_path, monkeypatch, capsys):
    write_numbered(tmp_path / "out")
    monkeypatch.chdir(tmp_path)
    assert main(["report", "out"]) == 0
    assert capsys.readouterr().out == f"{tmp_path / 'out-report.html'}\n"
    monkeypatch.chdir(tmp_path / "out")
    assert main(["report", "."]) == 0
    assert capsys.readouterr().out == f"{tmp_path / 'out-report.html'}\n"
    monkeypatch.chdir(tmp_path)
    shard = tmp_path / "out" / "train-00000.tfrecord"
    before = shard.read_bytes()
    assert main(["report", "out", "-o", str(shard)]) == 2
    assert shard.read_bytes() == before
    assert main(["report", "elsewhere"]) == 1
