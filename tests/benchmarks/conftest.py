"""The yardstick that carries timings between machines, and the tables printed after the run."""

import subprocess
import sys
import time
from collections import defaultdict

import pytest

from tests.sweeps import OMNIPIPE

REFERENCE_YARDSTICK_S = 0.72

# A child starts with its parent's peak memory, so a small process starts the command and reports on it.
METER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""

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


@pytest.fixture
def time_command(benchmark, slowness, tables, request):
    """Also notes the CPU time of all its processes. It returns the MiB of the largest."""

    def run(*arguments, rounds=1):
        command, runs = [sys.executable, "-c", METER, *OMNIPIPE, *arguments], []
        benchmark.pedantic(lambda: runs.append(subprocess.check_output(command).split()), rounds=rounds)
        cpu_s, peak_mib = min((float(cpu_s), float(peak_mib)) for cpu_s, peak_mib in runs)
        figures = {
            "wall (s)": benchmark.stats["min"],
            "CPU (s)": cpu_s,
            "CPU at the yardstick (s)": cpu_s / slowness,
        }
        tables["Whole commands"].append({"case": request.node.name, **figures, "peak (MiB)": round(peak_mib)})
        return peak_mib

    return run


def pytest_terminal_summary(terminalreporter):
    from sim.cli.output import print_table

    for title, rows in _tables.items():
        terminalreporter.section(title)
        print_table(list(rows[0]), [[row.get(column, "") for column in rows[0]] for row in rows])
