"""Files as people save them read like clean ones, or are refused with the cause."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import gpbeh as gb

NAN = np.nan
VALUES = [[0.5, 10.0], [1.25, -2.5], [2.0, 0.001]]
CLEAN = "t,pump,level\n0,0.5,10\n1,1.25,-2.5\n2,2,1e-3\n"
BODY = CLEAN.partition("\n")[2]
DATED = "t,pump,level\n2024-01-13 10:00,0.5,10\n2024-01-13 10:01,1.25,-2.5\n2024-01-13 10:02,2,1e-3\n"
NOTED = "t,pump,level,note\n0,0.5,10,{}\n1,1.25,-2.5,{}\n2,2,1e-3,\n"


@pytest.fixture
def read(tmp_path):
    def write_and_read(content, **options):
        path = tmp_path / "log.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return gb.read(path, **options)

    return write_and_read


@pytest.mark.parametrize(
    ("row", "outcome"),
    [
        ("7,0.1,-2e-3", [0.1, -0.002]),
        ("7,,n/a", [NAN, NAN]),
        ("7, 0.1 ,NaN", [0.1, NAN]),
        ('7,"0.1",−2', [0.1, -2.0]),
        ("# paused\n7,1,2", [1.0, 2.0]),
        ("#7,1,2", "line 30002 looks like a sample"),
        ("", np.empty((0, 2))),
        (",,", [NAN, NAN]),
        ("7,1", "line 30002 has 2 cell"),
        ("7,1,inf", "line 30002.*infinite"),
        ("7,1_0,2", "line 30002.*not a number"),
    ],
)
def test_a_long_file_follows_the_same_rules(read, row, outcome):
    values = np.random.default_rng(0).standard_normal((30_000, 2))
    body = "".join(f"7,{u!r},{y!r}\n" for u, y in values.tolist())
    content = f"batch,pump,level\n{body}{row}\n{body}"
    if isinstance(outcome, str):
        with pytest.raises(ValueError, match=outcome):
            read(content, u="pump", y="level")
        return
    assert_array_equal(
        read(content, u="level", y="pump").signals[:, ::-1], np.vstack([values, outcome, values])
    )
    with pytest.raises(ValueError, match="is a summary"):
        read(content + "Total,1,2\n", u="pump", y="level")


FORMS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 't,pump,level\n0,"0,5",10\n1,"1,25","-2,5"\n2,2,"0,001"\n',
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", "   ").replace("\n", " \n  "),
    "spaces and decimal commas": CLEAN.replace(",", " ").replace(".", ","),
    "comma and space": CLEAN.replace(",", ", "),
    "comma and tab": CLEAN.replace(",", ",\t"),
    "quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"') + '"',
    "title": "Tank test 3, second try\n\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "export details": "Model,DS1054\nRate,1000\nChannel,pump\nPoints,3\n\n" + CLEAN,
    "padded details": "Tank,,\nRate,1000,\n,,\n" + DATED,
    "comments": "# pump, level, 2 runs\n% gain 3\n" + CLEAN.replace("\n1,", "\n# refilled\n1,"),
    "header in a comment": "# " + CLEAN,
    "units": "t,pump,level\ns,V,m³/h\n" + BODY,
    "units in brackets": "t,pump,level\n[s],1,(furlongs)\n" + BODY,
    "dashes for units": "t,pump,level\n-,-,-\n" + BODY,
    "group names": ",inputs,outputs\n" + CLEAN,
    "blank lines": CLEAN.replace("\n", "\n\n  \n"),
    "empty rows at the end": CLEAN + ",,\n,,\n",
    "an empty row between times": CLEAN.replace("\n1,", "\n,,\n1,"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": "t,pump,level\n" + BODY.replace("\n", ",\n"),
    "one trailing separator": CLEAN.replace("-2.5", "-2.5,"),
    "unnamed index": CLEAN[1:],
    "dates": DATED,
    "notes": NOTED.format('"a, b; 3\nc ""d"""', '5" pipe'),
    "typographic minus": CLEAN.replace("-2", "−2"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("u", "y"), [("pump", "level"), (1, "2")])
def test_saved_forms_read_like_the_clean_file(read, form, u, y):
    data = read(FORMS[form], u=u, y=y, dt=0.5)
    assert_array_equal(data.signals, VALUES)
    assert (data.u_names, data.y_names, data.dt) == (("pump",), ("level",), 0.5)


@pytest.mark.parametrize("above", ["", "Tank\n", "# some tank data\n"])
@pytest.mark.parametrize("separator", [",", " ", "\t  "])
def test_headerless_files_get_default_names(read, above, separator):
    data = read(above + BODY.replace(",", separator), u=[1], y=[2])
    assert_array_equal(data.signals, VALUES)
    assert data.names == ("u1", "y1")


@pytest.mark.parametrize(
    ("text", "options", "names", "values"),
    [
        ("a, B \n1,2\n", {"y": ["b", "A"]}, ("b", "A"), [[2, 1]]),
        ("a,A\n1,2\n", {"u": "A", "y": []}, ("A",), [[2]]),
        ("de\u0301bit,b\n1,2\n", {"y": "débit"}, ("débit",), [[1]]),
        ("a,a\n1,2\n", {"u": 0, "y": 1}, ("u1", "y1"), [[1, 2]]),
        ("x-axis,2,1\nsecond,Volt,Volt\n0,5,6\n1,7,8\n", {"y": "1"}, ("1",), [[6], [8]]),
        (",0,1\n0,5,6\n1,7,8\n", {"y": 1}, ("0",), [[5], [7]]),
        (",0\n0,1.5\n1,2.5\n", {"y": 1}, ("0",), [[1.5], [2.5]]),
        ("# a b\n1 2\n3 4\n", {"y": "b"}, ("b",), [[2], [4]]),
        ("Tank level\n1,5\n2,25\n", {"y": "tank level"}, ("tank level",), [[1.5], [2.25]]),
        ('a\n1\n""\n3\n\n', {"y": 0}, ("a",), [[1], [NAN], [3]]),
        ("1,5\n2,25\n", {"y": [0, 1]}, ("y1", "y2"), [[1, 5], [2, 25]]),
        ("1,5\n2,25\n", {"y": 0, "decimal": ","}, ("y1",), [[1.5], [2.25]]),
        ("nan nan\n1 2\n", {"y": 1}, ("y1",), [[NAN], [2]]),
        (",\n1.5,2\n", {"y": 1}, ("y1",), [[NAN], [2]]),
        ("a,b\n,\n1,2\n,\n3,4\n", {"y": "b"}, ("b",), [[NAN], [2], [NAN], [4]]),
        ("a;b\n0,5;1,234\n", {"y": "b"}, ("b",), [[1.234]]),
        ("a;b\n1;1,234\n", {"y": "b", "decimal": "."}, ("b",), [[1234]]),
        ("a;b\n1;1.234,5\n2;1 000\n", {"y": "b", "decimal": ","}, ("b",), [[1234.5], [1000]]),
        ("a:b\n1:2\n", {"y": "b", "separator": ":"}, ("b",), [[2]]),
        ("a,é\n1,2\n".encode("utf-16"), {"y": "é", "encoding": "utf-16"}, ("é",), [[2]]),
    ],
)
def test_names_and_values(read, text, options, names, values):
    data = read(text, **options)
    assert data.names == names
    assert_array_equal(data.signals, values)


@pytest.mark.parametrize("word", ["", " ", "NaN", "NA", "n/a", "#N/A", "null", "None", "-", "?"])
def test_missing_values_are_gaps(read, word):
    data = read(f"a,b\n{word},{word}\n1,{word}\n{word},2\n", u="a", y="b")
    assert_array_equal(data.signals, [[NAN, NAN], [1, NAN], [NAN, 2]])


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}])
def test_floats_come_back_exactly(read, options):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 2)) * 10.0 ** rng.integers(-300, 300, size=(2000, 2))
    values[rng.random(values.shape) < 0.1] = NAN
    text = pd.DataFrame(values, columns=["a", "b"]).to_csv(**options)
    assert_array_equal(read(text, u="a", y="b").signals, values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" \n", "empty"),
        ("t,pump,level\n", "no rows of numbers"),
        (b"PK\3\4\0\0", "binary"),
        (CLEAN.encode("utf-16-le"), "encoding="),
        (("°C\n" + CLEAN).encode("cp1252"), "encoding="),
        (BODY, "no header; choose by position, from 0 to 2"),
        (CLEAN.replace("level", "flow"), "no column 'level'; the columns are 0: 't', 1: 'pump', 2: 'flow'"),
        (CLEAN.replace("t,", "pump,"), r"positions \[0, 1\]"),
        (CLEAN.replace("1.25,", ""), "line 3 has 2 cell"),
        (CLEAN.replace("1.25", "1,25"), "line 3 has 4 cell"),
        (CLEAN.replace("\n", ",\n").replace("1.25,", ""), "line 3 has 3 cell"),
        (NOTED.format("", "").replace("1.25", "1,25"), "line 3 has 5 cell"),
        ("pump,level\n" + BODY, "line 2 has 3 cell"),
        (CLEAN + "3,4,5\n" * 1000 + "4,5\n", "line 1005 has 2 cell"),
        (CLEAN.replace("0.5", "high"), "line 2, column 'pump': 'high' is not a number"),
        ("pump,level\nERR,ERR\n1,2\n", "line 2, column 'pump': 'ERR'"),
        (CLEAN.replace("1.25", "1_25"), "'1_25' is not a number"),
        (CLEAN.replace("1.25", "-inf"), "line 3, column 'pump': '-inf' is infinite"),
        ("pump,level\n1,2\n#DIV/0!,3\n", "line 3, column 'pump': '#DIV/0!'"),
        (CLEAN + CLEAN, "line 5, column 'pump': 'pump'"),
        ("pump;level\n1;1,234\n", "line 2, column 'level'.*'1,234'.*decimal="),
        ("pump;level\n0,5;1.234\n", "line 2, column 'level'.*'1.234'.*decimal="),
        ("pump;level\n1;1,5\n2;2.5\n", "line 3, column 'level'.*one decimal mark"),
        (CLEAN.replace("\n1,", "\n#1,"), "line 3 .* shift time"),
        (DATED + "Total,3.75,7.501\n", "line 5 is a summary"),
        (NOTED.format('"', '"'), "line 2 runs on"),
        (NOTED.format('"open', ""), "line 2 runs on"),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_damaged_files_are_refused_with_the_cause(read, text, message):
    with pytest.raises(ValueError, match=rf"log\.csv: .*{message}"):
        read(text, u="pump", y="level")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (CLEAN, {}, "give u, y or both"),
        (CLEAN, {"y": 3}, "no column 3"),
        (CLEAN, {"y": -1}, "position in y"),
        (CLEAN, {"u": 1, "y": "pump"}, "chosen twice"),
        (CLEAN, {"y": 1, "decimal": ";"}, "decimal must"),
        (CLEAN, {"y": 1, "separator": "::"}, "separator must"),
        (CLEAN, {"y": 1, "encoding": "klingon"}, "unknown text encoding"),
        ("1,5\n2,25\n", {"y": 0}, "two cells or one number"),
        ("a\n1\n\n3\n", {"y": 0}, "line 3 is empty"),
        ("a,b\n1,5,2,5\n", {"y": 1}, "line 2 has 4 cell"),
        ("ERR,0.5\n1,2\n3,4\n", {"y": [0, 1]}, "line 1 may be a header or a sample"),
        ("0,1\n0.5,2.5\n", {"y": 1}, "line 1 may be a header or a sample"),
        ("a,b\nERR,ERR\n1,2\n", {"y": 1}, "line 2, column 'b': 'ERR'"),
    ],
)
def test_bad_or_ambiguous_requests_are_refused(read, text, options, message):
    with pytest.raises(ValueError, match=message):
        read(text, **options)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv: cannot be read"):
        gb.read(tmp_path / "absent.csv", y=0)


def test_the_reader_does_not_import_torch():
    code = "import sys, gpbeh; gpbeh.read; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
