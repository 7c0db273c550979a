"""Files of release 0.1.0, against the times that it gave."""

from pathlib import Path

import pytest
import yaml

import sim
from sim.calibration.predict import load_cluster
from sim.cluster.cluster import Cluster
from sim.studies.report.selected_points import select_points
from sim.studies.report.source import Source

RELEASED = Path(__file__).parents[1] / "data" / "format-1"
FILES = sorted(RELEASED.glob("*.yaml"))


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_a_calibrated_file_predicts_as_before(path):
    rows = sim.validate_collectives(path, path.with_suffix(".csv"))
    assert len(rows) > 100
    assert list(rows.predicted_us) == pytest.approx(list(rows.time_us), rel=0.02)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.stem)
def test_the_levels_keep_no_habit_and_the_result_reads_back(path):
    cluster = load_cluster(path)
    assert cluster.calibration.format == 2
    assert {op for level in cluster.levels for op, _ in level.efficiency + level.scaling} == {"default"}
    assert not cluster.device.launch_by_op + cluster.device.floor_by_op
    assert Cluster.parse(cluster.written()) == cluster


def test_no_broadcast_beats_the_wire():
    sweep = {
        "cluster.nodes": [1, 2, 5],
        "cluster.ranks_per_node": [2, 8],
        "collective.size": ["1 MiB", "4 GiB"],
    }
    collective = {"op": "broadcast", "size": 1}
    rows = sim.run({"cluster": str(RELEASED / "orcd_b200.yaml"), "collective": collective, "sweep": sweep})
    assert (rows.time_us >= rows.bound_us).all()


def test_equal_bandwidths_stay_two_ports_and_a_slip_is_placed():
    keys = yaml.safe_load((RELEASED / "orcd_b200.yaml").read_text())
    keys["levels"][1]["bandwidth"] = keys["levels"][0]["bandwidth"]
    assert Cluster.parse(keys).levels[1].shares_port is False
    keys["levels"][1]["ring_traffic"] = 2
    with pytest.raises(sim.InputError, match=r"^levels.1.ring_traffic"):
        Cluster.parse(keys)


@pytest.mark.parametrize(("name", "points"), [("dgx", 4), ("a3", 2)])
def test_a_report_runs_a_stored_scenario_again(name, points):
    source, notes = Source(RELEASED / f"{name}.parquet", name), []
    selected = select_points([source], range(points), notes)
    assert [point.time_us for point in selected] == pytest.approx(list(source.times_us), rel=0.05)
    assert all(len(point.steps) for point in selected)
    assert all("today's model" in note for note in notes)


def test_a_released_result_is_still_a_baseline():
    scenario = {
        "cluster": {"preset": "atlas-a3", "nodes": 2},
        "collective": {"op": "all_reduce", "size": "1 MiB"},
        "sweep": {"algorithm": ["omnipipe", "hierarchical"]},
    }
    verdict = sim.check(scenario, RELEASED / "a3.parquet")
    assert (verdict.points, verdict.passed) == (2, False)  # The preset has been corrected since.
    assert not verdict.added
