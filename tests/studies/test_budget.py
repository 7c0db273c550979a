from pathlib import Path

import pytest

import sim
from sim.budgets.reservation import HcclOptions
from sim.scenario.study import Study
from sim.studies.budget import budget_study

RUNS_OUT = Path(__file__).parents[2] / "scenarios" / "budget-runs-out.yaml"
KIB, MIB = 2**10, 2**20


def scenario(device="a2", width=8, **keys):
    return {"cluster": {"preset": "atlas-a2", "nodes": 4, "ranks_per_node": width, "device": device}, **keys}


def answer(keys, **options):
    (only,) = budget_study(Study(keys), HcclOptions.parse(options))
    return only


def reserved(op="all_reduce", size=MIB, device="a2", width=8, ranks=None, **options):
    keys = scenario(device, width, collective={"op": op, "size": size, "group": "g" if ranks else "world"})
    return answer(keys | ({"groups": {"g": ranks}, "algorithm": "flat"} if ranks else {}), **options)[
        "operations"
    ][0]["reserved"]


def test_an_all_reduce_on_four_servers_of_eight():
    # 6 sub-streams; 20 diagnostics + 36 synchronisations + 140 in a server + 38 between; 4 MiB of scratch.
    expected = {"streams": 7, "tasks": 234, "sync_tasks": 60, "pipeline_slices": 0}
    assert reserved() == expected | {"workspace_bytes": 32 * KIB + 4 * MIB}


def test_each_option_changes_the_reservation():
    assert reserved(deterministic="enable")["tasks"] == 234 + 42 * 11
    assert reserved(deterministic="strict")["streams"] == 1 + 11
    assert [reserved(aiv="aiv")[key] for key in ("streams", "tasks")] == [1, 4]
    assert reserved(aiv="aiv_rdma")["tasks"] == 234 - 36
    assert reserved(size=64 * MIB, aiv="aiv_only")["workspace_bytes"] == 32 * KIB + 256 * MIB
    assert [reserved(size=128 * MIB, pipeline=True)[key] for key in ("streams", "pipeline_slices")] == [8, 4]
    assert [reserved("all_gather", offline=offline)["streams"] for offline in (False, True)] == [9, 7]


def test_hccl_counts_one_ranks_share_of_a_reduce_scatter():
    assert reserved("reduce_scatter", 32 * MIB)["workspace_bytes"] == 32 * KIB + 32 * MIB


def test_a_group_is_costed_on_its_own_servers():
    assert reserved(ranks=[0, 1, 8, 9])["tasks"] == 20 + 20 + 19
    assert reserved(ranks=[0, 1, 2, 8])["tasks"] == 20 + 3 * 19  # Uneven modules make one ring.


def test_a_server_of_sixteen_is_two_modules():
    assert [reserved(width=16, offline=offline)["streams"] for offline in (False, True)] == [7, 15]


@pytest.mark.parametrize(
    ("device", "streams"), [("310p", 1), ("910", 4), ("a3", 5), ("950", 7), ("ideal", 7)]
)
def test_every_device(device, streams):
    assert reserved(device=device)["streams"] == streams


def test_strict_needs_a_device_that_has_it():
    with pytest.raises(sim.InputError, match="deterministic: strict needs an a2 or an a3"):
        reserved(device="910", deterministic="strict")


def test_ranks_are_totalled_over_their_own_groups():
    call = {"op": "all_reduce", "size": MIB}
    ops = [
        call | {"group": "tp"},
        call | {"group": "tp", "size": 2 * MIB},
        call | {"group": "edge", "stream": "s"},
    ]
    keys = scenario(parallel={"tp": 8}, groups={"edge": [0, 8]}, ops=ops)
    result = answer(keys)
    tp, _, edge = (each["used"]["streams"] for each in result["operations"])
    both, others = result["ranks"]
    assert (both["ranks"].tolist(), both["groups"], others["groups"]) == ([0, 8], ["tp", "edge"], ["tp"])
    assert [each["reserved"]["streams"] for each in (both, others)] == [7 + 1, 7]
    assert both["reserved"]["workspace_bytes"] == 64 * KIB + 4 * (2 * MIB + MIB)
    assert [each["used"]["streams"] for each in (both, others)] == [tp + edge, tp]


def test_the_scenario_overlaps_then_takes_turns_then_does_not_fit():
    rows, answers = sim.run(RUNS_OUT, jobs=1), budget_study(Study(RUNS_OUT), HcclOptions())
    assert list(rows.status) == [each["status"] for each in answers] == ["ok", "ok", "over_budget"]
    assert rows.time_us[1] > 1.3 * rows.time_us[0]
    for name in ("streams", "notifies", "tasks"):
        assert [each["ranks"][0]["used"][name] for each in answers[:2]] == list(rows[name][:2])
    assert answers[2]["operations"][0]["used"]["streams"] > answers[2]["limits"]["streams"]
