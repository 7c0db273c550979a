"""Order on streams, cohorts, and the device's costs and limits."""

import numpy as np
import pytest
from pytest import approx

import sim
from sim.collectives.request import make_request
from sim.engine.graph import Compute, Operation
from sim.engine.simulate import simulate
from sim.groups.cohort import Cohort
from sim.scenario.scenario import Scenario
from tests.build import MIB, cluster, level, row, time_us, wire_us

S = 8 * MIB
GATHER = {"op": "all_gather", "size": S, "algorithm": "hierarchical"}


def test_streams_run_side_by_side_and_after_orders_them():
    ops = [{"name": "a", "compute": "3 ms"}, {"compute": "2 ms", "stream": "side", "repeat": 2}]
    assert time_us(cluster=cluster(level(2)), ops=ops) == 4000
    ops[1]["after"] = "a"
    assert time_us(cluster=cluster(level(2)), ops=ops) == 7000


def test_operations_match_by_group():
    keys = {"cluster": cluster(level(8)), "groups": {"low": [0, 1, 2, 3], "high": [4, 5, 6, 7]}}
    ops = [GATHER | {"group": "high"}, GATHER | {"group": "low"}, GATHER]
    assert time_us(**keys, ops=ops) == approx(wire_us(S / 4) + wire_us(S / 8))


def test_after_an_operation_of_other_ranks_waits_for_its_end():
    keys = {"cluster": cluster(level(4)), "groups": {"low": [0, 1], "high": [2, 3]}}
    ops = [
        {"name": "a", "compute": "1 ms", "group": "low"},
        {"compute": "2 ms", "group": "high", "after": ["a"]},
    ]
    assert time_us(**keys, ops=ops) == 3000


def test_a_deadlock_names_its_cycle():
    ops = [
        {"name": "a", "compute": "1 us", "after": ["c"]},
        {"name": "b", "compute": "1 us"},
        {"name": "c", "compute": "1 us", "stream": "side", "after": ["b"]},
    ]
    for device in ("ideal", "a2"):
        with pytest.raises(sim.InputError, match="'a' waits for 'c' waits for 'b' waits for 'a'"):
            time_us(cluster=cluster(level(2), device=device), ops=ops)


def test_many_buckets_in_flight_with_uneven_latencies_finish():
    machine = cluster(level(4, latency_us=0.1), level(3, "switch", latency_us=40))
    ops = [{"op": "all_reduce", "size": (index + 1) * 10**5, "stream": f"s{index}"} for index in range(12)]
    alone_us = [time_us(cluster=machine, ops=[op]) for op in ops]
    assert max(alone_us) < time_us(cluster=machine, ops=ops) < sum(alone_us)


def test_a_send_between_cohorts_is_a_rendezvous_of_their_clocks():
    faults = {"late_ranks": [{"ranks": [1], "delay": "70 us"}]}
    setting = Scenario.parse(
        {"cluster": cluster(level(2), level(2)), "faults": faults, "ops": [GATHER]}
    ).setting()
    first, second = Cohort(np.array([0, 1])), Cohort(np.array([2, 3]))
    request = make_request("send_recv", 10**6, 1, 2, pairs=[(0, 1)])
    message = setting.collective(request, setting.groups.place(np.array([[0, 2], [1, 3]])))
    operations = [
        Operation("produce", first, Compute(10.0)),
        Operation("prepare", second, Compute(30.0)),
        Operation("send", Cohort.paired(first, second), message),
        Operation("consume", second, Compute(5.0)),
    ]
    ends = simulate(operations, setting.network).ends[operations[-1]]
    assert ends.tolist() == approx([30 + 100 + 5, 80 + 100 + 5])


def test_each_device_cost_counts():
    def with_device(**device):
        scatter = {"op": "reduce_scatter", "size": S}
        return time_us(cluster=cluster(level(4), device=device), collective=scatter, algorithm="hierarchical")

    ideal_us = wire_us(S / 4)
    assert with_device() == approx(ideal_us)
    assert with_device(launch="7 us") == approx(ideal_us + 7)
    assert with_device(notify="1 us") == approx(ideal_us + 2 * 2)  # A fork and a join of two more streams.
    assert with_device(reduce_bandwidth="100 GB/s") == approx(ideal_us + wire_us(3 * S / 4, 100))
    assert with_device(task="1 us") >= ideal_us + 1 + 3  # A write, then a reduce for each peer.
    assert with_device(copy_bandwidth="100 GB/s") == approx(ideal_us + wire_us(S + S / 4, 100))


def test_size_zero_costs_only_the_launch():
    machine = cluster(level(4, latency_us=9), level(1), device={"launch": "5 us", "task": "1 us"})
    found = row(cluster=machine, collective={"op": "all_reduce", "size": 0})
    assert (found["time_us"], found["busbw_gb_per_s"], found["bound_us"]) == (5, 0, 0)


def on_both_levels(**device):
    """Two collectives that share no link, on streams of their own."""
    ops = [GATHER | {"group": kind, "stream": kind, "name": kind} for kind in ("tp", "dp")]
    machine = cluster(level(4), level(4), device=device)
    return sim.run({"cluster": machine, "parallel": {"tp": 4}, "ops": ops}).iloc[0]


@pytest.mark.parametrize("resource", ["streams", "events", "notifies"])
def test_operations_wait_for_a_resource_and_never_fit_without_it(resource):
    free = on_both_levels()
    assert free["time_us"] == approx(wire_us(S / 4))
    assert on_both_levels(**{resource: free[resource]})["time_us"] == free["time_us"]
    tight = on_both_levels(**{resource: free[resource] - 1})
    assert (tight["time_us"], tight[resource]) == (approx(2 * wire_us(S / 4)), free[resource] / 2)
    need = free[resource] // 2
    never = on_both_levels(**{resource: need - 1})
    assert never["status"] == "over_budget"
    assert (
        never["message"]
        == f"operation 'tp' needs {need} {resource} on a rank, and the device's limit is {need - 1}"
    )


@pytest.mark.parametrize(("depth", "stall_us"), [(100, 0), (10, 0), (4, 600), (1, 900)])
def test_a_full_queue_stalls_what_is_enqueued_after_it(depth, stall_us):
    ops = [{"compute": "100 us", "repeat": 10}, {"compute": "5 ms", "stream": "side"}]
    assert time_us(cluster=cluster(level(2), device={"queue_depth": depth}), ops=ops) == approx(
        5000 + stall_us
    )


def test_watching_every_step_changes_no_time():
    ops = [{"op": "all_reduce", "size": S, "repeat": 3}, GATHER | {"stream": "side"}, {"compute": "1 ms"}]
    machine = cluster(level(4, latency_us=1), level(5, "ring", latency_us=2), device="a2")
    scenario = Scenario.parse({"cluster": machine, "ops": ops, "faults": {"bandwidth_jitter": 0.2}})
    setting, seen = scenario.setting(), []
    operations = scenario.workload.lower(setting).operations
    watched = simulate(operations, setting.network, seen.append)
    assert watched.time_us == approx(simulate(operations, setting.network).time_us, rel=1e-9)
    assert max(np.max(observation.end) for observation in seen) == watched.time_us
