"""Sizes and counts derived from tensor shapes. A size is a collective's whole buffer."""

from collections import Counter

import numpy as np
import pytest

from sim.engine.graph import collectives_in
from sim.scenario.scenario import Scenario
from tests.training_cases import llama, on_switches, tables_of

L, H, HEADS, KV, Z, F, V = 4, 256, 16, 4, 16, 512, 1024
B, S, M = 2, 128, 4
EXPERTS, TOP = 8, 2
DENSE = llama(L, H, HEADS, KV, F, V)
MOE = DENSE | {"model_type": "mixtral", "num_local_experts": EXPERTS, "num_experts_per_tok": TOP}
A = B * S * H * 2
ATTENTION = 2 * H * Z * (HEADS + KV)
LAYER = ATTENTION + 3 * H * F + 2 * H
ALL = L * LAYER + 2 * V * H + H
MINDSPEED = {"layout": "mindspeed"}


def keys_of(parallel, model=DENSE, **training):
    batch = {"global_batch": M * B * parallel.get("dp", 1), "micro_batch": B, "seq_len": S}
    return on_switches(model, parallel, **batch, **training)


def sent(groups, parallel, model=DENSE, **training):
    """Calls by (op, size) in the named kinds of group, without the scalars and norms."""
    calls = Counter()
    for row in tables_of(keys_of(parallel, model, **training))["traffic"]:
        if row["group"] in groups.split() and row["carries"] not in ("loss", "norm gradients", "counts"):
            calls[row["op"], row["size_bytes"]] += row["calls"]
    return calls


@pytest.mark.parametrize(("recompute", "per_layer"), [("none", 4), ("selective", 4), ("full", 6)])
def test_plain_tensor_parallel(recompute, per_layer):
    calls = sent("tp", {"tp": 4}, sequence_parallel=False, recompute=recompute)
    assert calls == {("all_reduce", A): M * (per_layer * L + 2)}


@pytest.mark.parametrize("overlap", [[], ["tp"]])
def test_sequence_parallel(overlap):
    calls = sent("tp", {"tp": 4}, overlap=overlap)
    assert calls == {("all_gather", A): M * (6 * L + 3), ("reduce_scatter", A): M * (4 * L + 2)}


def test_2d_tensor_parallel():
    x, y, n = 4, 2, B * S
    parallel = MINDSPEED | {"tp": x * y, "tp_2d": True, "nd1_dim1": x}
    assert sent("nd1_dim1", parallel) == {
        ("all_gather", n * H * 2 // y): M * L * 6,
        ("reduce_scatter", n * H * 2 // y): M * L * 4,
    }
    expected = Counter({("all_reduce", 4 * n // x): M * L * 4})
    for first, second in ((2 * F, F), (Z * (HEADS + 2 * KV), Z * HEADS)):
        for op, width, calls in [("reduce_scatter", first, 1), ("all_gather", first, 1)]:
            expected[op, n * width * 2 // x] += M * L * calls
        for op, width, calls in [("all_gather", second, 2), ("reduce_scatter", second, 1)]:
            expected[op, n * width * 2 // x] += M * L * calls
    assert sent("nd1_dim2", parallel) == expected
    assert sent("cp_2d", parallel) == {("send_recv", 2 * (n // y) * (KV // x) * Z * 2): M * L * 3 * (y - 1)}


def query_and_key_bytes(cp, tp=1):
    return (B * S // cp * heads // tp * Z * 2 for heads in (HEADS, KV))


def test_ring_and_its_windows():
    _, key = query_and_key_bytes(8, 2)
    assert sent("cp", {"tp": 2, "cp": 8}) == {("send_recv", 2 * key): M * L * 3 * 7}
    parallel = MINDSPEED | {"tp": 2, "cp": 8, "cp_algo": "megatron_cp_algo", "window_size": 4}
    assert sent("cp_ring_inter", parallel) == {("send_recv", 2 * key): M * L * 3 * 1}
    assert sent("cp_ring_intra", parallel) == {("send_recv", 2 * key): M * L * 3 * 6}


def test_ulysses_repeats_kv_heads_that_are_too_few():
    query, key = query_and_key_bytes(4)
    expected = {("all_to_all", query): M * L * 4, ("all_to_all", key): M * L * 4}
    assert sent("cp", {"cp": 4}, cp_algo="a2a") == expected
    assert sent("cp", {"cp": 8}, cp_algo="ulysses") == {("all_to_all", query // 2): M * L * 8}


def test_hybrid_context_parallel():
    query, key = query_and_key_bytes(8)
    parallel = MINDSPEED | {"cp": 8, "cp_algo": "hybrid_cp_algo", "ulysses_degree": 2}
    assert sent("cp_ulysses", parallel) == {("all_to_all", query): M * L * 4, ("all_to_all", key): M * L * 4}
    assert sent("cp_ring", parallel) == {("send_recv", 2 * key): M * L * 3 * 3}


@pytest.mark.parametrize("imbalance", [1, 2])
def test_expert_all_to_all(imbalance):
    routed = B * S // 2 * TOP * imbalance
    size, parallel = routed * H * 2, {"tp": 2, "dp": 4, "ep": 4}
    assert sent("exp expert_tp", parallel, MOE, routing_imbalance=imbalance) == {
        ("all_to_all", size): M * L * 4,
        ("all_to_all", 4 * routed): M * L * 2,
        ("all_gather", 2 * size): M * L * 2,
        ("reduce_scatter", 2 * size): M * L * 2,
    }
    assert sent("tp", parallel, MOE)["reduce_scatter", A] == M * (2 * L + 2)


def test_all_gather_dispatcher():
    size = 2 * 4 * (B * S // 2) * H * 2
    calls = sent("exp tp_exp", {"tp": 2, "dp": 4, "ep": 4}, MOE, dispatcher="all_gather")
    assert calls == {("all_gather", size): M * L * 2, ("reduce_scatter", size): M * L * 2}


def test_experts_have_replicas_of_their_own():
    experts = L * EXPERTS * 3 * H * F
    calls = sent("dp_modulo_exp_cp", {"dp": 8, "ep": 4}, MOE, dp_mode="all_reduce")
    assert calls == {("all_reduce", 4 * experts // 4): 1}
    calls = sent("dp_modulo_exp_cp", {"tp": 4, "dp": 4}, MOE, dp_mode="all_reduce", expert_grid={"ep": 8})
    assert calls == {("all_reduce", 4 * experts // 8): 1}


@pytest.mark.parametrize(("pp", "virtual"), [(4, 1), (2, 2)])
@pytest.mark.parametrize(
    ("keys", "size"),
    [
        ({}, A // 2),
        ({"sequence_parallel": False}, A),
        ({"sequence_parallel": False, "scatter_gather": True}, A // 2),
    ],
)
def test_pipeline(pp, virtual, keys, size):
    calls = sent("pp", {"tp": 2, "pp": pp}, virtual_stages=virtual, **keys)
    assert calls == {("send_recv", size): 2 * M * (pp * virtual - 1)}


def test_tied_embeddings_are_reduced_between_the_end_stages():
    tied = DENSE | {"tie_word_embeddings": True}
    assert sent("embd", {"tp": 2, "pp": 4}, tied) == {("all_reduce", V * H * 4 // 2): 1}
    assert not sent("embd", {"tp": 2, "pp": 4})


def total(calls):
    return {op: sum(n * size for (each, size), n in calls.items() if each == op) for op, _ in calls}


@pytest.mark.parametrize("overlap", [[], ["dp"]])
@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"dp_mode": "all_reduce"}, {"all_reduce": 4 * ALL}),
        ({"dp_mode": "all_reduce", "precision": "fp16"}, {"all_reduce": 2 * ALL}),
        ({}, {"reduce_scatter": 4 * ALL, "all_gather": 2 * ALL}),
        ({"dp_mode": "fsdp"}, {"reduce_scatter": M * 4 * ALL, "all_gather": M * 2 * 2 * ALL}),
        ({"dp_mode": "fsdp", "reshard": False}, {"reduce_scatter": 4 * ALL, "all_gather": 2 * ALL}),
    ],
)
def test_data_parallel(keys, expected, overlap):
    assert total(sent("dp-cp", {"dp": 2, "cp": 2}, overlap=overlap, **keys)) == expected


def test_only_the_first_stage_has_small_buckets():
    calls = sent("dp-cp", {"dp": 2, "pp": 2}, dp_mode="all_reduce", overlap=["dp"], bucket_size=4 * LAYER)
    assert calls == {("all_reduce", 4 * LAYER): 2, ("all_reduce", 4 * V * H): 1} | {
        ("all_reduce", 4 * (2 * LAYER + H + V * H)): 1
    }


@pytest.mark.parametrize("layout", ["megatron-tp-cp-ep-dp-pp", "megatron-tp-cp-pp-ep-dp", "mindspeed"])
def test_messages_run_in_the_layouts_own_groups(layout):
    scenario = Scenario.parse(keys_of({"layout": layout, "tp": 2, "cp": 2, "dp": 4, "pp": 2, "ep": 2}, MOE))
    found = {}
    for collective in collectives_in(scenario.workload.lower(scenario.setting()).operations):
        rows = collective.placement.places.reshape(-1, collective.placement.group_ranks)
        found.setdefault(collective.label.split()[0], set()).update(map(tuple, rows.tolist()))
    for kind in ("tp", "cp", "exp", "tp_exp", "dp-cp", "dp_modulo_exp_cp", "pp"):
        assert np.array_equal(sorted(found[kind]), scenario.parallel.groups(kind)), kind
    assert found["expert_tp"] == found["tp"]
