"""Detail tables, against figures derived by hand."""

import pytest
from hypothesis import given, settings
from pytest import approx

from tests.detail_cases import MIB, busy_scenarios, details_of, level, traced_args, two_levels

SIZE = 64 * MIB


def column(rows, name):
    return [row.get(name) for row in rows]


@pytest.mark.parametrize(("inner", "outer"), [(2, 8), (8, 2), (1000, 1000)])
def test_levels_explain_the_gap_between_two_shapes(inner, outer):
    tables, time_us = details_of(
        two_levels(inner, outer, collective={"op": "all_reduce", "size": 64_000_000})
    )
    server, pod = tables["levels"]
    # Each rank sends (n - 1) / n of what it holds, out and back; a mesh does so on n - 1 links at once.
    server_bytes, pod_bytes = 2 * 64e6 * (inner - 1) / inner, 2 * 64e6 / inner * (outer - 1) / outer
    assert server["size_bytes"] == approx(inner * outer * server_bytes)
    assert pod["size_bytes"] == approx(inner * outer * pod_bytes)
    assert server["busy_us"] == approx(server_bytes / (inner - 1) / 50e3)
    assert pod["busy_us"] == approx(pod_bytes / 10e3)
    assert pod["active_us"] == approx(pod["busy_us"] + 5 * 2 * (outer - 1).bit_length())
    assert server["active_us"] + pod["active_us"] == approx(time_us)
    assert [server["link_use"], pod["link_use"]] == approx(
        [each["busy_us"] / time_us for each in (server, pod)]
    )
    assert (server["bottleneck"], pod["bottleneck"]) == (False, True)


@pytest.mark.parametrize("algorithm", ["omnipipe", "hierarchical", "pipeline", "flat"])
@pytest.mark.parametrize("faults", [{}, {"bandwidth_jitter": 0.2}])
def test_an_all_gather_brings_each_rank_what_it_lacks(algorithm, faults):
    scenario = two_levels(collective={"op": "all_gather", "size": SIZE}, algorithm=algorithm, faults=faults)
    tables, _ = details_of(scenario)
    assert sum(column(tables["levels"], "size_bytes")) == approx(31 * SIZE)


def test_a_relayed_transfer_counts_on_every_link():
    call = {"op": "send_recv", "size": MIB, "pairs": [[0, 3]]}
    tables, time_us = details_of({"cluster": {"levels": [level("ring", 8, "ring")]}, "collective": call})
    assert tables["levels"][0]["size_bytes"] == 3 * MIB
    assert tables["levels"][0]["link_use"] == approx(3 * MIB / (16 * 10e3 * time_us))


def test_an_oversubscribed_level_is_full_at_its_uplinks_rate():
    scenario = two_levels()
    scenario["cluster"]["levels"][1] |= {"oversubscription": 4, "latency": 0}
    steps = details_of(scenario)[0]["steps"]
    assert [row["link_use"] for row in steps if row.get("level") == "pod"] == approx([1] * 6)


def test_operations_that_share_links_each_lose_their_own_wire_time():
    ops = [{"name": name, "op": "send_recv", "size": 10**7, "stream": name} for name in "ab"]
    tables, time_us = details_of({"cluster": {"levels": [level("pod", 4)]}, "ops": ops})
    assert time_us == approx(2001)
    assert column(tables["operations"], "shared_us") == approx([1000, 1000])
    assert tables["levels"][0]["busy_us"] == approx(2000)


def test_groups_that_work_one_after_the_other_do_not_add_up_to_a_busy_level():
    ops = [
        {"name": "a", "op": "send_recv", "size": 10**7, "group": "first"},
        {"op": "send_recv", "size": 2 * 10**7, "group": "second", "after": "a"},
    ]
    groups = {"first": [0, 1], "second": [2, 3]}
    tables, time_us = details_of({"cluster": {"levels": [level("pod", 4)]}, "groups": groups, "ops": ops})
    assert (time_us, tables["levels"][0]["busy_us"]) == approx((3002, 2000))


def test_a_slow_link_names_its_rank_though_all_end_together():
    faults = {"slow_links": [{"ranks": [17], "level": "pod", "factor": 0.25}]}
    culprit, *others = details_of(two_levels(faults=faults))[0]["ranks"]
    assert (culprit["rank"], culprit["position"], culprit["slow_level"]) == (17, "server 1, pod 4", "pod")
    assert culprit["slow_links_us"] == approx(3 * 2 * SIZE / 4 * 7 / 8 / 10e3)
    assert set(column(others, "slow_links_us")) == {0}


@pytest.mark.parametrize(("topology", "slow"), [("mesh", 3), ("switch", 3), ("ring", 2), ("ring", 0)])
def test_a_slow_sender_receiver_or_relay_is_named(topology, slow):
    tables, _ = details_of(
        {
            "cluster": {"levels": [level("only", 8, topology)]},
            "collective": {"op": "send_recv", "size": 10**6, "pairs": [[0, 3]]},
            "faults": {"slow_links": [{"ranks": [slow], "factor": 0.5}, {"ranks": [6], "factor": 0.1}]},
        }
    )
    assert {row["rank"]: row["slow_links_us"] for row in tables["ranks"] if row["slow_links_us"]} == approx(
        {slow: 100}
    )


def test_a_late_rank_is_named_by_its_rank_where_places_are_absent():
    scenario = two_levels(faults={"late_ranks": [{"ranks": [9], "delay": "200 us"}]}, algorithm="flat")
    scenario["cluster"]["absent"] = [2, 3]
    first = details_of(scenario)[0]["ranks"][0]
    assert (first["rank"], first["position"], first["late_us"]) == (9, "server 3, pod 2", 200)


@settings(max_examples=60)
@given(busy_scenarios())
def test_the_tables_agree_with_each_other_and_with_a_plain_run(scenario):
    tables, time_us = details_of(scenario)
    steps, operations = tables["steps"], tables["operations"]
    assert max(column(operations, "end_us")) == approx(time_us, rel=1e-9)
    assert len(set(column(steps, "step"))) == sum(column(operations, "steps"))
    assert sum(column(operations, "size_bytes")) == approx(sum(column(tables["levels"], "size_bytes")))
    healthy = details_of(scenario | {"faults": {}})[0]["levels"]
    assert column(tables["levels"], "size_bytes") == approx(column(healthy, "size_bytes"))
    for row in tables["levels"]:
        assert row["busy_us"] <= row["active_us"] * (1 + 1e-9) <= time_us * (1 + 1e-8)
        assert 0 <= row["link_use"] <= 1
    assert all(0 <= row.get("link_use", 0) <= 1 + 1e-9 for row in steps)
    assert all(row["link_use"] <= row["busiest_use"] * (1 + 1e-9) <= 1 + 1e-9 for row in tables["links"])
    if len(operations) == 1 and scenario["ops"][0].get("op") in (None, "send_recv"):
        assert operations[0]["shared_us"] == 0


def test_branches_that_meet_on_a_port_show_their_loss_as_shared():
    def shared_us(shares_port):
        levels = [level("leaf", 4), level("spine", 4, shares_port=shares_port)]
        tables, _ = details_of(two_levels(algorithm="omnipipe", cluster={"levels": levels}))
        return tables["operations"][0]["shared_us"]

    assert shared_us(True) > 0 == shared_us(False)


def test_a_local_step_that_waits_for_the_engine_shows_the_wait_as_shared():
    """Two equal operations each begin with a copy, so the second waits for the whole of the first's."""
    scenario = two_levels(ops=[{"op": "all_gather", "size": SIZE, "stream": name} for name in "ab"])
    scenario["cluster"]["device"] = {"copy_bandwidth": "100 GB/s"}
    first, second, *_ = (row for row in details_of(scenario)[0]["steps"] if row["kind"] == "copy")
    assert (first["start_us"], first["shared_us"]) == (0, 0)
    assert second["shared_us"] == approx(first["end_us"]) == second["start_us"] != 0
    assert approx(first["end_us"]) in column(traced_args(scenario, 0, "copy"), "waited_us")
