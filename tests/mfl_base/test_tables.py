import csv
import io
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mfl_base.errors import InputError
from mfl_base.tables import csv_text, read_table, write_table


def table_of(folder, text):
    (folder / "t.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_table(folder / "t.csv", ["name"])


@pytest.mark.parametrize(
    "text",
    [
        "name,gain_db,n\na,1.5,1200\nb,-0.25,\n",
        "\ufeffMy study;;\r\n;;\r\nName;Gain dB;N\r\na;1,5;1.200\r\n;;\r\n\r\nb;-0,25;\r\n",
        "sep=;\nname;gain-db;n;\na;1.5;1,200;\nb;−0.25;n/a;",
        "Exported by,me\rNAME\tgain_db\tn\ra\t1,50\t1 200\rb\t-2,5E-1\r",
        'name, gain_db, n\n# a note, with, commas\n"a", "1,5", "1.200,0"\n b , "-0,25", NA\n',
        ",name,gain_db,n\n0,a,150%,1200\n,name,gain_db,n\n1,b,-.25,\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    table = table_of(tmp_path, text)
    assert list(table.header) == ["name", "gain_db", "n"]
    assert table.text("name") == ["a", "b"]
    assert table.numbers("Gain dB").tolist() == [1.5, -0.25]
    np.testing.assert_array_equal(table.numbers("n"), [1200, math.nan])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name;x\na;2\n\nb;1,234\n", r"line 4, column 'x': '1,234' may have decimals or"),
        ("name;x\na;1.234\n", "'1.234' may have decimals or"),
        ("name;x;y;z\na;1.234;0,5;0.5\n", "may have decimals or"),
        ("name;x\na;1.5\nb;2,5\n", "line 3.*decimal point"),
        ("name;x\na;1,5\nb;1.2.3\n", "'1.2.3' is not a number"),
        ("name,x\na,1_0\n", "'1_0' is not a number"),
        ("name,x\na,1,5\n", "line 2 has 3 cells"),
        ("name,x,\na,1,\nb,1,5\n", "line 3: column 3 .* no name"),
        ('name,x\n"a,1\nb,2\n', "line 2: check the quotes"),
        ("name,x,X\na,1,2\n", "two columns"),
        ("nom,x\na,1\n", "Line 1 reads: nom, x"),
        ("name,x\n", "no rows"),
        ("", "no header"),
        ("name,xs\na,1\n", "Did you mean 'xs'"),
        ("name,x\na,1\n".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        table_of(tmp_path, text).numbers("x")


def test_three_decimals_in_a_comma_separated_file_are_decimals(tmp_path):
    assert table_of(tmp_path, "name,x\na,1.234\n").numbers("x").tolist() == [1.234]


def test_a_long_table_keeps_its_rows_and_lines(tmp_path):
    table = table_of(tmp_path, "name;x\n" + "".join(f"a;{row},5\n\n" for row in range(40_000)))
    np.testing.assert_array_equal(table.numbers("x"), np.arange(40_000) + 0.5)
    assert table.lines[-1] == 80_000


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(st.lists(st.floats(allow_infinity=False), min_size=1))
def test_written_numbers_read_back_exactly(tmp_path_factory, numbers):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    write_table(path, ["name", "x"], [['a, "b"\nc', number] for number in numbers])
    table = read_table(path, ["name"])
    np.testing.assert_array_equal(table.numbers("x"), numbers)
    assert set(table.text("name")) == {'a, "b"\nc'}


def test_written_text_is_never_a_formula():
    text = csv_text(["=a", "b"], [["@SUM(A1)", -1.5], ["\t+1", None]])
    assert [*csv.reader(io.StringIO(text))] == [["'=a", "b"], ["'@SUM(A1)", "-1.5"], ["'\t+1", ""]]
