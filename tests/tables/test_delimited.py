"""Text files as people save them give the clean file's numbers, or an error that names the cause."""

import re

import numpy as np
import pytest

from jaxopt_hw.tables.training import Specification, prepare

CLEAN = "y,dose,city,cost\n0,1.5,Köln,1200\n1,-2.25,Bonn,30\n1,0.5,Köln,45000\n0,4,Bonn,7\n"
X = [[1.5, 1, 1200], [-2.25, 0, 30], [0.5, 1, 45000], [4, 0, 7]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")
HEADER, BODY = CLEAN.split("\n", 1)

SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned with spaces": " " + CLEAN.replace(",", "   "),
    "space after separator": CLEAN.replace(",", ", "),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 1).replace("30\n", "30\r").rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "decomposed accent": CLEAN.replace("ö", "o\u0308", 1),
    "decimal comma": GERMAN,
    "thousands points": GERMAN.replace("1200", "1.200").replace("45000", "45.000"),
    "thousands spaces": GERMAN.replace("45000", "45\u00a0000"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "typographic digits": CLEAN.replace("-", "\u2212").replace("30", "３０"),
    "blank rows": CLEAN.replace("30\n", '30\n\n  \n,,,\n"","","",""\n') + ",,\n\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator below the header": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "title": "Doses, costs, and cities, by week, 2024\n\n" + GERMAN,
    "padded title": "Trial,,,\nRows,4,,\n,,,\n" + CLEAN,
    "sep line": "sep=;\n" + GERMAN,
    "group names": "outcome,input,input,input\n" + CLEAN,
    "header as a comment": "# " + CLEAN,
    "row numbers": "".join(f"{i or ''},{line}\n" for i, line in enumerate(CLEAN.splitlines())),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_the_same_table(read, content):
    data = prepare(read(content), Specification(target="Y"))
    assert data.feature_names == ["dose", "city[T.Köln]", "cost"]
    assert data.X.tolist() == X
    assert data.y.tolist() == [0, 1, 1, 0]
    assert data.dropped == 0


REFUSED = {
    "stray word": (CLEAN.replace("0.5", "about 0.5"), "'dose' has 'about 0.5' at line 4"),
    "after blank lines": (CLEAN.replace("1,0.5", "\n,,,\n1,#DIV/0!"), "'dose' has '#DIV/0!' at line 6"),
    "stray label": (CLEAN.replace("\n1,0.5", "\nl,0.5"), "'y' has 'l' at line 4"),
    "one decimal comma": (CLEAN.replace("0.5", '"0,5"'), "'dose' has '0,5' at line 4"),
    "one comma before three digits": (CLEAN.replace("0.5", '"3,610"'), "'dose' has '3,610' at line 4"),
    "units row": (f"{HEADER}\n,mg,,EUR\n{BODY}", "'dose' has 'mg' at line 2"),
    "full units row": (f"{HEADER}\n-,mg,-,EUR\n{BODY}", "'y' has '-' at line 2"),
    "units in cells": (re.sub(r"(\d)\n", r"\1 EUR\n", CLEAN), "'cost' has '1200 EUR' at line 2"),
    "currency": (re.sub(r"(\d+)\n", r"$\1\n", CLEAN), r"'cost' has '\$1200' at line 2"),
    "brackets": (CLEAN.replace("-2.25", "(2.25)"), r"'dose' has '\(2.25\)' at line 3"),
    "underscore": (CLEAN.replace("30", "3_0"), "'cost' has '3_0' at line 3"),
    "superscript": (CLEAN.replace("30", "10²"), "'cost' has '10²' at line 3"),
    "infinity": (CLEAN.replace("30", "inf"), "'cost' has 'inf' at line 3"),
    "dates": (CLEAN.replace("Köln", "31/01/2024").replace("Bonn", "01/02/2024"), "'city' .* a date"),
    "two spellings": (CLEAN.replace("Bonn,7", "bonn,7"), "'city' has 'bonn' at line 5, .* 'Bonn'"),
    "short row": (CLEAN.replace("Bonn,30", "30"), "Line 3, .* has 3 cells"),
    "long row": (CLEAN.replace("0.5", "0,5"), "Line 4, .* has 5 cells"),
    "short first row": (BODY.replace(",1200", ""), "Line 1, .* has 3 cells"),
    "repeated header": (CLEAN + CLEAN, "'y' has 'y' at line 6"),
    "labelled totals": (CLEAN + ",,Total,46237\n", r"\(line 6\) holds totals"),
    "bare totals": (CLEAN + "2,3.75,,46237\n", r"\(line 6\) holds totals"),
    "stray cell in a first row": (BODY.replace("1.5", "x"), "Line 1, with 'x' .* --no-header"),
    "same name twice": (CLEAN.replace("cost", "dose"), "2 columns are called 'dose'"),
    "open quote": (CLEAN.replace("Bonn,30", '"Bonn,30'), "Line 3"),
    "code page": (CLEAN.encode("cp1252"), "Line 2 is not in the UTF-8 encoding"),
    "header only": (HEADER, "no rows"),
    "empty": ("", "empty"),
    "workbook": (b"PK\x03\x04\x14\x00", "Save the table as CSV"),
}


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_refusal_names_the_cause(read, content, message):
    with pytest.raises(ValueError, match=message):
        prepare(read(content), Specification(target="0"))


def test_a_stray_cell_is_found_far_below_the_sample(read):
    rows = [f"{i % 2},{i / 8}" for i in range(30_000)]
    rows[25_000] = "1,n.d."
    with pytest.raises(ValueError, match="'x' has 'n.d.' at line 25002"):
        prepare(read("y,x\n" + "\n".join(rows)), Specification(target="y"))


@pytest.mark.parametrize(
    "content", ["y;x\n0;1.200\n1;30\n", "y\tx\n0\t1.200\n1\t30\n", 'y,x\n0,"1,200"\n1,30\n']
)
def test_an_ambiguous_mark_needs_the_option(read, content):
    with pytest.raises(ValueError, match="'x' has '1.200' at line 2.*--decimal"):
        read(content)["x"].numbers()
    assert {read(content, decimal=mark)["x"].numbers()[0] for mark in ".,"} == {1.2, 1200}


def test_empty_cells_drop_their_rows_only_in_used_columns(read):
    table = read("y,x,g,note\n0,1,a,\n1,,b,\n1,NA,a,\n0,n/a,b,\n,5,b,\n1,6,,\n1,7,None,\n")
    data = prepare(table, Specification(formula="y ~ x + g"))
    assert (data.X.tolist(), data.feature_names) == ([[1, 1], [7, 0]], ["x", "g[T.a]"])
    assert "Dropped 5 of 7 rows for empty cells: 1 in 'y', 3 in 'x', 1 in 'g'." in data.notes


def test_na_is_a_country_among_countries(read):
    data = prepare(read("y,country\n0,DE\n1,NA\n0,FR\n"), Specification(target="y"))
    assert data.feature_names == ["country[T.FR]", "country[T.NA]"]


def test_identifiers_are_categories_only_on_request(read):
    table = read("y,id\n" + "".join(f"{i % 2},p{i}\n" for i in range(30)))
    with pytest.raises(ValueError, match="'id' has 30 different texts"):
        prepare(table, Specification(target="y"))
    assert prepare(table, Specification(target="y", categorical=["id"])).X.shape == (30, 29)


@pytest.mark.parametrize(
    ("content", "header", "names", "rows"),
    [
        (BODY, None, ["x0", "x1", "x2", "x3"], 4),
        ("a,b\n" + BODY, None, ["x0", "x1", "x2", "x3"], 4),
        ("y,2023,2024\n0,1,2\n1,3,4\n", None, ["y", "2023", "2024"], 2),
        ("0,1,2,y\n5,6,7,1\n8,9,4,0\n", None, ["0", "1", "2", "y"], 2),
        ("p,x\ne,x\np,b\n", None, ["x0", "x1"], 3),
        ("y,g\ny,a\nn,b\n", None, ["y", "g"], 2),
        ("x\n1\n2\n", None, ["x"], 2),
        ("5,6\n1,2\n3,4\n", True, ["5", "6"], 2),
        ("a,b\nc,d\n", False, ["x0", "x1"], 2),
    ],
)
def test_header(read, content, header, names, rows):
    table = read(content, header=header)
    assert ([column.name for column in table.columns], table.rows) == (names, rows)


def test_numbers_survive_exactly(read):
    rng = np.random.default_rng(0)
    values = rng.standard_normal((300, 3)) * 10.0 ** rng.integers(-30, 30, (300, 3))
    text = "a;b;c\n" + "".join(";".join(map(repr, row)) + "\n" for row in values.tolist())
    for content in (text, text.replace(".", ","), text.replace("-", "\u2212")):
        table = read(content)
        np.testing.assert_array_equal(np.transpose([table[name].numbers() for name in "abc"]), values)


def test_rows_keep_their_order_when_threads_share_the_file(read):
    rows = 150_000
    table = read(
        "i,g,j\n" + "".join(f"{i},{'pq'[i % 7 > 0] * 60},{-i if i % 9 else '?'}\n" for i in range(rows))
    )
    index = np.arange(rows)
    np.testing.assert_array_equal(table["i"].numbers(), index)
    np.testing.assert_array_equal(table["j"].numbers(), np.where(index % 9, -index, np.nan))
    np.testing.assert_array_equal(table["g"].labels()[0], 1 + (index % 7 > 0))


def test_columns_may_differ_in_their_decimal_mark(read):
    table = read('y,x,ticked,z\n0,1.234,"1,2",0.5\n1,2.345,"2,3",1\n')
    assert prepare(table, Specification(target="y", drop=["ticked,-1"])).X.tolist() == [[1.234], [2.345]]
    assert table["ticked"].numbers().tolist() == [1.2, 2.3]


def test_thousands_among_fractions_need_proof(read):
    assert read('x\n0.5\n"3,610"\n', decimal=".")["x"].numbers().tolist() == [0.5, 3610]
    assert read('x\n"1,000.5"\n"3,610"\n')["x"].numbers().tolist() == [1000.5, 3610]


def test_names_match_exactly_before_they_match_loosely(read):
    table = read("Net Pay,t,T\n1,2,3\n")
    assert [table[name].name for name in ("net_pay", "t", "T")] == ["Net Pay", "t", "T"]


def test_full_width_digits_are_the_same_category(read):
    data = prepare(read("y,k\n0,60\n1,６０\n1,75\n"), Specification(formula="y ~ C(k)"))
    assert data.X.tolist() == [[0], [0], [1]]
