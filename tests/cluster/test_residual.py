"""The residual of a calibrated cluster, against times worked out by hand."""

import pytest

import sim
from sim.cluster.calibration import TESTED_ERRORS

MIB = 1 << 20
LEVELS = [
    {
        "name": "server",
        "size": 8,
        "topology": "mesh",
        "bandwidth": "50 GB/s",
        "latency": "2 us",
        "efficiency": 0.8,
    },
    {"name": "network", "size": 2, "topology": "switch", "bandwidth": "25 GB/s", "latency": "8 us"},
]
PHYSICS = {"levels": LEVELS, "device": "a2", "algorithm": "hierarchical"}
RANGES = {"nodes": [2, 2], "ranks_per_node": [8, 8], "size": ["1 MiB", "1 GiB"]}


def calibrated(factors, schedule="hierarchical", op="all_gather"):
    residual = {"op": op, "nodes": 2, "ranks_per_node": 8, "level": "network", "factors": {schedule: factors}}
    record = {"format": 2, "machine": "plain mesh", "rows": 2, "median_error": 0, "p90_error": 0}
    record |= {"measured": {op: RANGES}, "algorithm": "hierarchical", "residual": [residual]}
    return PHYSICS | {"calibration": record}


def row(cluster, size=16 * MIB, op="all_gather", nodes=2, **more):
    scenario = {"cluster": cluster | {"nodes": nodes}, "collective": {"op": op, "size": size}, **more}
    return sim.run(scenario).iloc[0]


def factor(cluster, **point):
    return row(cluster, **point).time_us / row(PHYSICS, **point).time_us


DOUBLE = calibrated({"1 MiB": 2, "1 GiB": 2})


def test_it_is_a_straight_line_on_logarithmic_axes():
    cluster = calibrated({"4 MiB": 1, "256 MiB": 8})
    assert [factor(cluster, size=n * MIB) for n in (1, 16, 64, 4096)] == pytest.approx([1, 2, 4, 8])


def test_it_belongs_to_the_library():
    assert factor(DOUBLE, algorithm="hierarchical") == pytest.approx(2)
    assert factor(DOUBLE, algorithm="omnipipe") == 1
    assert factor(DOUBLE, algorithm={"name": "hierarchical", "chunks": 2}) == 1
    assert row(DOUBLE | {"algorithm": "flat"}).time_us == row(PHYSICS, algorithm="flat").time_us


def test_it_fades_with_the_scale_and_stays_on_its_level():
    found = [factor(DOUBLE, nodes=nodes, size=1 << 30) for nodes in (1, 4, 64, 2048)]
    assert found == pytest.approx([1, 2**0.99, 2**0.75, 1])


def test_a_residual_of_small_sizes_says_nothing_of_large_ones():
    assert factor(calibrated({"1 KiB": 3, "1 MiB": 3}), size=1 << 30) == 1


def test_another_operation_borrows_it_only_for_the_same_schedule():
    assert factor(DOUBLE, op="all_reduce") == pytest.approx(2)
    other = calibrated({"1 MiB": 4, "1 GiB": 4}, schedule="flat")
    assert [factor(other), factor(other, op="all_reduce")] == pytest.approx([4, 1])
    assert factor(other, nodes=4) == pytest.approx(4 ** (0.25 * 0.99))


def test_it_scales_a_fault_and_work_that_contends():
    slow = {"slow_links": [{"ranks": [1], "level": "network", "factor": 0.5}]}
    assert factor(DOUBLE, faults=slow) == pytest.approx(2)
    ops = [{"op": "all_gather", "size": "16 MiB", "stream": stream} for stream in "ab"]
    one, other = (sim.run({"cluster": cluster, "ops": ops}).time_us[0] for cluster in (DOUBLE, PHYSICS))
    assert one == pytest.approx(2 * other)


def test_no_link_gets_above_its_rate():
    found = row(calibrated({"1 MiB": 1e-6, "1 GiB": 1e-6}), size=16e6)
    assert found.time_us == pytest.approx(1e6 / 25e3 + 2e6 / 50e3, rel=1e-4)
    assert found.time_us >= found.bound_us


@pytest.mark.parametrize(
    ("point", "test", "is_small"),
    [
        ({"nodes": 8}, "two_nodes", False),
        ({"nodes": 64}, "many_nodes", False),
        ({"nodes": 1}, "smaller_scales", False),
        ({"op": "all_reduce"}, "unmeasured_ops", False),
        ({"op": "all_reduce", "size": MIB}, "unmeasured_ops", True),
        ({"size": 1 << 33}, "larger_sizes", False),
        ({"size": 1024}, "smaller_sizes", True),
    ],
)
def test_a_row_outside_the_range_gives_the_tested_error(point, test, is_small):
    message = row(DOUBLE, **point).message
    assert message.startswith("outside the calibrated range: ")
    assert f"median error of {TESTED_ERRORS[test][is_small]:.0%} " in message


@pytest.mark.parametrize("factors", [{"1 MiB": 0}, {"big": 1}, {}, 3])
def test_a_slip_is_placed(factors):
    with pytest.raises(sim.InputError, match=r"calibration\.residual\.0\.factors"):
        row(calibrated(factors))


@pytest.mark.parametrize("library", ["hierarchical", "hccl"])
@pytest.mark.parametrize("algorithm", ["best", "hccl"])
def test_a_pasted_winner_keeps_its_time(library, algorithm):
    cluster = calibrated({"1 MiB": 2, "1 GiB": 2}, op="send_recv")
    cluster["calibration"]["algorithm"] = library
    cluster["calibration"]["residual"][0]["factors"]["flat"] = {"1 MiB": 2, "1 GiB": 2}
    first = row(cluster, op="send_recv", algorithm=algorithm)
    assert row(cluster, op="send_recv", algorithm=first.algorithm_used).time_us == first.time_us
    is_the_library = library in (algorithm, first.algorithm_used)
    assert factor(cluster, op="send_recv", algorithm=algorithm) == pytest.approx(2 if is_the_library else 1)
