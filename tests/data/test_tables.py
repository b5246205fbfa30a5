import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bayesbandit.core.errors import DataError
from bayesbandit.data import match_labels, read_table

CLEAN = "arm,click,spend\nred,1,1234.5\ngrün,0,-0.25\nred,0,3\n"
ROWS = [("red", 1, 1234.5), ("grün", 0, -0.25), ("red", 0, 3)]
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def write(folder, text, name="my log ü.csv"):
    path = folder / name
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def labels(table, column="arm"):
    codes, distinct = table.labels(column)
    return [distinct[code] for code in codes]


def rows(source):
    table = read_table(source, ["arm", "click", "spend"])
    return list(zip(labels(table), table.numbers("click"), table.numbers("spend"), strict=True))


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "semicolons": SEMICOLONS,
    "excel hint": "sep=;\n" + SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "header case": CLEAN.replace("arm,click,spend", " Arm ,CLICK, Spend"),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows": CLEAN.replace("\n", "\n\n,,\n  \n"),
    "title": "Spring test, by arm\n\n" + CLEAN,
    "true and false": CLEAN.replace(",1,", ",TRUE,").replace(",0,", ",False,"),
    "quotes": CLEAN.replace("red", '"red"')
    .replace("1234.5", '"1234,5"')
    .replace("-0.25", '"-,25"'),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "yes and no": CLEAN.replace(",1,", ",Yes,").replace(",0,", ",NO,"),
    "windows": CLEAN.encode("cp1252"),
    "unicode text": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "dollars": 'arm,click,spend\nred,1,"$1,234.50"\ngrün,0,($0.25)\nred,0,$3\n',
    "euros": "arm;click;spend\nred;1;1.234,50 €\ngrün;0;-0,25\xa0€\nred;0;3 €\n".encode("cp1252"),
    "space before quotes": CLEAN.replace(",", ", ").replace("1234.5", '"1,234.5"'),
    "trailing separators below the header": CLEAN.replace("\n", ",\n").replace("d,\n", "d\n"),
    "header of two lines": CLEAN.replace("\n", ",x\n").replace(",x", ',"a\nnote"', 1),
    "open quote in the title": '"Spring, 12 inch\n' + CLEAN,
    "repeated spaces": CLEAN.replace("red,0", "red\u200b ,0"),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_every_way_of_saving_gives_the_same_rows(tmp_path, text):
    assert rows(write(tmp_path, text)) == ROWS


def test_frames_and_parquet_give_the_same_rows(tmp_path):
    frame = pd.DataFrame(ROWS, columns=["Arm", "click", "spend"], index=[7, 8, 9])
    frame = frame.astype({"Arm": "category", "click": "boolean"})
    frame.to_parquet(tmp_path / "log.parquet")
    assert rows(frame) == rows(frame.astype(str)) == rows(tmp_path / "log.parquet") == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file is empty"),
        (CLEAN.encode("utf-32"), "this is not text in UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\r\x81", "this is not text in UTF-8"),
        (",item,sold\n0,a,1\n1,b,0\n", "row 1: no column 'arm'. The columns are: 'item', 'sold'"),
        (CLEAN.replace("arm", "item"), "row 1: no column 'arm'. The columns are: 'item', 'click'"),
        ("arm,click,spend,click\nred,1,2,0\n", "duplicate column 'click'"),
        ("Title\n\n" + CLEAN + "\n,,\nred,maybe,1\n", "row 9: column 'click' holds 'maybe'"),
        (CLEAN + '"two\nlines",1,1\nred,1,\n', "row 7: column 'spend' is blank"),
        (CLEAN + ",1,1237\n", "row 5: column 'arm' is blank"),
        (CLEAN + "red,NaN,1\n", "row 5: column 'click' holds 'NaN'"),
        (CLEAN + "red,1,2,5\n", "row 5: 4 cells where the header has 3"),
        (CLEAN + "red,1", "row 5: 2 cells"),
        (CLEAN + 'red,1,"2\nred,1,2\n', "row 5: a quotation mark is never closed"),
        (CLEAN + 'red,"1,2\nred,1,2\n', "row 5: a quotation mark is never closed"),
        (CLEAN + '"red,1,2\nred,1,2\n', "row 5: a quotation mark is never closed"),
        ("arm,click,spend\nred,1,2,\nred,1,2,5\n", "row 3: 4 cells"),
        ("arm,click,spend\nred,1,2,5\nred,1,2\n", "row 2: 4 cells"),
        (CLEAN + 'red,1,"12,34.5"\n', "row 5: .* not a number"),
        (CLEAN + "red,1,$3\nred,1,€3\n", "row 6: .* is not in '\\$'"),
        (CLEAN + "red,1,3%\n", "row 2: .* is not in '%'"),
        (CLEAN + "red,1,2٣\n", "row 5: .* not a number"),
        (CLEAN.replace("spend", 'spend,"note'), "row 1: a quotation mark is never closed"),
        (CLEAN + "red,1,$\n", "row 5: .* not a number"),
        ('arm,click,spend\nred,1,"1,234"\n', "row 2: .* ambiguous"),
        ("arm,click,spend\nred,1,1.200 €\nred,1,950 €\n", "row 2: .* ambiguous"),
        ("arm\tclick\tspend\nred\t1\t24.000\n", "row 2: .* ambiguous"),
        ("arm;click;spend\nred;1;1.234\n", "row 2: .* ambiguous"),
        ("arm;click;spend\nred;1;1,234\n", "row 2: .* ambiguous"),
        (SEMICOLONS + "red;1;2.5\n", "row 5: .* another decimal mark"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_bad_files_get_one_line_with_file_row_and_cause(tmp_path, text, message):
    path = write(tmp_path, text)
    with pytest.raises(DataError, match=message) as error:
        rows(path)
    assert str(error.value).startswith(str(path))
    assert "\n" not in str(error.value)


def test_sources_that_are_no_tables(tmp_path):
    for source, message in [
        (tmp_path / "absent.csv", "no such file"),
        (tmp_path, "a directory"),
        (write(tmp_path, CLEAN, "log.parquet"), "not a readable Parquet file"),
        (write(tmp_path, CLEAN, "log.xlsx"), "not a readable workbook"),
        (write(tmp_path, CLEAN, "log.csv.gz"), "Save it as plain CSV"),
        (ROWS, "got list"),
    ]:
        with pytest.raises(DataError, match=message):
            rows(source)


def test_a_frames_row_is_named_by_its_index():
    table = read_table(pd.DataFrame({"y": [1, None]}, index=["a", "b"]), ["y"], optional=["n"])
    assert "n" not in table
    np.testing.assert_array_equal(table.numbers("y", allow_blank=True), [1, np.nan])
    with pytest.raises(DataError, match="row 'b': column 'y' is blank"):
        table.numbers("y")


def test_labels_stay_text(tmp_path):
    typed = ["007", "7", "NA", "=1+1", "$5 off", "1e3", "None"]
    assert labels(read_table(write(tmp_path, "\n".join(["arm", *typed])), ["arm"])) == typed


@given(
    st.lists(
        st.tuples(
            st.text("ab ,;\t\"'\n1é", min_size=1).filter(lambda text: text == text.strip()),
            st.integers(0, 1),
            st.floats(allow_nan=False),
        ),
        min_size=1,
    ),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_the_csv_module_writes_reads_back(tmp_path_factory, data, separator, quoting):
    path = tmp_path_factory.mktemp("log") / "log.csv"
    data = [("first", 0, 0.5), *data]
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=separator, quoting=quoting)
        writer.writerows([("arm", "click", "spend"), *data])
    assert rows(path) == data


def test_a_large_file_with_decimal_commas(tmp_path):
    values = np.random.default_rng(0).normal(size=50_000)
    text = "arm;y\n" + "".join(f"a;{value}\n" for value in values.tolist()).replace(".", ",")
    np.testing.assert_array_equal(read_table(write(tmp_path, text), ["y"]).numbers("y"), values)


@pytest.mark.parametrize(
    ("separator", "first", "last", "values"),
    [
        (";", "2,5", "1.234", [2.5, 1234]),
        (";", "7", "0,5", [7, 0.5]),
        ("\t", "2.5", "1,234", [2.5, 1234]),
        ("\t", "7", "1.234,5", [7, 1234.5]),
        (",", " 1E-02 ", "Yes", [0.01, 1]),
    ],
)
def test_a_late_row_is_not_read_by_the_habit_of_the_first(tmp_path, separator, first, last, values):
    text = "".join(f"a{separator}{cell}\n" for cell in ["y", *[first] * 500, last])
    assert read_table(write(tmp_path, text), ["y"]).numbers("y")[-2:].tolist() == values


@pytest.mark.parametrize(
    ("values", "known", "places"),
    [
        ([0, 1, 7], ["0", "1"], [0, 1, None]),
        (["1", "0.0", "7"], [0, 1], [1, 0, None]),
        (["007", "7"], ["7"], [None, 0]),
        ([7], ["7", "007"], [None]),
        (["TRUE"], [False, True], [1]),
        (["grün", "RED"], ["gru\u0308n", "red"], [0, 1]),
        (["a", "A", " A", "b "], ["a", "A"], [0, 1, 1, None]),
        (["RED"], ["red", "Red"], [None]),
        (["DarkRed", "dark\xa0 red"], ["Dark red"], [0, 0]),
        (["$9.99", "14,99 €", "1,200"], [9.99, 14.99, 1200], [0, 1, 2]),
        (["1,200"], [1.2, 1200], [None]),
        (["Yes", "no"], [False, True], [1, 0]),
        (["9007199254740993"], [2**53, 2**53 + 1], [1]),
    ],
)
def test_values_match_the_labels_they_spell_and_no_others(values, known, places):
    assert match_labels(values, known) == places


def test_the_click_log(shared):
    table = read_table(shared / "data/logs/random_men.csv", ["item_id", "click"])
    clicks, first = table.numbers("click"), np.array(labels(table, "item_id")) == "0"
    assert (len(table), clicks.sum(), first.sum(), clicks[first].sum()) == (10_000, 46, 272, 4)


@pytest.mark.parametrize("text", ["arm;click;spend", "arm,click,spend\n,,\n"])
def test_a_header_alone_is_an_empty_table(tmp_path, text):
    assert rows(write(tmp_path, text)) == []


@pytest.mark.parametrize(
    ("separator", "cells", "count", "values"),
    [
        (",", ['"24,000"', '"12,000"'], True, [24_000, 12_000]),
        (";", ["24.000", "12.000"], True, [24_000, 12_000]),
        ("\t", ["24.000", "950"], True, [24_000, 950]),
        ("\t", ["1.234", "2.345"], True, [1234, 2345]),
        (",", ["24.000", "12.000"], True, [24, 12]),
        (",", ["24.000", "950"], True, [24_000, 950]),
        (",", ["2.125", "950"], True, [2.125, 950]),
        ("\t", ["$1,234", "$12"], False, [1234, 12]),
        (",", [" $ -   ", " $ 3.50 "], False, [0, 3.5]),
        (";", ["3,50 kr.", "4 kr."], False, [3.5, 4]),
        (",", ["￥300", "￥4"], False, [300, 4]),
        (",", ["t", "f"], True, [1, 0]),
        (",", ['"$1,234"', "$12"], False, [1234, 12]),
        (",", ['"1,234"', '"1,234,567"'], False, [1234, 1_234_567]),
        (",", ['"1,234"', '"0,500"'], False, [1.234, 0.5]),
        (",", ['"12,34,567"', "1'234.5"], False, [1_234_567, 1234.5]),
        (";", ["1.234", "2,5"], False, [1234, 2.5]),
        (";", ["1 234,5", "1\u202f000"], False, [1234.5, 1000]),
        ("\t", ["1.234", "2.5"], False, [1.234, 2.5]),
        (",", ["12.5%", "0"], False, [0.125, 0]),
        (",", ["-R$ 5", "R$-6"], False, [-5, -6]),
    ],
)
def test_marks_where_the_column_leaves_one_reading(tmp_path, separator, cells, count, values):
    text = "".join(f"a{separator}{cell}\n" for cell in ["n", *cells])
    assert read_table(write(tmp_path, text), ["n"]).numbers("n", count=count).tolist() == values


@pytest.mark.parametrize(("other", "value"), [("0.5", 1.25), ("0,5", 1250)])
def test_another_column_can_show_the_decimal_mark(tmp_path, other, value):
    table = read_table(write(tmp_path, f"y\tp\n1.250\t{other}\n"), ["y", "p"])
    assert table.numbers("y").tolist() == [value]


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1),
    st.sampled_from([",.", ".,", " ,", "'.", "\xa0,"]),
    st.sampled_from(["{}", "${}", "{} €", "CHF {}"]),
)
def test_formatted_amounts_read_back(cents, marks, form):
    cells = [form.format(f"{x / 100:,.2f}".translate(str.maketrans(",.", marks))) for x in cents]
    values = read_table(pd.DataFrame({"y": cells}), ["y"]).numbers("y")
    assert values.tolist() == [x / 100 for x in cents]


@given(
    st.lists(st.text("aéüœã€µ™½“—", min_size=1), min_size=1, max_size=3),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_short_files_keep_their_letters(tmp_path_factory, words, encoding):
    words = [f"x{word}x".replace("", " ").strip() for word in words]
    path = write(tmp_path_factory.mktemp("log"), "\n".join(["arm", *words]).encode(encoding))
    assert labels(read_table(path, ["arm"])) == words


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path):
    path, frame = tmp_path / "log.xlsx", pd.DataFrame(ROWS, columns=["Arm", "click", "spend"])
    frame = frame.astype({"click": bool}).assign(
        code=[7, "007", 7.5], rate=[1.234, None, 2], day=pd.Timestamp("1970-01-02")
    )
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"note": ["Spring"], "rank": [1]}).to_excel(book, sheet_name="Cover")
        frame.assign(rank=1).to_excel(book, sheet_name="Log", startrow=2, startcol=1, index=False)
    assert rows(path) == ROWS
    table = read_table(path, ["code", "rate", "day"])
    assert labels(table, "code") == ["7", "007", "7.5"]
    assert table.seconds("day").tolist() == [86_400] * 3
    np.testing.assert_array_equal(table.numbers("rate", allow_blank=True), [1.234, np.nan, 2])
    with pytest.raises(DataError, match="row 5: column 'rate' is blank"):
        table.numbers("rate")
    with pytest.raises(DataError, match="'Cover' and 'Log' both"):
        read_table(path, ["rank"])
    with pytest.raises(DataError, match="row 3: no column 'y'"):
        read_table(path, ["arm", "y"])


def test_thousands_typed_as_text_in_a_workbook(tmp_path):
    pd.DataFrame({"n": ["24.000", 950]}).to_excel(path := tmp_path / "log.xlsx")
    assert read_table(path, ["n"]).numbers("n", count=True).tolist() == [24_000, 950]
