import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim import InputError
from sim.base import units

SIZE, RATE, TIME = units.parse_size_bytes, units.parse_rate_bytes_per_s, units.parse_time_us


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        *[(SIZE, text, 2**30) for text in ("1 GiB", "1GiB", "1 gib", "1G", "1024m", 2**30, "1_073_741_824")],
        *[(SIZE, text, 10**9) for text in ("1 GB", "1gb", "1e9", 1e9, "1000 MB", " 1\u00a0GB ")],
        *[
            (RATE, text, 5e10)
            for text in ("50 GB/s", "50GBps", "400Gbps", "400 gbps", "400 Gb/s", "400 Gbit/s")
        ],
        (RATE, "1 GiB/s", 2**30),
        *[(TIME, text, 1.5) for text in ("1.5 us", "1.5µs", "1.5 μs", "1500 NS", "0.0015 ms", "1.5e-6 s")],
        (TIME, 0, 0),
        (units.parse_fraction, "1 %", 0.01),
    ],
)
def test_spellings(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (RATE, 50, r"no unit; write 50 GB/s \(bytes\).*50 Gb/s \(bits\)"),
        (RATE, 12500000000.0, r"write 12.5 GB/s \(bytes\) or 12.5 Gb/s \(bits\)"),
        (RATE, "4e11", "write 400 GB/s"),
        (RATE, 10**8, "write 100 MB/s"),
        (RATE, 25000, "write 25 GB/s if it is in MB/s"),
        (RATE, "500 mb/s", r"write 500 MB/s \(bytes\) or 500 Mb/s"),
        (RATE, "1.8T", "write 1.8 TB/s"),
        (TIME, 2e-06, "write 2 us if it is in seconds"),
        (TIME, "3 microseconds", "write 3 us$"),
        (TIME, "2x", "only a setting"),
        (RATE, "50 gb/s", "unclear"),
        (RATE, "50 GBPS", "unclear"),
        (RATE, "0 GB/s", "above zero"),
        (TIME, 5, "no unit; write 5 ns, 5 us"),
        (TIME, "-1 us", "negative"),
        (SIZE, "1 Gb", "reads as bits"),
        (SIZE, "1,5 GB", "point for decimals"),
        (SIZE, 1.5, "whole number"),
        (SIZE, "1e99", "past the limit"),
        *[(parse, None, "the value is missing") for parse in (SIZE, RATE, TIME)],
        *[(SIZE, value, "not a size") for value in (True, float("nan"), float("inf"), [1], "")],
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(parse, text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


@given(st.text() | st.text("0123456789.e+-_ ,%/GMKiBbpsunµ", max_size=12) | st.floats() | st.integers())
def test_any_value_is_a_quantity_or_an_input_error(value):
    for parse in (SIZE, RATE, TIME, units.parse_fraction):
        try:
            assert 0 <= parse(value) < float("inf")
        except InputError as error:
            assert error.message


@given(st.integers(0, 2**53), st.floats(1, 1e15), st.floats(1e-6, 1e12))
def test_what_we_write_reads_back_exactly(size, rate, time):
    assert SIZE(units.format_exact_size(size)) == size
    assert RATE(units.format_exact_rate(rate)) == rate
    assert TIME(units.format_exact_time(time)) == time
