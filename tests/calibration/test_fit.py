from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from sim.base.operations import OPS
from sim.calibration.predict import load_cluster
from sim.cluster.cluster import Cluster
from tests.reference import DATA

GIB = 1 << 30
MEASURED = pd.read_csv(DATA / "measured/measured.csv")
PRESETS = pd.read_csv(DATA / "measured/presets.csv", index_col="family").preset
FORMAT_1 = DATA / "measured/format-1.yaml"
COLUMNS = ["nodes", "ranks_per_node", "op", "bytes", "time_us"]


def family(name):
    return MEASURED[MEASURED.family == name]


@cache
def calibrated(name):
    return sim.calibrate(family(name), PRESETS[name])


def textbook(scales, sizes=tuple(4**power for power in range(6, 17))):
    """Hierarchical all-reduce: launch 20 us, a mesh of 25 GB/s and 1 us, a switch of 12.5 GB/s and 8 us."""
    rows = []
    for nodes, width in scales:
        for size in sizes:
            within_us = 1 + size / width / 25e3
            between_us = 8 * np.log2(nodes) + size / width * (1 - 1 / nodes) / 12.5e3
            rows.append((nodes, width, "all_reduce", size, 20 + 2 * (within_us + between_us)))
    return pd.DataFrame(rows, columns=COLUMNS)


def errors(cluster, table):
    return (sim.validate_collectives(cluster, table).predicted_us / table.time_us - 1).abs()


SMALL_SCALES = [(1, 4), (1, 8), (2, 8), (4, 8)]


def test_a_textbook_machine_is_recovered():
    cluster = sim.calibrate(textbook(SMALL_SCALES))
    server, network = cluster.levels
    assert (server.topology, cluster.sizes) == ("mesh", (8, 4))
    assert server.bandwidth_bytes_per_s == pytest.approx(25e9, rel=0.02)
    assert network.bandwidth_bytes_per_s == pytest.approx(12.5e9, rel=0.02)
    assert network.latency_us == pytest.approx(8, rel=0.05)
    assert not {"levels.server.bandwidth", "levels.network.bandwidth"} & set(cluster.calibration.assumed)
    assert errors(cluster, textbook([(64, 8), (16, 2)])).max() < 0.03


def test_spikes_do_not_move_the_fit():
    clean = textbook(SMALL_SCALES)
    spiked = clean.assign(time_us=clean.time_us * np.where(clean.index % 9 == 4, 8, 1))
    found = errors(sim.calibrate(spiked), clean)
    assert found.median() < 0.02
    assert found.max() < 0.15  # The spikes are 700 %.


def test_a_machine_that_overlaps_its_levels_is_predicted_at_large_sizes():
    """Each step between nodes hides one on the mesh, and one more on the mesh is left over.

    Levels that take turns on a faster network give the same times at large sizes, so the rate stays open.
    """

    def pipelined(scales):
        table = textbook(scales).assign(op="all_gather")
        block = table.bytes / table.nodes / table.ranks_per_node
        return table.assign(time_us=20 + (table.nodes - 1) * (8 + block / 12.5e3) + 1 + block / 25e3)

    cluster = sim.calibrate(pipelined(SMALL_SCALES), topology="mesh")
    assert "levels.network.bandwidth" in cluster.calibration.assumed
    assert errors(cluster, pipelined([(32, 8)]).query("bytes >= 2**30")).max() < 0.05


def test_broadcast_on_a_switch_is_a_chain():
    """The ports are of 300 GB/s, which a scatter and an all-gather at the measured speed would exceed."""
    table = family("superbench_a100").query("bytes >= 2**26")
    broadcast = table[table.op == "broadcast"]
    assert errors(sim.calibrate(table[table.op == "all_reduce"]), broadcast).median() < 0.1
    assert sim.calibrate(broadcast).levels[0].bandwidth_bytes_per_s <= 300e9


def test_two_ranks_faster_than_any_mesh_link_are_on_a_switch():
    table = pd.DataFrame([(1, 2, "all_reduce", GIB, GIB / 180e3)], columns=COLUMNS)
    assert sim.calibrate(table).levels[0].topology == "switch"


def test_small_sizes_alone_leave_the_bandwidth_assumed():
    small = textbook([(1, 8)]).query("bytes <= 2**22")
    assert "levels.server.bandwidth" in sim.calibrate(small).calibration.assumed


def test_large_sizes_alone_do_not_pass_for_the_floor():
    table = family("superbench_a100").query("op == 'all_reduce'")
    assert errors(sim.calibrate(table[table.bytes >= 2**26]), table[table.bytes <= 2**12]).median() < 0.7


def test_the_order_of_the_rows_makes_no_difference():
    assert sim.calibrate(family("aws_p5_h100").sample(frac=1, random_state=0), "dgx-h100") == calibrated(
        "aws_p5_h100"
    )


def test_assumed_links_within_a_node_hold_back_no_operation():
    table = family("orcd_b200").query("nodes == 2")
    assert errors(sim.calibrate(table, "dgx-b200"), table[table.bytes >= 4 * GIB]).max() < 0.1


def test_alignment_is_found_on_ascend():
    assert calibrated("ascend_910b_alltoall").levels[0].alignment_bytes == 128 * 1024 // 8


@pytest.mark.parametrize(
    ("name", "assumed", "fitted"),
    [("polaris_a100", "server", "network"), ("ascend_910b_alltoall", "network", "server")],
)
def test_a_level_that_was_not_seen_is_assumed(name, assumed, fitted):
    keys = calibrated(name).calibration.assumed
    assert f"levels.{assumed}.bandwidth" in keys
    assert f"levels.{fitted}.bandwidth" not in keys


def test_the_file_is_the_cluster_and_validate_is_run(tmp_path):
    table = family("aws_p5_h100")
    cluster = sim.calibrate(table, "dgx-h100", out=tmp_path / "c.yaml")
    assert load_cluster(tmp_path / "c.yaml") == cluster == Cluster.parse(cluster.written())
    heading = " ".join(line for line in (tmp_path / "c.yaml").read_text().splitlines() if line[:1] == "#")
    assert cluster.calibration.assumed and all(key in heading for key in cluster.calibration.assumed)
    row = sim.run({"cluster": tmp_path / "c.yaml", "collective": {"op": "all_reduce", "size": GIB}}).iloc[0]
    point = table[table.bytes == GIB].drop(columns="time_us")
    assert set(sim.validate_collectives(cluster, point).predicted_us) == {row.time_us}
    assert row.message == ""


def time_us(keys, **more):
    return sim.run({"cluster": keys, "collective": {"op": "all_gather", "size": 4 * GIB}, **more}).time_us[0]


def test_predictions_follow_the_links():
    keys = load_cluster(FORMAT_1).written()
    halved = [level | {"bandwidth": f"{float(level['bandwidth'][:-5]) / 2} GB/s"} for level in keys["levels"]]
    assert time_us(keys | {"levels": halved}) == pytest.approx(2 * time_us(keys), rel=0.01)
    slow = {"slow_links": [{"ranks": [1], "level": "network", "factor": 0.5}]}
    assert time_us(keys, faults=slow) > 1.5 * time_us(keys)


@pytest.mark.parametrize(
    ("point", "reason"),
    [
        ((16, 4, "all_gather", GIB), "all_gather was measured on 1 to 2 nodes"),
        ((1, 2, "all_gather", 16 * GIB), "all_gather was measured with 4 ranks per node, at 64 B to 8 GiB"),
        ((2, 4, "broadcast", GIB), "broadcast was not measured"),
    ],
)
def test_a_row_outside_the_range_says_so(point, reason):
    cluster = load_cluster(FORMAT_1).written() | {"nodes": point[0], "ranks_per_node": point[1]}
    row = sim.run({"cluster": cluster, "collective": {"op": point[2], "size": point[3]}}).iloc[0]
    assert (row.status, row.message) == ("ok", f"outside the calibrated range: {reason}")


def test_a_stored_file_keeps_its_meaning():
    record = load_cluster(FORMAT_1).calibration
    found = errors(FORMAT_1, family("snellius_h100"))
    assert [found.median(), found.quantile(0.9)] == pytest.approx(
        [record.median_error, record.p90_error], abs=1e-3
    )


def test_a_newer_format_is_refused_before_its_keys(tmp_path):
    (tmp_path / "c.yaml").write_text("novelty: 1\n" + FORMAT_1.read_text().replace("format: 1", "format: 3"))
    with pytest.raises(sim.InputError, match=r"c.yaml:\d+: calibration.format: the file has format 3"):
        load_cluster(tmp_path / "c.yaml")


def test_validation_keeps_the_tables_index_and_order():
    points = [(3, 2, "AllReduce", 5), (1, 1, "reduce", 8), (3, 2, "all_reduce", 5)]
    table = pd.DataFrame(points, columns=COLUMNS[:4], index=[7, 7, 2])
    table["nodes"] = np.array(list(table.nodes.to_numpy()), dtype=object)
    found = sim.validate_collectives("atlas-a2", table)
    assert found[COLUMNS[:4]].equals(table)
    assert found.predicted_us.iloc[0] == found.predicted_us.iloc[2] > 0


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (textbook([(1, 2)]).drop(columns="nodes"), "no column nodes"),
        (textbook([(1, 2)]).assign(time_us=np.nan), "row 0, time_us: expected a time above 0"),
        (textbook([(1, 2)]).assign(op="gossip"), "row 0, op: unknown operation"),
        (textbook([(1, 1)]), "nothing to fit"),
        (5, "expected paths"),
    ],
)
def test_bad_tables(table, message):
    with pytest.raises(sim.InputError, match=message):
        sim.calibrate(table)


@settings(max_examples=5)
@given(
    st.lists(
        st.tuples(
            st.integers(1, 5),
            st.integers(2, 9),
            st.sampled_from(OPS),
            st.integers(1, 1 << 40),
            st.floats(1e-3, 1e9),
        ).map(lambda row: row if row[0] < 5 else (2, 1, *row[2:])),
        min_size=1,
        max_size=4,
    )
)
def test_any_rows_give_a_cluster_that_runs(rows):
    table = pd.DataFrame(rows, columns=COLUMNS)
    cluster = sim.calibrate(table)
    assert Cluster.parse(cluster.written()) == cluster
    assert np.isfinite(errors(cluster, table)).all()
