"""CPU time and memory of whole commands, start-up included."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.build import cluster, level

# A child starts with its parent's peak memory, so a small process starts the command and reports on it.
WATCH = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
"""


def all_reduce(sizes, size, **more):
    levels = (
        level(sizes[0], "mesh", 50, 1),
        level(sizes[1], "switch", 191, 2),
        level(sizes[2], "switch", 25, 5),
    )
    return {"cluster": cluster(*levels), "collective": {"op": "all_reduce", "size": size}, **more}


CASES = {
    "--help": None,
    "one small point": all_reduce((4, 4, 8), "64 MiB"),
    "4 GiB on 8 x 125 x 1000": all_reduce((8, 125, 1000), "4 GiB"),
    "4 GiB on 8 x 16 x 1024, jitter": all_reduce((8, 16, 1024), "4 GiB", faults={"bandwidth_jitter": 0.1}),
}


@pytest.mark.benchmark(group="whole commands")
@pytest.mark.parametrize("name", CASES)
def test_command(benchmark, slowness, tables, tmp_path, name):
    (tmp_path / "case.yaml").write_text(json.dumps(CASES[name]))
    arguments = ["run", "case.yaml"] if CASES[name] else [name]
    command = [sys.executable, "-c", WATCH, Path(sys.executable).with_name("omnipipe"), *arguments]
    runs = []
    benchmark.pedantic(lambda: runs.append(subprocess.check_output(command, cwd=tmp_path).split()), rounds=5)
    cpu_s, peak_mib = min((float(cpu_s), float(peak_mib)) for cpu_s, peak_mib in runs)
    tables["Whole commands"].append(
        {
            "command": name,
            "CPU (s)": cpu_s,
            "at the yardstick (s)": cpu_s / slowness,
            "peak (MiB)": round(peak_mib),
        }
    )
