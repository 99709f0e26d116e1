import nibabel
import numpy as np
import pydicom
import pytest

from beam_jobs.cli.main import main
from shardwright.errors import ShardwrightError, SourceError
from tests.helpers import values
from tests.transforms.sources.formats.writers import cut, read, save_series, save_slice
from tests.without_beam import without_beam

VOLUME = np.arange(24, dtype="uint16").reshape(4, 2, 3)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "series"


def test_a_series_is_one_volume_with_each_slices_own_slope(folder, run):
    save_series(folder, VOLUME, RescaleSlope=[1, 2, 0.1, 4], RescaleIntercept=-1024)
    report = pydicom.dcmread(folder / "IM99")
    del report.PixelData, report.Rows
    report.SOPClassUID = report.file_meta.MediaStorageSOPClassUID = pydicom.uid.BasicTextSRStorage
    report.save_as(folder / "SR01")
    expected = VOLUME * np.array([1, 2, 0.1, 4])[:, None, None] - 1024
    assert values(run(folder), "image") == [expected.tolist()]
    assert values(run(folder, source={"decode": False}), "image") == [VOLUME.tolist()]


def test_slices_ascend_along_their_normal(folder):
    for number, pixels in enumerate(VOLUME):  # The normal is -x.
        tags = {"ImagePositionPatient": [number, 0, 0], "ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}
        save_slice(folder / f"{number}.dcm", pixels, **tags)
    assert read(folder)[1]["image"] == VOLUME[::-1].tolist()


@pytest.mark.parametrize(("heights", "cause"), [([0, 2, 6, 8], "4 mm apart"), ([0, 2, 2, 4], "one place")])
def test_uneven_gaps_stop_with_a_line_that_works(folder, run, heights, cause):
    save_series(folder, VOLUME, heights, InstanceNumber=[1, 2, 3, 4])
    with pytest.raises(ShardwrightError, match=f"{cause}.*{{from: image/uneven}}"):
        run(folder)
    assert values(run(folder, features={"image": {"from": "image/uneven"}}), "image") == [VOLUME.tolist()]


def test_two_series_stop_with_a_path_that_works(folder, run):
    save_series(folder, VOLUME, SeriesInstanceUID=["1.1", "1.1", "1.2", "1.2"])
    with pytest.raises(ShardwrightError, match=r"two series.*/{name}"):
        run(folder)
    assert sorted(values(run(f"{folder}/{{name}}", source={"format": "dicom"}), "image")) == VOLUME.tolist()


def test_every_cut_of_the_last_slice_is_refused(folder):
    path = save_series(folder, VOLUME) / "IM96"
    for size in range(path.stat().st_size - 1, -1, -7):
        with pytest.raises(SourceError, match="IM96: "):
            read(cut(path, size).parent)


def test_monochrome1_is_inverted(tmp_path):
    tags = {"PhotometricInterpretation": "MONOCHROME1", "BitsStored": 12, "HighBit": 11}
    path = save_slice(tmp_path / "a.dcm", VOLUME[0], **tags)
    assert read(path)[1]["image"] == (4095 - VOLUME[0]).tolist()
    assert read(path, decode=False)[1]["image"] == VOLUME[0].tolist()


def test_ct_has_units_and_padding(folder):
    tags = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}
    path = save_slice(folder / "a.dcm", VOLUME[0], 0, **tags)
    dataset = pydicom.dcmread(path)
    dataset.add_new("PixelPaddingValue", "US", 0)
    dataset.save_as(path)
    field = read(folder)[0]["image"]
    assert (field.dtype, field.meaning.units, field.meaning.missing.values) == ("float32", "HU", (-1024,))


def test_frames_take_their_place_and_slope_from_functional_groups(tmp_path):
    def item(**tags):
        dataset = pydicom.Dataset()
        dataset.update(tags)
        return [dataset]

    frames = [
        item(
            PlanePositionSequence=item(ImagePositionPatient=[0, 0, -number]),
            PixelValueTransformationSequence=item(RescaleSlope=number + 1, RescaleIntercept=0),
        )[0]
        for number in range(4)
    ]
    shared = item(PlaneOrientationSequence=item(ImageOrientationPatient=[1, 0, 0, 0, 1, 0]))
    tags = {"PerFrameFunctionalGroupsSequence": frames, "SharedFunctionalGroupsSequence": shared}
    found = read(save_slice(tmp_path / "a.dcm", VOLUME, **tags))[1]
    assert found["image"] == (VOLUME * np.arange(1, 5)[:, None, None])[::-1].tolist()


def test_jpeg_ls_is_decoded():
    def sample(name):
        return pydicom.data.get_testdata_file(name, download=False)

    expected = pydicom.dcmread(sample("MR_small.dcm")).pixel_array
    assert read(sample("MR_small_jpeg_ls_lossless.dcm"))[1]["image"] == expected.tolist()


def test_a_mask_must_lie_where_the_series_does(tmp_path, run):
    save_series(tmp_path / "scans/a", VOLUME)
    source = {"files": {"image": f"{tmp_path}/scans/{{case}}", "mask": f"{tmp_path}/{{case}}.nii"}}
    affine = np.array([[0, 0, -0.25, 0], [0, -0.5, 0, 0], [2, 0, 0, 0], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(VOLUME, affine), tmp_path / "a.nii")
    assert values(run(None, source=source), "image") == [VOLUME.tolist()]
    nibabel.save(nibabel.Nifti1Image(VOLUME, affine * [-1, 1, 1, 1]), tmp_path / "a.nii")
    with pytest.raises(ShardwrightError, match="lies in space"):
        run(None, source=source)


def test_a_patients_name_is_nowhere_unless_the_recipe_names_it(folder, tmp_path, run, capsys):
    save_series(folder, VOLUME, InstanceNumber=[1, 2, 3, 4])
    (out := tmp_path / "made").mkdir()
    with without_beam():
        assert not main(["init", str(folder)])
        assert not main(["convert", str(folder), "-o", str(out / "dataset")])
        assert not main(["report", str(out / "dataset"), "-o", str(out / "report.html")])
    assert not any(b"Secret" in path.read_bytes() for path in out.rglob("*") if path.is_file())
    assert "Secret" not in "".join(capsys.readouterr())
    dataset = run(folder, features={"name": {"from": "@PatientName"}, "numbers": {"from": "@InstanceNumber"}})
    assert (values(dataset, "name"), values(dataset, "numbers")) == (["Secret^Name"], [[1, 2, 3, 4]])


def test_pixels_without_a_decoder_name_one(caplog):
    with pytest.raises(SourceError, match=r"JPEG Extended.*pylibjpeg"):
        read(pydicom.data.get_testdata_file("JPGExtended.dcm", download=False))
    assert "Traceback" not in caplog.text
