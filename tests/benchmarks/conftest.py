"""The yardstick that carries timings between machines, and the tables printed after the run."""

import time
from collections import defaultdict

import pytest

REFERENCE_YARDSTICK_S = 0.72

_tables = defaultdict(list)


@pytest.fixture(scope="session")
def slowness():
    """How many times slower this machine is than the one on which ASTRA-sim was recorded."""
    times_s = []
    for _ in range(3):
        start_s = time.process_time()
        sum(i * i for i in range(20_000_000))
        times_s.append(time.process_time() - start_s)
    _tables["Yardstick"].append({"here (s)": f"{min(times_s):.2f}", "reference (s)": REFERENCE_YARDSTICK_S})
    return min(times_s) / REFERENCE_YARDSTICK_S


@pytest.fixture
def tables():
    """Rows by title, each a mapping from column to cell."""
    return _tables


def pytest_terminal_summary(terminalreporter):
    from sim.cli.output import print_table

    for title, rows in _tables.items():
        terminalreporter.section(title)
        print_table(list(rows[0]), [[row.get(column, "") for column in rows[0]] for row in rows])
