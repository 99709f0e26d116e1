import bz2
import gzip
import lzma

import pytest

from shardwright.errors import SourceError
from tests.transforms.sources.csv.reading import Reader

CLEAN = "id,name,x\n1,Zoé,0.5\n2,Bob,-1.25\n3,Cy,4\n"
TABLE = {"id": [1, 2, 3], "name": ["Zoé", "Bob", "Cy"], "x": [0.5, -1.25, 4.0]}
BODY = CLEAN.partition("\n")[2]

FORMS = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("0.5", '"0,5"').replace("-1.25", '"-1,25"'),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "aligned with spaces": "".join(f"  {line.replace(',', '   ')} \n" for line in CLEAN.split()),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "CR CR LF": CLEAN.replace("\n", "\r\r\n"),
    "no last line end": CLEAN[:-1],
    "Ctrl-Z": CLEAN + "\x1a",
    "BOM": CLEAN.encode("utf-8-sig"),
    "BOM before a quote": CLEAN.replace("id", '"id"').encode("utf-8-sig"),
    **{name: CLEAN.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "gzip": gzip.compress(CLEAN.encode()),
    "gzip of utf-32": gzip.compress(CLEAN.encode("utf-32")),
    "bzip2": bz2.compress(CLEAN.encode("utf-16")),
    "xz": lzma.compress(CLEAN.encode()),
    "a title": "Results, by day\n\n" + CLEAN,
    "a title right above": "Results\n" + CLEAN,
    "a padded title": "Results,,\n,,\n" + CLEAN,
    "a title with a lone quote": '"Raw" results\n' + CLEAN,
    "details": "Exported,2024-01-02\nRows,3\nBy,me\nSite,A\n\n" + CLEAN,
    "padded details": "Rows,3,\nBy,me,\n,,\n" + CLEAN,
    "padded details right above": "By,me,\nRows,3,\n" + CLEAN,
    "many details": "key,value\n" * 3 + "\n" + CLEAN,
    "comments": "# one, two, three\n# four\n" + CLEAN,
    "a header in a comment": "# made by a program\n# " + CLEAN,
    "group names": ",person,\n" + CLEAN,
    "Excel's hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("\n", "\n\n  \n,,\n"),
    "spaces": CLEAN.replace(",", " ,\xa0"),
    "spaces before quotes": CLEAN.replace(",Bob", ', "Bob" '),
    "all quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.split()),
    "a last separator": CLEAN.replace("\n", ",\n"),
    "a last separator in the header": "id,name,x,\n" + BODY,
    "a last separator in the data": "id,name,x\n" + BODY.replace("\n", ",\n"),
    "pandas' index": ",id,name,x\n0,1,Zoé,0.5\n1,2,Bob,-1.25\n2,3,Cy,4\n",
    "pandas' index, saved twice": "Unnamed: 0,id,name,x\n0,1,Zoé,0.5\n1,2,Bob,-1.25\n2,3,Cy,4\n",
    "R's row names": '"id" "name" "x"\n"1" 1 "Zoé" 0.5\n"2" 2 "Bob" -1.25\n"3" 3 "Cy" 4\n',
}


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table_and_so_do_its_guesses(read, form):
    assert read(FORMS[form]) == TABLE
    with read.open(FORMS[form]) as source:
        guesses = {key.removeprefix("source.csv."): value for key, value in source.guesses.items()}
    assert read(FORMS[form], **guesses) == TABLE
    with read.open(FORMS[form], **guesses) as source:
        assert source.guesses == {}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2.5\n3,4.5\n", {"column_1": [1, 3], "column_2": [2.5, 4.5]}),
        ("a.jpg,3\nb.jpg,4\n", {"column_1": ["a.jpg", "b.jpg"], "column_2": [3, 4]}),
        ("a.jpg,\nb.jpg,4\nc.jpg,5\n", None),
        ("a.jpg,cat\nb.jpg,dog\nc.jpg,cat\n", None),
        ("1,5;2,5\n3,5;4,5\n", {"column_1": [1.5, 3.5], "column_2": [2.5, 4.5]}),
        ("1.0e+00 2.0e+00\n3.0e+00 4.0e+00\n", {"column_1": [1.0, 3.0], "column_2": [2.0, 4.0]}),
        ("# a b\n1 2\n3 4\n", {"a": [1, 3], "b": [2, 4]}),
        ("5\n6\n", {"column_1": [5, 6]}),
        ("a.jpg,3\n", {"column_1": ["a.jpg"], "column_2": [3]}),
        ("0,1\n0.5,0.25\n", {"0": [0.5], "1": [0.25]}),
        (",0\n0,7\n1,8\n", {"0": [7, 8]}),
        ("0,1\n1,0\n", None),
        ("1,oops,3\n4,5,6\n", None),
        ("a,400.1,401.3,402.2,403.9,404.5,405.1\nb,3,1,4,1,5,9\n", None),
        ("?,2\n3,4\n", {"column_1": ["?", "3"], "column_2": [2, 4]}),
        ("0,1\ncat,5\n", {"0": ["cat"], "1": [5]}),
        ("Made,2024-01-02\nBy,me\n\nx,y\n1,2\n3,4\n5,6\n", {"x": [1, 3, 5], "y": [2, 4, 6]}),
        ("a,b\n\np,q\nr,s\n", {"a": ["p", "r"], "b": ["q", "s"]}),
        ("1,\n2,\n\n3,4\n5,6\n", {"column_1": [1, 2, 3, 5], "column_2": [None, None, 4, 6]}),
        (
            "a,b,c\np,,\n\nq,r,s\nt,u,v\n",
            {"a": ["p", "q", "t"], "b": [None, "r", "u"], "c": [None, "s", "v"]},
        ),
        ("a,b,\np,q,\n\nr,s,\nt,u,\n", {"a": ["p", "r", "t"], "b": ["q", "s", "u"]}),
        ("a,\np,\n\nr,\nt,\n", {"a": ["p", "r", "t"]}),
        ("land,2019,2020\nPeru,5,6\n", {"land": ["Peru"], "2019": [5], "2020": [6]}),
        ("id,400.5\n1,0.25\n", {"id": [1], "400.5": [0.25]}),
        ("#,x\n1,2\n", {"#": [1], "x": [2]}),
        ("colour,n\n#fff,1\n#000,2\n", {"colour": ["#fff", "#000"], "n": [1, 2]}),
        ("#fff,1\n#000,2\n", {"column_1": ["#fff", "#000"], "column_2": [1, 2]}),
        ("x,x,x.1,\n1,2,3,4\n", {"x": [1], "x.2": [2], "x.1": [3], "column_4": [4]}),
        ("a,,c\nNA,x,NA\n1,y,2\n", {"a": [None, 1], "column_2": ["x", "y"], "c": [None, 2]}),
        ("Title\n\nfile,kind\na,b\n", {"file": ["a"], "kind": ["b"]}),
        ("a,b\n", {"a": [], "b": []}),
        ("price\n1,5\n2,25\n3\n", {"price": [1.5, 2.25, 3.0]}),
        ("tags\na;b\nc;d\ne\n", {"tags": ["a;b", "c;d", "e"]}),
        ("full name\nAnn Lee\nBo Yu\n", {"full name": ["Ann Lee", "Bo Yu"]}),
        ("when\n2024-01-02 10:00\n2024-01-03 11:00\n", {"when": ["2024-01-02 10:00", "2024-01-03 11:00"]}),
        ("tokens\n1 2 3\n4 5 6\n", {"tokens": ["1 2 3", "4 5 6"]}),
        ("id,tags\n1,a;b;c\n2,d;e;f\n", {"id": [1, 2], "tags": ["a;b;c", "d;e;f"]}),
        ("Name;Mass, kg\nA;1,5\n", {"Name": ["A"], "Mass, kg": [1.5]}),
        ('size,n\n5" disk,1\n3",2\n', {"size": ['5" disk', '3"'], "n": [1, 2]}),
        ('t,n\n"say \\"hi\\", \\\\",1\n', {"t": ['say "hi", \\'], "n": [1]}),
        ('t,n\n"C:\\",1\n', {"t": ["C:\\"], "n": [1]}),
        ('t\tn\n"No" he said\t1\n"open\t2\n', {"t": ['"No" he said', '"open'], "n": [1, 2]}),
        ('x\n1\n""\n2\n', {"x": [1, None, 2]}),
    ],
)
def test_headers_and_separators_are_found_or_asked_for(read, text, expected):
    if expected is None:
        with pytest.raises(SourceError, match=r"line 1 could be .* `source\.csv\.header: "):
            read(text)
        rows = text.count("\n")
        assert len(read(text, header=False)["column_1"]) == rows
        assert len(read(text, earlier={"source.csv.header": False})["column_1"]) == rows
    else:
        assert read(text) == expected


@pytest.mark.parametrize(
    ("text", "message", "setting"),
    [
        (CLEAN + "Total,,3.25\n", "line 5 looks like a row of totals", {"skip_footer": 1}),
        (
            CLEAN + "\nSource: us\n\n",
            "line 6: expected 3 cells with ',' between them, found 1",
            {"skip_footer": 1},
        ),
        ("id,name,x\n-,,kg\n" + BODY, "lines 1 and 2 could both be column names", {"skip_after_header": 1}),
        ("key,who,size\n" + CLEAN, "`source.csv.skip_lines: 1`", {"skip_lines": 1}),
    ],
)
def test_a_message_names_the_setting_that_decides(read, text, message, setting):
    with pytest.raises(SourceError, match=message) as caught:
        read(text)
    assert next(iter(setting)) in str(caught.value)
    assert read(text, **setting) == TABLE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        ("\ufeff\n \n", "the file is empty"),
        ("a,b\n1,2,3\n", "line 2: expected 2 cells"),
        ("a,b\n" + "1,2\n" * 6 + "\nc,d,e\n" + "3,4,5\n" * 9, "line 9: expected 2 cells"),
        ("a,b\n1,2,3\n4,5,6\n7,8,9\n", "line 2: expected 2 cells"),
        ("a,b,c\n1,2\n3,4\n5,6\n", "line 2: expected 3 cells"),
        ("a,b,c\np,q\nr,s\nt,u\n", "line 2: expected 3 cells"),
        ("a,b\n1,2\n3,4,5\n6,7,8\n9,1,2\n", "line 3: expected 2 cells"),
        ("text\nhello, you\nbye, now\n", "line 2: expected 1 cell"),
        ("Group,\ntext,label\nhi,cat\n", "lines 1 and 2 could both be column names"),
        ("tags\na;b\nc;d\n", "line 2: expected 1 cell"),
        ('a,b\n"x\ny",1\n\n2\n', "line 5: expected 2 cells"),
        ('a,b\n1,"open\n2,x\n', "line 2: a quote is never closed"),
        ('a,b\n1,"open\n2,"again\n', "line 2: a cell starts with a quote"),
        ("a,b\n1,2\n3,4\na,b\n5,6\n", "line 4: it repeats the header"),
        ("a,b\né,1\n".encode("utf-8-sig") + b"\xe9,2\n", "line 3: the text is not UTF-8"),
        (b"a,b\n\xe9,1\n\x81,2\n", "line 2: the text is not UTF-8"),
        (CLEAN.encode("utf-16")[:-1], "line 4: the text is not utf-16"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "damaged or cut short"),
        ("version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\xd0\xcf\x11\xe0\xa1", "Excel workbook"),
    ],
)
def test_faults_name_their_line(read, text, message):
    with pytest.raises(SourceError, match=message):
        read(text)


def test_names_from_the_recipe(read):
    assert read("1,2\n", columns=["a", "b"]) == read("p,q\n1,2\n", columns=["a", "b"]) == {"a": [1], "b": [2]}
    with pytest.raises(SourceError, match="has 1 names"):
        read("1,2\n", columns=["a"])


def test_what_is_left_out_or_renamed_is_reported(read):
    with read.open(",x,x\n0,1,2\n,,\n1,3,4\n") as source:
        assert source.counters == {"empty rows": 1}
        assert source.fields["column_1"].hidden
        assert "column 3 is 'x.1'" in source.fields["x.1"].warning
