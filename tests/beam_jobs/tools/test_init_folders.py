"""`init` on the layouts of public datasets. Each proposal is converted unedited, or `convert` refuses it."""

import itertools
import json
import shutil

import nibabel
import numpy as np
import pytest
import scipy.io
import soundfile
import xarray
import yaml
from PIL import Image

from shardwright import open_dataset
from tests.beam_jobs.job.nightly import command, succeed
from tests.helpers import save_npz
from tests.without_beam import without_beam

N = range(4)


class Folder:
    """Writes files, each from its name alone, and converts what `init` proposes for them."""

    def __init__(self, path):
        self.path, self._seed = path, 0

    def place(self, name):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        return self.path / name

    def photos(self, *forms, values=N, size=8):
        for name in (form.format(value) for form in forms for value in values):
            self._seed += 1
            pixels = np.random.default_rng(self._seed).integers(256, size=(size, size, 3), dtype="u1")
            Image.fromarray(pixels).save(self.place(name))

    def masks(self, *forms, values=N):
        for name in (form.format(value) for form in forms for value in values):
            self._seed += 1
            Image.fromarray(np.random.default_rng(self._seed).integers(3, size=(8, 8), dtype="u1")).save(
                self.place(name)
            )

    def sounds(self, *forms):
        for name in (form.format(value) for form in forms for value in N):
            self._seed += 1
            soundfile.write(self.place(name), np.full(self._seed, 0.5), 8000)

    def texts(self, form, text, values=N):
        for value in values:
            self.place(form.format(value)).write_text(text.replace("@", str(value)))

    def table(self, name, header, row, values=N):
        lines = [header] * bool(header) + [row.format(value, n % 2) for n, value in enumerate(values)]
        self.place(name).write_text("\n".join(lines) + "\n")

    def bytes(self, name):
        return (self.path / name).read_bytes()

    def pixels(self, name):
        return np.asarray(Image.open(self.path / name)).tolist()

    def attempt(self, inputs=None):
        self.text = succeed("init", inputs or self.path)
        self.recipe = yaml.safe_load(self.text.replace(f"{self.path}/", ""))
        (recipe := self.path.parent / "recipe.yaml").write_text(self.text)
        with without_beam():
            return command("convert", "--recipe", recipe, "-o", self.path.parent / "out")

    def converted(self, inputs=None):
        code, _, error = self.attempt(inputs)
        assert code == 0, self.text + error
        self.dataset = open_dataset(self.path.parent / "out")
        self.label = self.recipe.get("weights", {}).get("label")
        return {split: self.dataset.count(split) for split in self.dataset.splits}

    def pairs(self, first, second, split="train"):
        return {
            (value if isinstance(value := sample[first], bytes | str) else value.item()): np.asarray(
                sample[second]
            ).tolist()
            for sample in self.dataset.samples(split)
        }

    def refused(self):
        code, _, error = self.attempt()
        assert code == 2 and "undecided" in error, self.text + error
        return error


@pytest.fixture
def raw(tmp_path):
    return Folder(tmp_path / "raw")


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("S/f{}.png", "Sannot/f{}.png"),
        ("S/image/{}.png", "S/label/{}.png"),
        ("images/S/{}.jpg", "annotations/S/{}.png"),
        ("S/p{}.jpg", "S/p{}.png"),
        ("S/{}_sat.jpg", "S/{}_mask.png"),
        ("S_images/{}.jpg", "S_masks/{}_mask.gif"),
        ("leftImg8bit/S/ulm/ulm_00{}_leftImg8bit.png", "gtFine/S/ulm/ulm_00{}_gtFine_labelIds.png"),
        ("S/case{0}/image.png", "S/case{0}/mask.png"),
        ("S/ISIC_00{}.jpg", "S_GroundTruth/ISIC_00{}_segmentation.png"),
    ],
)
def test_masks_are_partners(raw, image, mask):
    for split in ("train", "val"):
        raw.photos(image.replace("S/", f"{split}/").replace("S_", f"{split}_"))
        raw.masks(mask.replace("S/", f"{split}/").replace("S_", f"{split}_").replace("Sann", f"{split}ann"))
    assert raw.converted() == {"train": 4, "val": 4}
    image, mask = (
        form.replace("S/", "val/").replace("S_", "val_").replace("Sann", "valann") for form in (image, mask)
    )
    first = next(iter(raw.recipe["source"]["files"]))
    assert raw.pairs(first, raw.label, "val") == {
        raw.bytes(image.format(n)): raw.pixels(mask.format(n)) for n in N
    }


def test_masks_beside_the_photos_of_each_class(raw):
    raw.photos("crack/p{}.jpg", "dent/p{}.jpg")
    raw.masks("crack/p{}.png", "dent/p{}.png")
    assert raw.converted() == {"train": 8} and raw.label == "mask"
    assert raw.pairs("image", "mask")[raw.bytes("dent/p2.jpg")] == raw.pixels("dent/p2.png")


def test_of_several_annotations_the_labels_are_the_label(raw):
    raw.photos("leftImg8bit/a_{}_leftImg8bit.png")
    raw.masks(
        "gtFine/a_{}_gtFine_labelIds.png",
        "gtFine/a_{}_gtFine_instanceIds.png",
        "gtFine/a_{}_gtFine_color.png",
    )
    assert raw.converted() == {"train": 4}
    assert raw.pairs("case", raw.label)["a_1"] == raw.pixels("gtFine/a_1_gtFine_labelIds.png")


@pytest.mark.parametrize(
    "forms",
    [("img_{}_LR.png", "img_{}_HR.png"), ("input/{}.png", "target/{}.png"), ("LR/{}x2.png", "HR/{}.png")],
)
def test_a_picture_may_be_the_target(raw, forms):
    raw.photos(forms[0])
    raw.photos(forms[1], size=16)
    assert raw.converted() == {"train": 4} and raw.label is None
    first, target = raw.recipe["source"]["files"]
    assert raw.recipe["target"] == target
    found = raw.pairs(first, target)[raw.bytes(forms[0].format(2))]
    assert found in (raw.pixels(forms[1].format(2)), raw.bytes(forms[1].format(2)))


def test_two_dates_and_their_changes(raw):
    raw.photos("A/{}.png", "B/{}.png")
    raw.masks("label/{}.png")
    assert raw.converted() == {"train": 4} and list(raw.recipe["source"]["files"]) == ["a", "b", "label"]


def test_folders_that_show_the_same_scenes_are_no_classes(raw):
    raw.photos("day/{}.png", size=16)
    for n in N:
        Image.fromarray(np.array(raw.pixels(f"day/{n}.png"), "u1") // 3).save(raw.place(f"night/{n}.png"))
    assert raw.converted() == {"train": 4} and raw.label is None


@pytest.mark.parametrize(
    "forms", [("cat/{}.png", "dog/{}.png"), ("cat_{}.png", "dog_{}.png"), ("cat/{}.png", "dog/{}.jpg")]
)
def test_classes_whose_files_are_numbered_alike_are_no_partners(raw, forms):
    raw.photos(*forms)
    assert raw.converted() == {"train": 8} and raw.dataset.classes == ["cat", "dog"]


def test_bands_in_files_of_their_own(raw):
    raw.masks(*(f"s{{0}}/s{{0}}_B{band:02}.tif" for band in range(1, 9)))
    assert raw.converted() == {"train": 4} and len(raw.recipe["source"]["files"]) == 8 and raw.label is None


def test_ground_truth_in_matlab_files(raw):
    raw.photos("image/{}.jpg")
    for n in N:
        scipy.io.savemat(raw.place(f"groundTruth/{n}.mat"), {"seg": np.full((8, 8), n, "u1")})
    assert raw.converted() == {"train": 4}
    assert raw.pairs("image", raw.label) == {raw.bytes(f"image/{n}.jpg"): [[n] * 8] * 8 for n in N}


def test_yolo(raw):
    raw.photos("images/train/{}.jpg", "images/val/{}.jpg")
    for split in ("train", "val"):
        raw.texts(f"labels/{split}/{{}}.txt", "@ 0.5 0.5 0.25 0.25\n0 0.1 0.1 0.1 0.1\n")
    raw.texts("labels/train/{}.txt", "", [3])
    raw.texts("{}", "a\nb\nc\nd\n", ["classes.txt", "data.yaml"])
    assert raw.converted() == {"train": 4, "val": 4}
    assert raw.pairs("image", raw.label) == {raw.bytes(f"images/train/{n}.jpg"): [n, 0] * (n < 3) for n in N}


def test_captions(raw):
    raw.photos("{}.jpg")
    raw.texts("{}.txt", "A photo of number @, from the side.")
    assert raw.converted() == {"train": 4}
    assert raw.pairs("image", "txt")[raw.bytes("2.jpg")] == "A photo of number 2, from the side."


def test_webdataset_shards(raw):
    for shard in range(2):
        raw.photos(f"t-{shard}/s{shard}{{}}.jpg")
        raw.texts(f"t-{shard}/s{shard}{{}}.cls", "@")
        photo = raw.bytes(f"t-{shard}/s{shard}3.jpg")
        shutil.make_archive(raw.path / f"t-{shard}", "tar", raw.path / f"t-{shard}")
        shutil.rmtree(raw.path / f"t-{shard}")
    assert raw.converted() == {"train": 8} and raw.pairs("image", raw.label)[photo] == 3


def test_class_folders_in_a_zip(raw):
    raw.photos("d/train/cat/{}.png", "d/train/dog/{}.png", "d/test/cat/{}.png")
    assert raw.converted(shutil.make_archive(raw.path / "a", "zip", raw.path, "d")) == {"train": 8, "test": 4}
    assert raw.dataset.classes == ["cat", "dog"]


@pytest.mark.parametrize("tables", ["in each split", "with folders", "with names"])
def test_the_table_gives_the_classes_and_the_folders_the_splits(raw, tables):
    raw.photos("train/IMG_{}.jpg", "test/DSC_{}.jpg")
    names = {"train": [f"IMG_{n}.jpg" for n in N], "test": [f"DSC_{n}.jpg" for n in N]}
    if tables == "in each split":
        for split, own in names.items():
            raw.table(f"{split}/metadata.csv", "file_name,label", "{},k{}", own)
    else:
        cells = [f"{split}/" * (tables == "with folders") + name for split in names for name in names[split]]
        raw.table("metadata.csv", "file_name,label", "{},k{}", cells)
    assert raw.converted() == {"train": 4, "test": 4}
    assert raw.pairs("image", raw.label, "test") == {raw.bytes(f"test/DSC_{n}.jpg"): f"k{n % 2}" for n in N}


def test_a_table_of_json_lines(raw):
    raw.photos("train/{}.png")
    raw.table("train/metadata.jsonl", "", '{{"file_name": "{}.png", "label": {}}}')
    assert raw.converted() == {"train": 4}
    assert raw.pairs("image", "label") == {raw.bytes(f"train/{n}.png"): n % 2 for n in N}


@pytest.mark.parametrize("cell", ["{}.jpg", "../images/{}.jpg", "images/{}.jpg", "{}"])
def test_a_table_brings_the_pictures_of_another_folder(raw, cell):
    raw.photos("images/{}.jpg")
    raw.table("meta/data.csv", "file,age,label", cell + ",30,{}")
    assert raw.converted() == {"train": 4}
    assert raw.pairs("image", "label") == {raw.bytes(f"images/{n}.jpg"): n % 2 for n in N}


@pytest.mark.parametrize("form", ["audio/1-{}-A.wav", "audio/fold{0}/{0}-A.wav"])
def test_a_table_brings_its_sounds(raw, form):
    for n in N:
        soundfile.write(raw.place(form.format(n)), np.full(5, n / 8), 8000)
    raw.table("meta/esc.csv", "filename,target", form.rpartition("/")[2].replace("{}", "{0}") + ",{1}")
    assert raw.converted() == {"train": 4}
    found = [(np.ravel(sample["audio"])[0], sample[raw.label]) for sample in raw.dataset.samples("train")]
    assert sorted(found) == [(n / 8, n % 2) for n in N]


def test_a_table_that_names_two_files_in_a_row(raw):
    raw.photos("a/x{}.png", "b/y{0}{0}.png")
    raw.table("pairs.csv", "left,right,label", "a/x{0}.png,b/y{0}{0}.png,{1}")
    assert raw.converted() == {"train": 4}
    assert raw.pairs("left_content", "right_content")[raw.bytes("a/x1.png")] == raw.bytes("b/y11.png")


def test_a_row_for_each_box_is_no_sample(raw):
    raw.photos("images/{}.jpg")
    raw.table("boxes.csv", "filename,xmin,class", "{0}.jpg,{0},k{1}", [0, 0, 1, 2, 2, 2])
    assert raw.converted() == {"train": 4}
    assert raw.pairs("case", "boxes/xmin") == {"0": [0, 0], "1": [1], "2": [2, 2, 2], "3": []}


def test_a_sheet_about_the_cases_joins_their_partners(raw):
    raw.photos("images/case_00{}.png")
    raw.masks("masks/case_00{}.png")
    raw.table("cases.csv", "case_id,age", "case_00{0},4{0}")
    assert raw.converted() == {"train": 4} and raw.label == "mask"
    assert raw.pairs("image", "cases/age") == {raw.bytes(f"images/case_00{n}.png"): 40 + n for n in N}


def test_a_table_with_more_rows_than_were_downloaded(raw):
    raw.photos("images/{}.jpg")
    raw.table("labels.csv", "id,breed", "{},k{}", range(20))
    assert raw.converted() == {"train": 4}
    assert raw.pairs("image", raw.label) == {raw.bytes(f"images/{n}.jpg"): f"k{n % 2}" for n in N}


def test_one_table_of_many_lacks_the_label(raw):
    for n in range(34):
        raw.table(f"valve{n % 2}/{n}.csv", "t,anomaly", f"{n}.{{}},{{}}")
    raw.table("anomaly-free/a.csv", "t", "99.{}")
    assert raw.converted() == {"train": 140} and raw.label == "anomaly"
    assert raw.dataset.class_counts("train") == {0: 68, 1: 68}
    assert "anomaly-free/a.csv lacks anomaly" in raw.text


@pytest.mark.parametrize(
    ("document", "pictures"),
    [
        ("annotations/instances_S2017.json", "S2017"),
        ("S/_annotations.coco.json", "S"),
        ("S.json", "images/S"),
    ],
)
def test_coco(raw, document, pictures):
    for split in ("train", "val"):
        raw.photos(f"{pictures.replace('S', split)}/{{}}.jpg")
        boxes = [
            {
                "id": n,
                "image_id": n // 2,
                "bbox": [n, 0, 2.5, 2],
                "category_id": n % 2,
                "segmentation": [[1.5] * (n + 4)],
            }
            for n in range(5)
        ]
        coco = {
            "info": {"year": 2017},
            "images": [{"id": n, "file_name": f"{3 - n}.jpg", "width": 8} for n in N],
            "annotations": boxes,
            "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "dog"}],
        }
        raw.place(document.replace("S", split)).write_text(json.dumps(coco))
    assert raw.converted() == {"train": 4, "val": 4} and raw.label == "objects/category_id"
    found = raw.pairs("image", "objects/bbox", "val")
    photos = [raw.bytes(f"{pictures.replace('S', 'val')}/{3 - n}.jpg") for n in N]
    assert [[box[0] for box in found[photo]] for photo in photos] == [[0, 1], [2, 3], [4], []]


@pytest.mark.parametrize("line", ["{}", "{}.jpg", "images/{}.jpg"])
def test_lists_give_the_splits(raw, line):
    raw.photos("images/pie/{}.jpg", "images/soup/{}.jpg")
    raw.table("meta/train.txt", "", line, [f"{dish}/{n}" for dish in ("pie", "soup") for n in range(3)])
    raw.table("meta/test.txt", "", line, ["pie/3", "soup/3"])
    raw.table("meta/classes.txt", "", "{}", ["pie", "soup"])
    assert raw.converted() == {"train": 6, "test": 2}
    assert raw.pairs("image", raw.label, "test") == {
        raw.bytes(f"images/{d}/3.jpg"): d for d in ("pie", "soup")
    }


def test_lists_with_classes(raw):
    raw.photos("images/{}.jpg", values=range(6))
    raw.table("train.txt", "", "{}.jpg {}")
    raw.table("val.txt", "", "{}.jpg {}", [4, 5])
    assert raw.converted() == {"train": 4, "val": 2}
    assert raw.pairs("image", raw.label, "val") == {
        raw.bytes("images/4.jpg"): 0,
        raw.bytes("images/5.jpg"): 1,
    }


def test_lists_divide_partners(raw):
    raw.photos("JPEGImages/2007_{}.jpg")
    raw.masks("SegmentationClass/2007_{}.png")
    for name, values in {"train": [0, 1, 2], "val": [3], "trainval": N}.items():
        raw.table(f"ImageSets/Segmentation/{name}.txt", "", "2007_{}", values)
    assert raw.converted() == {"train": 3, "val": 1}
    assert list(raw.pairs("case", raw.label, "val").values()) == [raw.pixels("SegmentationClass/2007_3.png")]


@pytest.mark.parametrize("form", ["{0}/{0}_{1}_5deg.nc", "{0}_{1}.nc", "{0}/{1}.nc", "{1}/{0}.nc"])
def test_a_file_for_each_variable(raw, form):
    for year in (2020, 2021):
        for shift, name in enumerate(["tas", "pr"]):
            values = np.full((3, 2, 2), year + shift / 2)
            data = xarray.Dataset({name: (("time", "lat", "lon"), values)}, {"time": np.arange(3) + year * 3})
            data.to_netcdf(raw.place(form.format(name, year)))
    assert raw.converted() == {"train": 6}
    assert {(s["tas"][0, 0], s["pr"][0, 0]) for s in raw.dataset.samples("train")} == {
        (2020, 2020.5),
        (2021, 2021.5),
    }


def test_plots_and_logs_are_no_partners(raw):
    for n in N:
        save_npz(raw.place(f"run{n}.npz"), x=np.full((3, 2), n), y=[0, 1, 0])
    raw.photos("run{}.png")
    raw.texts("run{}.txt", "Finished run @.")
    assert raw.converted() == {"train": 12}


def test_annotations_that_no_format_reads_are_refused(raw):
    raw.photos("JPEGImages/{}.jpg")
    raw.texts("Annotations/{}.xml", "<annotation/>")
    assert "Annotations/0.xml" in raw.refused()


def test_several_masks_for_each_picture_are_refused(raw):
    raw.photos("c{0}/images/c{0}.png")
    for n in N:
        raw.masks(f"c{n}/masks/m{n}_{{}}.png", values=range(n + 2))
    raw.refused()


def test_labels_that_name_no_file_are_refused(raw):
    raw.photos("jpg/image_{}.jpg")
    scipy.io.savemat(raw.place("imagelabels.mat"), {"labels": [[1, 1, 2, 2]]})
    raw.refused()


def test_lists_of_only_the_held_out_files_are_refused(raw):
    raw.photos("yes/{}.png", "no/{}.png")
    raw.table("validation_list.txt", "", "{}", ["yes/0.png"])
    raw.table("testing_list.txt", "", "{}", ["no/0.png"])
    assert "validation_list.txt" in raw.refused()


def test_each_photo_in_two_formats_is_left_to_the_check_of_convert(raw):
    raw.photos("{}.jpg", "{}.png")
    code, _, error = raw.attempt()
    assert code == 1 and f"# Check: {error.removeprefix('error: ').strip()}" in raw.text


def test_a_refused_recipe_runs_once_the_key_is_deleted(raw):
    raw.photos("left/{}.png", "right/{}.png")
    assert "views of one sample" in raw.refused()
    del raw.recipe["source"]["undecided"]
    (raw.path / "recipe.yaml").write_text(json.dumps(raw.recipe))
    with without_beam():
        succeed("convert", "--recipe", raw.path / "recipe.yaml", "-o", raw.path.parent / "out")


def test_splits_that_are_joined_to_a_word_are_refused(raw):
    raw.photos("trainA/a{}.jpg", "trainB/b{}x.jpg", "testA/c{}.jpg", "testB/d{}x.jpg")
    assert "named like splits" in raw.refused()


def test_masks_of_only_some_classes_are_refused(raw):
    raw.photos("train/good/{}.png", "test/good/{}.png", "test/crack/{}.png", "test/hole/{}.png")
    raw.masks("ground_truth/crack/{}_mask.png", "ground_truth/hole/{}_mask.png")
    assert "named like the targets" in raw.refused()


def test_transcripts_of_several_recordings_in_one_file_are_refused(raw):
    for speaker in (19, 26):
        raw.sounds(f"{speaker}/{speaker}-000{{}}.flac")
        raw.table(f"{speaker}/{speaker}.trans.txt", "", f"{speaker}-000{{}} SOME WORDS")
    assert "19.trans.txt" in raw.refused()


def test_a_first_line_that_may_be_a_header_is_a_question_in_the_recipe(raw):
    raw.table("spectra.csv", "kind,400.5,401.0", "k{1},0.{0},0.2")
    assert "source.csv.header" in raw.refused()


def test_two_levels_of_folders_that_may_be_classes_are_refused(raw):
    raw.photos("jump/v1/{}.jpg", "jump/v2/{}.jpg", "run/v3/{}.jpg", "run/v4/{}.jpg")
    assert "or else the folders jump, run" in raw.refused()


def test_partners_that_do_not_fit_are_a_question_in_the_recipe(raw):
    for name, rows in {"hits": 6, "particles": 2, "truth": 6}.items():
        for n in N:
            raw.table(f"event{n}-{name}.csv", f"{name}_a,{name}_b", f"{{}},{n}", range(rows))
    assert "6 rows" in raw.refused()


def test_clean_is_a_class_unless_it_shows_the_same_scenes(raw):
    raw.photos("clean/{}.png", "dirty/{}.png", size=16)
    assert raw.converted() == {"train": 8} and raw.dataset.classes == ["clean", "dirty"]


def test_speakers_that_a_hash_names_are_no_partners(raw):
    for n, (word, speaker) in enumerate(itertools.product(["no", "up", "yes"], ["0a7c2a8d", "fb09edd3"])):
        soundfile.write(raw.place(f"{word}/{speaker}_0.wav"), np.full(9, n / 8), 8000)
    assert raw.converted() == {"train": 6} and raw.dataset.classes == ["no", "up", "yes"]


def test_speakers_of_the_same_words_are_no_partners(raw):
    raw.sounds("{}_jackson_0.wav", "{}_theo_0.wav")
    assert raw.converted() == {"train": 8}


def test_the_numbered_photos_of_each_person_are_no_partners(raw):
    raw.photos("ann/{}.ppm", "bob/{}.ppm", "cy/{}.ppm")
    assert raw.converted() == {"train": 12} and raw.dataset.classes == ["ann", "bob", "cy"]


@pytest.mark.parametrize(
    "folders", [("batch_1", "batch_2"), ("2021-03-01", "2021-03-02"), ("train/a", "test/b")]
)
def test_batches_days_and_cases_are_no_classes(raw, folders):
    raw.photos(*(f"{folder}/{n}x{{}}.jpg" for n, folder in enumerate(folders)))
    assert sum(raw.converted().values()) == 8 and raw.label is None


def test_captions_in_a_table_are_no_classes(raw):
    raw.photos("{}.png", values=range(8))
    raw.table("metadata.csv", "file_name,text", "{0}.png,A photo of {0}", range(8))
    assert raw.converted() == {"train": 8} and raw.label is None


def test_a_photo_and_its_depths_are_partners(raw):
    raw.photos("rgb/{}.jpg")
    for n in N:
        Image.fromarray(np.arange(n, n + 64, dtype="u2").reshape(8, 8)).save(raw.place(f"depth/{n}.png"))
    assert raw.converted() == {"train": 4}
    assert raw.pairs("rgb", "depth")[raw.bytes("rgb/1.jpg")] == raw.bytes("depth/1.png")


def test_the_labels_of_volumes_are_classes(raw):
    for n in N:
        values = np.random.default_rng(n).integers(900, size=(8, 8, 6), dtype="i2")
        for name, volume in {"imagesTr": values, "labelsTr": values % 3, "imagesTs": -values}.items():
            path = raw.place(f"{name}/c{n + 4 * (name == 'imagesTs')}.nii.gz")
            nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), path)
    assert sum(raw.converted().values()) == 4 and raw.dataset.classes == [0, 1, 2]


def test_a_table_brings_the_pictures_of_an_archive(raw):
    raw.photos("train/a{}.jpg")
    expected = {raw.bytes(f"train/a{n}.jpg"): f"k{n % 2}" for n in N}
    shutil.make_archive(raw.path / "train", "zip", raw.path, "train")
    shutil.rmtree(raw.path / "train")
    raw.table("labels.csv", "id,breed", "a{},k{}")
    assert raw.converted() == {"train": 4} and raw.pairs("image", raw.label) == expected


def test_lists_of_folders_give_the_splits(raw):
    videos = ("bear", "bus", "car")
    raw.photos(*(f"frames/{video}/{{}}.jpg" for video in videos))
    raw.masks(*(f"masks/{video}/{{}}.png" for video in videos))
    raw.table("sets/train.txt", "", "{}", videos[:2])
    raw.table("sets/val.txt", "", "{}", videos[2:])
    assert raw.converted() == {"train": 8, "val": 4} and set(raw.pairs("folder", "case", "val")) == {"car"}


def test_a_form_for_the_answers_is_no_table_of_labels(raw):
    raw.photos("train/cat.{}.jpg", "train/dog.{}.jpg", "test1/{}.jpg")
    raw.table("sampleSubmission.csv", "id,label", "{},0")
    assert raw.converted() == {"train": 8, "test": 4}
