import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from sim.groups.layouts import MINDSTUDIO_NAMES
from tests.reference import vectors


def broken_rule(config):
    try:
        sim.Parallel(**config)
    except sim.InputError as error:
        return error.rule
    return None


def test_reference_groups():
    for row in vectors("groups/groups.jsonl"):
        config = {key: value for key, value in row.items() if key not in ("kind", "groups", "source")}
        assert sim.Parallel(**config).groups(row["kind"]).tolist() == row["groups"], row


def test_reference_verdicts():
    for row in vectors("groups/validation.jsonl"):
        assert broken_rule(row["config"]) == row["rule"], row


@given(st.tuples(*[st.integers(1, 3)] * 7), st.sampled_from(["hybrid_cp_algo", "megatron_cp_algo", ""]))
def test_every_kind_but_the_embeddings_partitions_the_world(factors, cp_algo):
    tp, u, w, ring, ep, edp, pp = factors
    parallel = sim.Parallel(
        layout="mindspeed",
        tp=tp,
        cp=u * w * ring,
        dp=ep * edp,
        pp=pp,
        ep=ep * u,
        cp_algo=cp_algo,
        ulysses_degree=u,
        window_size=w,
    )
    for kind in set(parallel.kinds) - {"embd", "pos_embd"}:
        groups = parallel.groups(kind)
        assert np.array_equal(np.sort(groups, axis=None), np.arange(parallel.world_size))
        assert (np.diff(groups) > 0).all() and (np.diff(groups[:, 0]) > 0).all()


def test_mindstudio_names_and_spellings_mean_the_same():
    for long, short in MINDSTUDIO_NAMES.items():
        assert sim.Parallel(layout=long) == sim.Parallel(layout=short)
    assert sim.Parallel(cp_algo="hybird_cp_algo") == sim.Parallel(cp_algo="hybrid_cp_algo")


def test_current_megatron_names_for_the_expert_kinds():
    assert sim.Parallel(dp=4, ep=2).groups("ep").tolist() == [[0, 1], [2, 3]]
    assert sim.Parallel(dp=4, ep=2).groups("ep_dp").tolist() == [[0, 2], [1, 3]]


def test_kinds_with_one_rank_a_group_exist():
    assert sim.Parallel(dp=2).groups("dp-cp").tolist() == [[0, 1]]
    assert sim.Parallel(layout="mindie-llm").groups("moe_tp").tolist() == [[0]]
    assert sim.Parallel(tp=2).groups("embd").tolist() == [[0], [1]]


def test_a_kind_that_the_configuration_lacks_is_refused():
    with pytest.raises(sim.InputError, match="choose from tp, pp, dp"):
        sim.Parallel(layout="vllm", tp=2).groups("exp")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"dp": 6, "ep": 4}, "set ep to 1 or 2 or 3 or 6"),
        ({"tpp": 2}, "did you mean 'tp'"),
        ({"tp": True}, "expected a number"),
        ({"tp": 2.5}, "whole number"),
        ({"tp": 1000, "dp": 1001}, "at most 1,000,000"),
        ({"layout": "mindie-llm", "tp": 4, "dp": 2}, "a dense model has moe_tp 8"),
        ({1: 2}, "unknown key"),
    ],
)
def test_messages_say_what_to_change(config, words):
    with pytest.raises(sim.InputError, match=words):
        sim.Parallel.parse(config)


def test_dp_fills_the_cluster_before_its_rules_are_checked():
    assert sim.Parallel.filling({"tp": 8, "pp": 2, "ep": 4}, 128) == sim.Parallel(tp=8, pp=2, ep=4, dp=8)


@pytest.mark.parametrize("config", [{"tp": 3}, {"tp": 32}, {"tp": 2, "dp": 4}])
def test_a_layout_must_match_the_cluster(config):
    with pytest.raises(sim.InputError, match="16"):
        sim.Parallel.filling(config, 16)


def test_unused_keys_are_known():
    config = {"cp": 4, "cp_algo": "megatron_cp_algo", "ulysses_degree": 2, "window_size": 2}
    assert sim.Parallel(layout="mindspeed", **config).unused_keys == ["ulysses_degree"]
    assert sim.Parallel(**config).unused_keys == ["cp_algo", "ulysses_degree", "window_size"]


def test_it_can_be_a_key_and_cross_processes():
    parallel = sim.Parallel(tp=2, dp=4)
    assert pickle.loads(pickle.dumps(parallel)) in {parallel}
