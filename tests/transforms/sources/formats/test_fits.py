import numpy as np
import pytest
from astropy.io import fits

from shardwright.errors import ShardwrightError, SourceError
from tests.helpers import values
from tests.transforms.sources.formats.writers import cut, read, save_fits_image, save_fits_table

pytestmark = pytest.mark.filterwarnings("ignore::astropy.utils.exceptions.AstropyUserWarning")
X = np.arange(12).reshape(3, 4)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.fits"


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "u4", "u8", "f4", "f8"])
@pytest.mark.parametrize("name", ["a.fits", "a.fits.gz"])
def test_an_image_keeps_its_dtype(tmp_path, dtype, name):
    image = (X - 5).astype(dtype)
    fields, found = read(save_fits_image(tmp_path / name, image))
    assert (fields["data"].dtype, found["data"]) == (image.dtype.name, image.tolist())


@pytest.mark.parametrize("dtype", ["i2", "i4"])
@pytest.mark.parametrize("keywords", [{"BSCALE": 0.1, "BZERO": 7.3}, {"BLANK": 3}, {"BSCALE": 3, "BLANK": 3}])
@pytest.mark.parametrize("kind", [fits.ImageHDU, fits.CompImageHDU])
def test_scaled_pixels_are_astropys(path, dtype, keywords, kind):
    hdu = kind(X.astype(dtype))
    hdu.header.update(keywords)
    fits.HDUList([fits.PrimaryHDU(), hdu]).writeto(path)
    (fields, found), expected = read(path), fits.getdata(path)
    assert fields["data"].dtype == expected.dtype.name
    np.testing.assert_array_equal(found["data"], expected)
    assert read(path, decode=False)[1]["data"] == X.tolist()


def test_every_kind_of_column(path):
    columns = [
        fits.Column("flux", "I", unit="Jy", array=[2, -1]),
        fits.Column("count", "J", null=-99, array=[4, -99]),
        fits.Column("id", "K", bzero=2**63, array=np.array([2**64 - 1, 0], "u8")),
        fits.Column("name", "5A", array=["ab", ""]),
        fits.Column("good", "L", array=[True, False]),
        fits.Column("bits", "9X", array=np.eye(2, 9, 7, bool)),
        fits.Column("grid", "6E", dim="(3,2)", array=X.reshape(2, 2, 3)),
        fits.Column("hits", "PJ()", array=[[1, 2, 3], []]),
    ]
    fits.BinTableHDU.from_columns(columns).writeto(path)
    for key, value in {"TSCAL1": 0.5, "TZERO1": 10, "TNULL1": -1}.items():
        fits.setval(path, key, value=value, ext=1)
    fields, found = read(path)
    np.testing.assert_array_equal(found.pop("flux"), [11, np.nan])
    assert found == {
        c.name: [np.asarray(cell).tolist() for cell in fits.getdata(path)[c.name]] for c in columns[1:]
    }
    assert (fields["flux"].meaning.units, fields["count"].meaning.missing.values) == ("Jy", (-99,))


def test_a_null_of_an_ascii_table_is_no_zero(path):
    fits.TableHDU.from_columns([fits.Column("n", "I4", null="-99", array=[5, -99])]).writeto(path)
    assert read(path)[1] == {"n": [5, None]}


@pytest.mark.parametrize("damaged", [b"Vega", b"\0\0\0\x0b"])
def test_a_bad_checksum_stops_the_run(path, run, damaged):
    fits.PrimaryHDU(X.astype("i4"), fits.Header({"OBJECT": "Vega"})).writeto(path, checksum=True)
    assert values(run(path), "data") == [X.tolist()]
    path.write_bytes(path.read_bytes().replace(damaged, b"Lyra"))
    with pytest.raises(ShardwrightError, match="checksum"):
        run(path)


def test_several_hdus_stop_with_lines_that_work(path, run):
    primary = fits.PrimaryHDU(header=fits.Header({"EXPTIME": 1.5}))
    fits.HDUList([primary, fits.ImageHDU(X, name="SCI"), fits.ImageHDU(X + 1)]).writeto(path)
    with pytest.raises(ShardwrightError, match=r"{hdu: SCI}.*{hdu: 2}"):
        run(path)
    assert values(run(path, source={"hdu": 2}), "data") == [(X + 1).tolist()]
    dataset = run(path, source={"hdu": "SCI"}, features={"data": {}, "seconds": {"from": "@EXPTIME"}})
    assert (values(dataset, "data"), values(dataset, "seconds")) == ([X.tolist()], [1.5])


@pytest.mark.parametrize("size", [2885, 4000, 5760, 5790])
def test_a_cut_in_the_last_header_or_row_is_refused(path, size):
    with pytest.raises(SourceError, match="not a sound FITS"):
        read(cut(save_fits_table(path, x=np.arange(4.0)), size))


def test_the_placement_is_that_of_the_wcs(path):
    from astropy.wcs import WCS

    keywords = {
        "CRVAL1": 5,
        "CRVAL2": -3,
        "CRPIX1": 2,
        "CRPIX2": 7,
        "CDELT1": 0.5,
        "CDELT2": 2,
        "PC1_2": 0.25,
    }
    affine = read(save_fits_image(path, X, **keywords))[0]["data"].meaning.placement.affine
    expected = WCS(fits.getheader(path)).array_index_to_world_values(2, 3)
    assert (np.array(affine) @ [2, 3, 1])[:2] == pytest.approx(np.array(expected))


def test_a_keyword_may_be_whole_in_one_file_only(tmp_path, run):
    for name, seconds in {"a": 30, "b": 30.5}.items():
        save_fits_image(tmp_path / f"{name}.fits", X, EXPTIME=seconds)
    assert values(run(tmp_path / "*.fits", features={"t": {"from": "@EXPTIME"}}), "t") == [30, 30.5]
