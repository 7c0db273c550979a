"""The cost of a sweep through the command, and of comparing large results. These need two idle cores."""

import numpy as np
import pyarrow as pa
import pytest

import sim
from sim.base.outputs import guard
from sim.results.store import RESULT, schema_of, write_batches
from tests.sweeps import fresh_folder, saved  # noqa: F401


def all_reduces(points):
    """All different: ten shapes of 32 to 1,024 ranks, by ten bandwidths, by sizes from 8 MiB to 1 GiB."""
    levels = [
        {"name": "board", "size": 4, "topology": "mesh", "bandwidth": "50 GB/s", "latency": "1 us"},
        {"name": "server", "size": 4, "topology": "switch", "bandwidth": "191 GB/s", "latency": "2 us"},
        {"name": "pod", "size": 8, "topology": "switch", "bandwidth": "25 GB/s", "latency": "5 us"},
    ]
    step_bytes = 10**11 // points
    sweep = {
        "cluster.levels.board.size": [4, 8],
        "cluster.levels.pod.size": [2, 4, 8, 16, 32],
        "cluster.levels.pod.bandwidth": {"from": "10 GB/s", "to": "100 GB/s", "step": "10 GB/s"},
        "collective.size": {"from": 2**23, "to": 2**23 + 10**9 - 1, "step": step_bytes},
    }
    collective = {"op": "all_reduce", "size": "1 GiB"}
    return {"cluster": {"levels": levels}, "collective": collective, "algorithm": "omnipipe", "sweep": sweep}


@pytest.mark.benchmark(group="sweeps")
@pytest.mark.parametrize(("points", "jobs"), [(10_000, 1), (10_000, 2), (100_000, 2)])
def test_a_sweep(time_command, points, jobs):
    time_command("run", saved(all_reduces(points)), "--jobs", str(jobs), "--out", "out.parquet")
    assert sim.compare("out.parquet", "out.parquet").ties == points


@pytest.mark.benchmark(group="one point")
def test_the_call(benchmark):
    assert benchmark(sim.run, all_reduces(100) | {"sweep": None}, jobs=1).status[0] == "ok"


def write_million_rows(file, seed):
    """In random order."""
    draw = np.random.default_rng(seed)
    points = draw.permutation(1_000_000)
    columns = {
        "collective.size": points // 100 * 4096,
        "cluster.levels.pod.bandwidth": (points // 4 % 25 + 1) * 1e9,
        "algorithm": np.array(["omnipipe", "hierarchical", "pipeline", "flat"])[points % 4],
        "status": np.full(len(points), "ok"),
        "time_us": draw.uniform(10, 1000, len(points)),
    }
    swept = dict(zip(columns, ("size", "rate", "other"), strict=False))
    schema = schema_of(dict(zip(columns, (int, float, str, str, float), strict=True)), swept=swept)
    write_batches(guard(file, RESULT), schema, [pa.record_batch(columns, schema)])


@pytest.mark.benchmark(group="comparing 1,000,000 rows")
@pytest.mark.parametrize("arguments", ["a b", "a b --json", "a --by algorithm"])
def test_a_comparison(time_command, tmp_path, arguments):
    for seed, name in enumerate("ab"):
        write_million_rows(tmp_path / name, seed)
    time_command("compare", *arguments.split())
