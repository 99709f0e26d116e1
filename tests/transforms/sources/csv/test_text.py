import pytest

from shardwright.errors import SourceError
from tests.transforms.sources.csv.reading import Reader

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("word", ["€41", "12°C", "xÄÖÜäöü", "café"])
def test_unicode_needs_no_setting(read, word, encoding):
    data = f"n,a\n1,b\n2,{word}".encode(encoding)
    assert read(data) == {"n": [1, 2], "a": ["b", word]}
    with read.open(data) as source:
        assert source.guesses["source.csv.encoding"] == encoding.removesuffix("-sig")


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("name", ["x", "город", "一月"])
def test_tiny_tables_in_any_script(read, name, encoding):
    data = (name + "\n1" * 3).encode(encoding)
    try:
        assert read(data) == {name: [1] * 3}
    except SourceError as error:
        assert name != "x" and encoding.endswith(("-le", "-be")) and "source.csv.encoding" in str(error)
    assert read(data, encoding=encoding) == {name: [1] * 3}


@pytest.mark.parametrize("encoding", ["cp1252", "cp1251", "gb18030"])
def test_utf8_among_files_of_another_encoding_is_not_garbled(read, encoding):
    word = "Владивосток"
    assert read(f"a,n\n{word},1\n", encoding=encoding)["a"] == [word]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_mark_overrules_the_recipe(read, encoding):
    assert read("a,n\né,1\n".encode(encoding), encoding="cp1251") == {"a": ["é"], "n": [1]}


def test_the_only_accent_is_the_last_byte_of_a_long_file(read):
    with pytest.raises(SourceError, match=r"line 2502: the text is not UTF-8: '2,caf\\xe9'"):
        read(b"n,a\n" + (b"1," + b"b" * 1000 + b"\n") * 2500 + b"2,caf\xe9")


@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("Москва", "cp1251"),
        ("東京", "shift_jis"),
        ("北京", "gb18030"),
        ("Białystok", "cp1250"),
        ("Zoé", "mac_roman"),
        ("Zoé", "cp1252"),
    ],
)
def test_other_encodings_stop_until_they_are_named(read, word, encoding):
    for text, expected in ((f"a,n\n{word},1\n", {"a": [word], "n": [1]}), (f"{word}\n1\n", {word: [1]})):
        with pytest.raises(SourceError, match=r"line \d: .*--csv-encoding.*source.csv.encoding"):
            read(text.encode(encoding))
        assert read(text.encode(encoding), encoding=encoding) == expected


@pytest.mark.parametrize("rows", [0, 3000])
@pytest.mark.parametrize("stray_first", [True, False])
def test_utf8_with_a_stray_byte_is_an_error_with_its_line(read, rows, stray_first):
    sound, filler, stray = "1,Zoé\n2,Ísak\n".encode(), (b"3," + b"b" * 1000 + b"\n") * rows, b"4,x\xe9y\n"
    data = b"n,a\n" + (stray + filler + sound if stray_first else sound + filler + stray)
    with pytest.raises(SourceError, match=f"line {2 if stray_first else rows + 4}: the text is not UTF-8"):
        read(data)


def test_cp1252_that_is_padded_with_zeros(read):
    assert read("n,a\n1,café\0\0\0\0\n2,b\0\0\0\0\0\0\0\n".encode("cp1252"), encoding="cp1252")["a"] == [
        "café",
        "b",
    ]


def test_a_mark_holds_for_damaged_text(read):
    with pytest.raises(SourceError, match="line 3: the text is not utf-16"):
        read("n,a\n1,b\n2,\ud800x\n".encode("utf-16", "surrogatepass"))
