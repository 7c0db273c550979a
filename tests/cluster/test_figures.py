"""Each figure that a calibration can set, against a time worked out by hand."""

import pytest

import sim

MB = 10**6


def run(op="all_gather", size=8 * MB, inner=None, outer=None, scenario=None, **keys):
    """On 2 × 4 ranks with blocks of 1 MB, an all-gather takes 1,000 us across and then 200 us within."""
    levels = [
        {"name": "server", "size": 4, "topology": "mesh", "bandwidth": "10 GB/s", **(inner or {})},
        {"name": "network", "size": 2, "topology": "switch", "bandwidth": "1 GB/s", **(outer or {})},
    ]
    cluster = {"levels": levels, "algorithm": "hierarchical", **keys}
    return sim.run({"cluster": cluster, "collective": {"op": op, "size": size}, **(scenario or {})}).iloc[0]


@pytest.mark.parametrize(
    ("keys", "time_us"),
    [
        ({}, 1200),
        ({"outer": {"efficiency": 0.5}}, 2200),
        ({"outer": {"efficiency": {"0.1 MB": 0.25, "10 MB": 1}}}, 2200),
        ({"outer": {"efficiency": {"default": 0.5, "all_gather": 0.25}}}, 4200),
        ({"inner": {"scaling": {2: 0.25, 8: 1}}}, 1400),
        ({"outer": {"efficiency": 0.5, "scaling": 10}}, 1200),  # Nothing beats the wire.
        ({"outer": {"ring_traffic": 1}}, 1950),  # 7/8 of the data enters a node in place of 1/2.
        ({"inner": {"chained": True}}, 1200),
        ({"outer": {"alignment": 64, "unaligned_efficiency": 0.5}}, 1200),
        ({"outer": {"alignment": 128, "unaligned_efficiency": 0.5}}, 2200),
        ({"device": {"launch": "5 us", "launch_by_op": {"all_gather": "7 us"}}}, 1207),
        ({"device": {"launch": "5 us", "floor": "1 ms"}}, 1205),
        ({"device": {"launch": "5 us", "floor": "1 ms", "floor_by_op": {"AllGather": "2 ms"}}}, 2000),
    ],
)
def test_time(keys, time_us):
    assert run(**keys).time_us == pytest.approx(time_us)


@pytest.mark.parametrize("op", ["broadcast", "reduce"])
@pytest.mark.parametrize(("chained", "time_us"), [(False, 1200), (True, 800)])
def test_a_chain_passes_the_data_once(op, chained, time_us):
    """8 MB take 800 us through a port. A scatter and an all-gather each pass 3/4 of them."""
    row = run(op, inner={"topology": "switch", "chained": chained}, outer={"size": 1})
    assert (row.time_us, row.bound_us) == pytest.approx((time_us, 800))


def test_the_floor_counts_from_each_ranks_own_start():
    late = {"faults": {"late_ranks": [{"ranks": [3], "delay": "300 us"}]}}
    assert run(device={"floor": "5 ms"}, scenario=late).time_us == pytest.approx(5300)


@pytest.mark.parametrize(
    ("keys", "used"),
    [
        ({}, "pipeline"),
        ({"size": 8 * MB - 16}, "flat"),
        ({"outer": {"size": 1}}, "flat"),
        ({"op": "all_reduce"}, "hierarchical"),
        ({"op": "broadcast"}, "flat"),  # The pipeline cannot run it.
        ({"scenario": {"algorithm": "omnipipe"}}, "omnipipe"),
    ],
)
def test_the_first_rule_that_fits_and_can_run_gives_the_default(keys, used):
    rules = [
        {"op": "all_reduce", "use": "hierarchical"},
        {"min_levels": 2, "min_size_per_rank": MB, "use": "pipeline"},
        {"use": "flat"},
    ]
    assert run(algorithm=rules, **keys).algorithm_used.startswith(used)
