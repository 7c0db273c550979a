import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim import InputError
from sim.base.tables import read_table


def read(folder, text):
    path = folder / "table.csv"
    path.write_bytes(text.encode())
    rows = read_table(path, ["name", "bytes", "time_us"], ["note"])
    return [(row.text("name"), row.integer("bytes"), row.number("time_us")) for row in rows]


@pytest.mark.parametrize(
    "text",
    [
        "name,bytes,time_us\na,4000,1.5\nb,8192000,1234.125\n",
        "\ufeffname,bytes,time_us\r\na,4000,1.5\r\nb,8192000,1234.125",
        "name;bytes;time_us\na;4000;1,5\nb;8192000;1234,125\n",
        "name;bytes;time_us\na;4.000;1,5\nb;8.192.000;1.234,125\n",
        "name\tbytes\ttime_us\na\t4 000\t1.5\nb\t8\u00a0192\u00a0000\t1'234.125\n",
        'name,bytes,time_us\na,"4,000",1.5\nb,"8,192,000","1,234.125"\n',
        '"Run 3; monday\n\n Time (µs) , NAME ,x, Bytes\n1.5, a,,4000.0\n,,,\n\n1234.125,b,y,8.192E+06,,\n',
        "sep=;\nname;bytes;time_us\n# first\na;4000;1.5\nName;Bytes;Time_us\nb;8192000;1234.125\n",
    ],
)
def test_every_form_gives_the_clean_result(tmp_path, text):
    assert read(tmp_path, text) == [("a", 4000, 1.5), ("b", 8192000, 1234.125)]


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("name,bytes,time_us\na,1,1.234\n", ("a", 1, 1.234)),
        ("name;bytes;time_us\na;1;1,234\nb;1;0,5\n", ("a", 1, 1.234)),
        ("name;bytes;time_us\na;1;1,234\nb;1;0.5\n", ("a", 1, 1234)),
        ("name;bytes;time_us\na;1.234;2\n", ("a", 1234, 2)),
    ],
)
def test_the_rest_of_the_table_settles_a_doubtful_number(tmp_path, text, row):
    assert read(tmp_path, text)[0] == row


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name;bytes;time_us\n\na;1;1,234\n", r":3: time_us: '1,234' could be 1.234 or 1234"),
        ("name;bytes;time_us\na;4.000;1\n", r":2: bytes: '4.000' could be"),
        ("name,bytes,time_us\na,1,1,5\n", ":2: the row has 4 cells and the header 3"),
        ("name,bytes,time_us\na,1.5,1\n", "whole number, got '1.5'"),
        ("name,bytes,time_us\na,1,nan\n", "expected a number, got 'nan'"),
        ("name,bytes,time_us\na,1\n", "time_us: the cell is empty"),
        ('name,bytes,time_us,note\na,1,1,"x\nb,2,2,y\n', ":2: .*never closed"),
        ("title\nname,bytes,time\na,1,1\n", ":2: the header has no column time_us"),
        ("name,bytes,Bytes,time_us\na,1,1,1\n", "two columns are named 'bytes'"),
        ("name,bytes,time_us\n", "no rows"),
        ("", "found no header"),
    ],
)
def test_faults_name_their_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@given(st.text('ab,;\t"\n\r\x00 .-e019#', max_size=60))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    with contextlib.suppress(InputError):
        assert read(tmp_path_factory.getbasetemp(), f"name,bytes,time_us\n{text}")
