"""Calibrating, reading a long log, and building a cluster for one point of a sweep."""

import pandas as pd
import pytest

import sim
from sim.calibration.measurements.logs import parse_log
from sim.calibration.predict import load_cluster
from sim.cluster.cluster import Cluster
from tests.reference import DATA

MEASURED = pd.read_csv(DATA / "measured/measured.csv")


def test_calibrate_2000_rows(benchmark):
    """All the machines as one: seven operations at twelve scales, and harder to fit than any real one."""
    table = MEASURED.drop(columns="family").head(2000)
    cluster = benchmark.pedantic(sim.calibrate, (table,), rounds=2)
    assert cluster.calibration.rows == 2000


def test_read_a_log_of_20000_rows(benchmark):
    text = "".join(
        f"{32768 * row:<17} | 125.19         | 0.26175              | success\n" for row in range(20_000)
    )
    assert len(benchmark(parse_log, text)[0].rows) == 20_000


@pytest.mark.parametrize("source", ["preset", "calibrated"])
def test_parse_a_cluster(benchmark, source):
    keys = (
        {"preset": "dgx-h100"}
        if source == "preset"
        else load_cluster(DATA / "measured/format-1.yaml").written()
    )
    assert benchmark(Cluster.parse, keys | {"nodes": 16}).nodes == 16


@pytest.mark.parametrize("preset", ["atlas-a3", "dgx-h100"])
def test_calibrate_2000_distinct_points(benchmark, preset):
    """No row repeats, and the machine is not named."""
    widths = (2, 4, 8, 16) if preset == "atlas-a3" else (1, 2, 4, 8)
    points = [
        (nodes, width, op, 1 << power)
        for nodes in (1, 2, 4, 8, 16)
        for width in widths
        for op in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all")
        for power in range(8, 33)
    ]
    table = pd.DataFrame(points, columns=["nodes", "ranks_per_node", "op", "bytes"]).query(
        "nodes * ranks_per_node > 1"
    )
    table = table.assign(time_us=1.2 * sim.validate_collectives(preset, table).predicted_us)
    assert benchmark.pedantic(sim.calibrate, (table,), rounds=1).calibration.median_error < 0.01
