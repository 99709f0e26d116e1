import pytest

from shardwright.errors import SourceError
from tests.transforms.sources.csv.reading import Reader

NUMERIC_HEADERS = [
    "kind,400.5,401.0\na,0.2,0.2\n",
    "kind,400.5,401.0\na,0.1,0.2\n",
    "kind,400.5,401.0\na,390,512\na,420,17\nb,1,900\nb,5,6\n",
    "kind,4000,3998,3996\na,0.1,0.3,0.2\nb,0.4,0.1,0.2\n",
    "kind,1/22/20,1/23/20\nPeru,0,1\nChad,2,2\n",
    "kind,400.5\na.spc,0.1\nb.spc,0.3\n",
]
TEXT_SAMPLES = [
    "a.jpg,bird\nb.jpg,cat\nc.jpg,cat\nd.jpg,cat\n",
    "img_01,bird\nimg_02,cat\n",
    "https://a.org/1,bird\nhttps://b.org/x,cat\n",
    "0a1b2c3d4e5f60718293,bird\nffeeddccbbaa00112233,cat\n",
    "it was the best film of the year,good\nI would not watch it again,bad\n",
]
LIBSVM = "1 1:0.7 2:1\n-1 3:0.5\n"


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)


@pytest.mark.parametrize("text", NUMERIC_HEADERS + TEXT_SAMPLES)
def test_a_doubtful_first_row_is_asked_about_and_a_wanted_name_settles_it(read, text):
    with pytest.raises(SourceError, match="line 1 could be the column names or the first sample"):
        read(text)
    name, rows = ("kind", text.count("\n") - 1) if text in NUMERIC_HEADERS else ("column_2", text.count("\n"))
    assert len(read(text, wanted=(name,))[name]) == rows


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("file,kind\na.jpg,cat\nb.jpg,cat\n", "file"),
        ("col1,col2\nval1,val2\nval3,val4\n", "col1"),
        ("file.name,kind\na.jpg,cat\n", "file.name"),
        ("Drug,Gene\naspirin,PTGS\nimatinib,ABL\nwarfarin,VKOR\n", "Drug"),
        ("premise,claim\nA man sits,He is there\nA dog runs,It moves\nNo one,Some do\n", "premise"),
        ("a.jpg,3,4\nb.jpg,5,6\n", "column_1"),
        ("5.1,3.5,1.4,setosa\n4.9,3.0,1.4,setosa\n7.0,3.2,4.7,other\n", "column_1"),
        ("2024-01-02,1\n2024-01-03,2\n", "column_1"),
    ],
)
def test_ordinary_first_rows_are_not_asked_about(read, text, first):
    assert next(iter(read(text))) == first


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (LIBSVM, "libsvm"),
        ("1 1:0.7 2:1", "libsvm"),
        ("# made by a program\n1,2 qid:3 1:1e-3 # first\n0\n", "libsvm"),
        (("1 " + " ".join(f"{n}:0.5" for n in range(5000)) + "\n") * 2, "libsvm"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 1 0.5\n", "Matrix Market"),
        ("% flowers\n@RELATION iris\n@ATTRIBUTE a REAL\n@DATA\n1\n", "ARFF"),
        ('{"a": 1}\n{"a": 2}\n', "JSON Lines"),
    ],
    ids=lambda value: value[:20],
)
def test_other_text_formats_are_refused_by_name(read, text, name):
    fix = "suffix .jsonl" if "JSON" in name else "source.loader"
    with pytest.raises(SourceError, match=f"in the {name}.*{fix}"):
        read(text)


def test_what_only_resembles_libsvm_is_read(read):
    assert read("1 10:30\n2 11:45\n")["column_2"] == ["10:30", "11:45"]
    assert read(LIBSVM, separator=",", header=False) == {"column_1": LIBSVM.splitlines()}
