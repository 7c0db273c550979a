"""Each figure that a calibration can set, against a time worked out by hand."""

import re

import pytest
import yaml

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
        ({"outer": {"alignment": 64, "unaligned_efficiency": 0.5}}, 1200),
        ({"outer": {"alignment": 128, "unaligned_efficiency": 0.5}}, 2200),
        ({"device": {"launch": "5 us", "launch_by_op": {"all_gather": "7 us"}}}, 1207),
        ({"device": {"launch": "5 us", "floor": "1 ms"}}, 1205),
        ({"device": {"launch": "5 us", "floor": "1 ms", "floor_by_op": {"AllGather": "2 ms"}}}, 2000),
    ],
)
def test_time(keys, time_us):
    assert run(**keys).time_us == pytest.approx(time_us)


@pytest.mark.parametrize(("key", "value"), [("chained", True), ("chained", False), ("ring_traffic", 0.5)])
def test_a_removed_key_is_refused_with_a_rule_that_runs(key, value):
    with pytest.raises(sim.InputError, match=f"cluster.levels.network.{key}: `{key}` was removed") as error:
        run(outer={key: value})
    rule = yaml.safe_load(re.search(r"\{.*\}", str(error.value))[0])
    assert run(rule["op"][0], algorithm=[rule]).status == "ok"


def with_protocol(**protocol):
    return [{"use": "hierarchical", "protocol": protocol}]


@pytest.mark.parametrize(
    ("protocol", "time_us"),
    [
        ({}, 2205),
        ({"payload_share": 0.5}, 4405),
        ({"levels": {"network": {"efficiency": 0.25}}}, 4205),
        ({"levels": {"network": {"scaling": {2: 0.5, 4: 1}}}}, 4205),
        ({"levels": {"network": {"scaling": 10}}}, 1205),  # Nothing beats the wire.
        ({"levels": {"server": {"latency": "3 us"}}}, 2208),
        ({"launch": 0}, 2200),
        ({"floor": "3 ms"}, 3000),
    ],
)
def test_a_protocol_holds_for_its_rule_alone(protocol, time_us):
    keys = {
        "outer": {"efficiency": 0.5},
        "device": {"launch": "5 us"},
        "algorithm": with_protocol(**protocol),
    }
    assert run(**keys).time_us == pytest.approx(time_us)
    assert run(**keys, scenario={"algorithm": "hierarchical"}).time_us == pytest.approx(2205)


@pytest.mark.parametrize(
    ("limits", "fits"),
    [
        ({"max_size_per_rank": MB}, True),
        ({"max_size_per_rank": MB - 1}, False),
        ({"min_nodes": 2, "max_nodes": 2}, True),
        ({"min_nodes": 3}, False),
        ({"max_nodes": 1}, False),
        ({"min_ranks_per_node": 4}, True),
        ({"min_ranks_per_node": 5}, False),
    ],
)
def test_the_ranges_of_a_rule(limits, fits):
    rules = [{**limits, "use": "flat"}, {"use": "hierarchical"}]
    assert run(algorithm=rules).algorithm_used == ("flat" if fits else "hierarchical")


@pytest.mark.parametrize("nodes", [1, 2])
def test_an_uneven_group_has_its_nodes_counted(nodes):
    rules = [{"min_nodes": 2, "use": "flat", "protocol": {"floor": "1 s"}}]
    row = run(algorithm=rules, absent=[1] if nodes == 2 else [1, 4, 5, 6, 7])
    assert (row.time_us == pytest.approx(1e6)) == (nodes == 2)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"protocol": {"levels": {"netwrok": {}}}}, "protocol.levels.netwrok: unknown level"),
        ({"protocol": {"payload_share": 1.5}}, "protocol.payload_share"),
        ({"min_nodes": 4, "max_nodes": 2}, "max_nodes: this is below min_nodes"),
        ({"min_size_per_rank": 4, "max_size_per_rank": 2}, "max_size_per_rank: this is below"),
    ],
)
def test_a_bad_rule_is_refused(rule, message):
    with pytest.raises(sim.InputError, match=f"cluster.algorithm.0.{message}"):
        run(algorithm=[{"use": "flat", **rule}])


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
