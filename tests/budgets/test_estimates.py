import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from sim.budgets.call import HCCL_DEVICES, HCCL_OPS
from sim.budgets.tasks import TaskBudget, task_budget
from tests.reference import vectors

TERMS = set(TaskBudget._fields)
A2_ALL_REDUCE = {"device": "a2", "op": "allreduce", "servers": 4, "devices_per_server": 8}


def rows(kind):
    faults = [row for row in vectors("budgets/faults.jsonl") if row["kind"] == kind]
    return vectors(f"budgets/{kind}.jsonl") + faults


def inputs(row, outputs):
    return {key: row[key] for key in row.keys() - {"id", "kind", "fault", "upstream", *outputs}}


@pytest.mark.parametrize("kind", ["tasks", "tasks_950"])
def test_reference_tasks(kind):
    for row in rows(kind):
        assert sim.estimate_tasks(**inputs(row, TERMS)) == row["tasks"], row
        budget = task_budget(**inputs(row, TERMS))._asdict()
        assert all(budget[term] == row[term] for term in TERMS & row.keys()), row


def test_reference_sub_streams():
    for row in rows("streams"):
        count = sim.estimate_sub_streams(**inputs(row, ["sub_streams"]))
        assert type(count) is int and count == row["sub_streams"], row


def test_reference_workspace():
    for row in rows("workspace"):
        try:
            answer = sim.estimate_workspace(**inputs(row, ["workspace_bytes", "error"]))
        except sim.InputError as error:
            answer = error.rule
        assert answer == row.get("error", row.get("workspace_bytes")), row


def test_synchronisation_tasks():
    # Two phases: 3 on the main stream and 2 on the sub-stream for each of 6, and 2 + 2 for each of 4 slices.
    assert task_budget(**A2_ALL_REDUCE, sub_streams=6).sync_tasks == 2 * 5 * 6
    sliced = task_budget(**A2_ALL_REDUCE, sub_streams=6, bytes="1 GiB", pipeline_enabled=True)
    assert sliced.sync_tasks == 2 * (5 * 6 + 4 * 4)


@pytest.mark.parametrize("option", ["enable", 1, True, "TRUE"])
def test_the_deterministic_option_in_each_spelling(option):
    # 49 reduce steps in a server instead of 7, at 11 tasks each.
    plain = sim.estimate_tasks(**A2_ALL_REDUCE, bytes=2**20)
    assert sim.estimate_tasks(**A2_ALL_REDUCE, bytes=2**20, deterministic=option) == plain + 42 * 11


def test_our_own_names_for_operations():
    assert sim.estimate_tasks(**A2_ALL_REDUCE | {"op": "all_reduce"}, sub_streams=6) == 234


@given(st.sampled_from(HCCL_DEVICES), st.sampled_from(HCCL_OPS), st.integers(1, 40), st.integers(1, 16))
def test_no_estimate_underflows(device, op, servers, devices):
    call = {"device": device, "op": op, "servers": servers, "devices_per_server": devices, "bytes": 2**33}
    sub_streams = sim.estimate_sub_streams(**call)
    assert 0 <= sub_streams <= devices + 3
    assert sim.estimate_tasks(**call, sub_streams=sub_streams) > 0


@pytest.mark.parametrize(
    ("estimate", "call", "words"),
    [
        (sim.estimate_tasks, A2_ALL_REDUCE | {"device": "h100"}, "unknown device"),
        (sim.estimate_tasks, A2_ALL_REDUCE | {"server": 2}, "did you mean 'servers'"),
        (sim.estimate_tasks, A2_ALL_REDUCE | {"servers": -1}, "servers"),
        (sim.estimate_tasks, {"device": "a2", "op": "allreduce"}, "give servers"),
        (sim.estimate_tasks, {"device": "950", "op": "allreduce"}, "ranks"),
        (sim.estimate_sub_streams, A2_ALL_REDUCE | {"mode": "online", "aiv": "aiv"}, "no closed form"),
        (
            sim.estimate_workspace,
            {"device": "a2", "op": "allreduce", "ranks": 8, "count": 2**35, "dtype": "int8"},
            "past HCCL's limit",
        ),
    ],
)
def test_bad_calls(estimate, call, words):
    with pytest.raises(sim.InputError, match=words):
        estimate(**call)
