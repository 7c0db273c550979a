"""Routes, shares and faults, against times worked out from the timing model."""

import pytest
from pytest import approx

from sim import InputError
from tests.astra import name_of, scenario_of
from tests.build import MIB, cluster, level, row, time_us, wire_us
from tests.reference import vectors

S = 8 * MIB


def send(*pairs, size=S, **more):
    return {"op": "send_recv", "size": size, "pairs": [list(pair) for pair in pairs], **more}


def flat(template):
    return {"name": "flat", "levels": template}


@pytest.mark.parametrize(
    "reference", [r for r in vectors("peers/astra-sim.jsonl") if r["group"] == "wire_only"], ids=name_of
)
def test_matches_astra_sim_on_the_wires(reference):
    assert time_us(**scenario_of(reference)) == approx(reference["simulated_us"], rel=1e-3)


def test_a_mesh_has_a_link_per_peer_and_a_switch_one_port():
    gather = {"op": "all_gather", "size": S}
    on_mesh = time_us(cluster=cluster(level(8, "mesh")), collective=gather, algorithm=flat("mesh"))
    on_switch = time_us(cluster=cluster(level(8, "switch")), collective=gather, algorithm=flat("mesh"))
    assert on_mesh == approx(wire_us(S / 8))
    assert on_switch == approx(7 * wire_us(S / 8))


def test_a_ring_relays_the_shorter_way_and_pays_its_latency_once():
    ring = cluster(level(8, "ring", latency_us=3))
    assert time_us(cluster=ring, collective=send((0, 3), (1, 2))) == approx(3 + 2 * wire_us(S))
    assert time_us(cluster=ring, collective=send((3, 0), (1, 2))) == approx(3 + wire_us(S))
    assert time_us(cluster=ring, collective=send((0, 6), (1, 2))) == approx(3 + wire_us(S))


def test_a_switch_joins_ranks_directly_and_other_levels_in_turn():
    inner = level(2, "mesh", gb_per_s=1, latency_us=1)
    direct = time_us(cluster=cluster(inner, level(2, "switch", latency_us=5)), collective=send((0, 3)))
    in_turn = time_us(cluster=cluster(inner, level(2, "mesh", latency_us=5)), collective=send((0, 3)))
    assert direct == approx(5 + wire_us(S))
    assert in_turn == approx(1 + 5 + wire_us(S, 1))


def test_an_uplink_is_shared_by_the_ranks_that_use_it():
    machine = cluster(level(4), level(2, "switch", oversubscription=2))
    assert time_us(cluster=machine, collective=send((0, 4))) == approx(wire_us(S))
    assert time_us(cluster=machine, collective=send((0, 4), (1, 5), (2, 6))) == approx(1.5 * wire_us(S))
    everyone = row(
        cluster=machine, parallel={"tp": 4}, collective={"op": "all_gather", "size": S, "group": "dp"}
    )
    assert everyone["time_us"] == approx(2 * wire_us(S / 2)) == everyone["bound_us"]


def test_a_link_runs_at_its_slower_end():
    faults = {"slow_links": [{"ranks": [1], "factor": 0.5}, {"ranks": [2], "factor": 0.25}]}
    for topology in ("mesh", "switch", "ring"):
        machine = cluster(level(4, topology))
        assert time_us(cluster=machine, faults=faults, collective=send((0, 1))) == approx(2 * wire_us(S))
        assert time_us(cluster=machine, faults=faults, collective=send((1, 2))) == approx(4 * wire_us(S))
        assert time_us(cluster=machine, faults=faults, collective=send((3, 0))) == approx(wire_us(S))


def test_a_late_rank_holds_up_only_those_that_meet_it():
    faults = {"late_ranks": [{"ranks": [3], "delay": "50 us"}]}
    machine = cluster(level(4))
    assert time_us(cluster=machine, faults=faults, collective=send((0, 1))) == approx(wire_us(S))
    assert time_us(cluster=machine, faults=faults, collective=send((0, 3))) == approx(50 + wire_us(S))


def test_jitter_follows_its_seed_and_stays_in_its_range():
    def jittered(seed):
        faults = {"bandwidth_jitter": 0.1, "seed": seed}
        return time_us(cluster=cluster(level(8)), faults=faults, collective={"op": "all_gather", "size": S})

    assert jittered(1) == jittered(1) != jittered(2)
    assert wire_us(S / 8) < jittered(1) <= wire_us(S / 8) / 0.9


def test_efficiency_follows_the_curve_by_size_and_operation():
    curve = {"default": {"1 MiB": 0.2, "16 MiB": 0.8}, "all_gather": 0.5}
    machine = cluster(level(2, efficiency=curve))
    for size, share in ((1024, 0.2), (4 * MIB, 0.4), (64 * MIB, 0.8)):
        assert time_us(cluster=machine, collective=send((0, 1), size=size)) == approx(wire_us(size) / share)
    assert time_us(cluster=machine, collective={"op": "all_gather", "size": S}) == approx(
        wire_us(S / 2) / 0.5
    )


def test_overlapping_steps_share_a_link_equally_and_latency_holds_none():
    machine = cluster(level(2, latency_us=100))
    ops = [send((0, 1), stream="a"), send((0, 1), size=3 * S, stream="b")]
    assert time_us(cluster=machine, ops=ops) == approx(100 + 4 * wire_us(S))
    ops[1]["pairs"] = [[1, 0]]
    assert time_us(cluster=machine, ops=ops) == approx(100 + 3 * wire_us(S))


def test_a_rival_that_comes_midway_slows_only_what_is_left():
    long = send((0, 1), size=10**7, name="long")
    ops = [long, {"compute": "400 us", "stream": "b"}, send((0, 1), size=10**6, stream="b", name="short")]
    ops.append({"compute": "1 ms", "stream": "b"})
    assert time_us(cluster=cluster(level(2)), ops=ops) == approx(400 + 2 * 100 + 1000)
    assert time_us(cluster=cluster(level(2)), ops=ops[:3]) == approx(1000 + 100)


def test_four_rings_at_once_never_beat_the_wire():
    ring = {"op": "all_reduce", "size": S, "algorithm": flat("ring")}
    ops = [ring | {"stream": f"s{index}"} for index in range(4)]
    assert time_us(cluster=cluster(level(8, "ring")), ops=ops) == approx(4 * 14 * wire_us(S / 8))


def test_placement_decides_whether_groups_contend():
    def both(topology):
        ops = [{"op": "all_gather", "size": S, "group": kind, "stream": kind} for kind in ("tp", "dp")]
        return time_us(cluster=cluster(level(4, topology)), parallel={"tp": 2}, ops=ops)

    assert both("mesh") == approx(wire_us(S / 2))
    assert both("switch") == approx(2 * wire_us(S / 2))


def test_a_long_ring_with_one_slow_link_goes_at_its_pace():
    faults = {"slow_links": [{"ranks": [700], "factor": 0.5}]}
    machine, gather = cluster(level(2048, "ring", latency_us=1)), {"op": "all_gather", "size": 2048 * MIB}
    assert time_us(cluster=machine, faults=faults, collective=gather, algorithm=flat("ring")) == approx(
        2047 * (1 + 2 * wire_us(MIB))
    )


def test_huge_sizes_and_times_are_exact():
    size = 2**45 + 2
    found = row(cluster=cluster(level(2, gb_per_s=1)), collective=send((0, 1), size=size))
    assert (found["size_bytes"], found["time_us"]) == (size, approx(size / 1e3, rel=1e-15))


@pytest.mark.parametrize(("template", "limit"), [("ring", "rank-steps"), ("mesh", "link crossings")])
def test_work_past_a_limit_is_refused(template, limit):
    with pytest.raises(InputError, match=limit):
        time_us(
            cluster=cluster(level(8), level(20_000, "switch")),
            faults={"bandwidth_jitter": 0.1},
            collective={"op": "all_gather", "size": "1 GiB"},
            algorithm=flat(template),
        )
