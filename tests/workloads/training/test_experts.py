"""Dispatchers against DeepEP's published times and against sizes derived from tensor shapes."""

from pathlib import Path

import pytest

import sim
from sim.workloads.training.model import Model
from sim.workloads.training.routing import units_reached
from tests.training_cases import llama, row_of, tables_of

T, H, K = 4096, 7168, 8
FP8, BF16 = H * (1 + 4 / 128), 2 * H
ONE_LAYER = {"model_type": "deepseek_v3", "num_hidden_layers": 1, "first_k_dense_replace": 0}
SMALL = llama(4, 1024, 16, 8, 4096, 8192, model_type="mixtral", num_local_experts=16, num_experts_per_tok=4)


def keys_of(parallel, model=ONE_LAYER, levels=None, **keys):
    ranks = parallel["ep"] * parallel.get("tp", 1) * parallel.get("pp", 1)
    levels = levels or [
        {"name": "nvlink", "size": 8, "topology": "switch", "bandwidth": "160 GB/s"},
        {"name": "network", "size": ranks // 8, "topology": "switch", "bandwidth": "400 Gb/s"},
    ]
    usual = {"global_batch": parallel["ep"], "seq_len": T, "gpu": "H800", "dispatcher": "deepep"}
    return {"cluster": {"levels": levels}, "training": {"model": model} | usual | keys, "parallel": parallel}


def sent(keys):
    rows = [row for row in tables_of(keys)["traffic"] if row["dimension"] == "ep"]
    return {(row["group"], row["op"], row["carries"]): row["size_bytes"] for row in rows}


@pytest.mark.parametrize(
    ("ep", "nodes", "ranks"),
    [(8, 1, 3.95), (16, 1.97, 5.72), (32, 3.12, 6.86), (64, 3.95, 7.49), (128, 5.74, 7.83), (256, 6.86, 8)],
)
def test_the_nodes_and_ranks_that_a_token_of_deepseek_v3_needs(ep, nodes, ranks):
    model = Model.parse(ONE_LAYER)
    assert (units_reached(model, ep // 8), units_reached(model, ep)) == pytest.approx(
        (nodes, ranks), rel=0.02
    )


@pytest.mark.parametrize(
    ("ep", "model", "dispatch_ms", "combine_ms"),
    [  # deepseek-ai/DeepEP 567632d and its branch hybrid-ep 94a9f8f; times from the printed bandwidths.
        (8, {"n_group": 1}, 1.05, 1.97),
        (16, {"n_group": 2}, 1.40, 2.72),
        (32, {"n_group": 4}, 1.89, 3.72),
        (64, {"n_group": 8}, 2.36, 4.68),
        (32, {"n_group": 1}, 1.98, 3.69),
        (64, {"n_group": 1, "n_routed_experts": 512}, 3.43, 6.22),
    ],
)
def test_the_published_times_of_deepep(ep, model, dispatch_ms, combine_ms):
    """A layer has two dispatches and two combines, and in bf16 all four are as long as a combine."""
    wide_ms, mixed_ms = (
        row_of(keys_of({"ep": ep}, ONE_LAYER | model, dispatch_dtype=dtype))["exposed_ep_us"] / 1000
        for dtype in ("bf16", "fp8")
    )
    assert (mixed_ms / 2 - wide_ms / 4, wide_ms / 4) == pytest.approx((dispatch_ms, combine_ms), rel=0.10)


def test_deepep_sends_a_token_once_to_each_node_and_rank():
    assert sent(keys_of({"ep": 64}, dispatch_dtype="fp8")) == {
        (group, "all_to_all", carries): pytest.approx(T * copies * (size + 8 * K), rel=0.01)
        for group, copies in (("exp_inter", 3.95), ("exp_intra", 7.49))
        for carries, size in (("dispatch", FP8), ("combine", BF16))
    }


def test_a_rack_of_nvlink_is_one_node():
    levels = [
        {"name": "tray", "size": 4, "topology": "switch", "bandwidth": "900 GB/s"},
        {"name": "rack", "size": 16, "topology": "switch", "shares_port": True},
    ]
    keys = keys_of({"ep": 64}, levels=levels)
    assert {group for group, *_ in sent(keys)} == {"exp_intra"}
    each_us = T * 7.49 * (BF16 + 8 * K) * 63 / 64 / (0.85 * 900e3)
    assert row_of(keys)["exposed_ep_us"] == pytest.approx(4 * each_us, rel=0.01)


def test_the_hierarchical_dispatcher_gathers_between_nodes_and_routes_inside():
    own_bytes = T // 8 * BF16
    assert sent(keys_of({"tp": 8, "ep": 4}, dispatcher="hierarchical")) == {
        ("exp_inter", "all_gather", "tokens"): 4 * own_bytes,
        ("exp_intra", "all_to_all", "tokens"): K * own_bytes,
        ("exp_inter", "reduce_scatter", "tokens"): 4 * own_bytes,
    }


@pytest.mark.parametrize("bandwidth", ["5 GB/s", "5000 GB/s"])
def test_a_pair_of_passes_takes_the_longer_of_its_compute_and_its_messages(bandwidth):
    levels = [{"name": "all", "size": 4, "topology": "switch", "bandwidth": bandwidth}]

    def each_us(overlap):
        """What 16 more micro-batches add: all, and compute alone."""
        keys = {"dispatcher": "all_to_all", "overlap": overlap, "layer_times": {"forward": "1 ms", "head": 0}}
        few, many = (row_of(keys_of({"ep": 4}, SMALL, levels, global_batch=n, **keys)) for n in (16, 80))
        return [many[column] - few[column] for column in ("time_us", "compute_us")]

    (plain_us, compute_us), (paired_us, same_us) = each_us([]), each_us(["ep"])
    assert same_us == pytest.approx(compute_us)
    assert paired_us == pytest.approx(max(compute_us, plain_us - compute_us), rel=0.02)


@pytest.mark.parametrize(
    ("parallel", "keys", "key"),
    [
        ({"ep": 16}, {"dispatcher": "hierarchical"}, "dispatcher"),
        ({"tp": 2, "ep": 4}, {"dispatcher": "hierarchical"}, "dispatcher"),
        ({"tp": 8, "ep": 2}, {"dispatcher": "hierarchical", "dispatch_dtype": "fp8"}, "dispatch_dtype"),
        ({"ep": 8}, {"model": ONE_LAYER | {"n_group": 7}}, "model.n_group"),
        ({"ep": 8}, {"model": ONE_LAYER | {"n_group": 256}}, "model.topk_group"),
    ],
)
def test_bad_input_names_its_key(parallel, keys, key):
    with pytest.raises(sim.InputError) as caught:
        row_of(keys_of(parallel, **keys))
    assert caught.value.key == f"training.{key}"


def test_the_bundled_deepseek_v3_is_near_its_reported_time():
    (row,) = sim.run(Path(__file__).parents[3] / "scenarios/deepseek-v3.yaml").to_dict("records")
    assert row["status"] == "ok" and row["time_us"] == pytest.approx(19.9e6, rel=0.25)
