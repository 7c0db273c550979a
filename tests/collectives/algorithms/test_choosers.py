"""`hccl`, `best` and the default chain."""

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import sim
from sim.base.operations import OPS
from sim.collectives.algorithms.best.lower_bounds import chain_lower_bound_us, lower_bound_us
from tests.algorithm_cases import SIZES, built, cluster, flat, level, levels, row, scenario
from tests.best_trials import loss
from tests.bound_trials import pruning_limits_over_times

KIB, MIB = 2**10, 2**20


def servers(count, device="a2", inside="mesh", *outer):
    return cluster(level(8, inside, 50), level(count), *outer, device=device)


def same(section, algorithm, expected, op="all_reduce", size=MIB, **keys):
    ours, theirs = (built(section, each, op, size, **keys) for each in (algorithm, expected))
    return (ours.schedule.algorithm, ours.time_us) == (theirs.schedule.algorithm, theirs.time_us)


def by_level(*names, fused=False):
    return {"name": "hierarchical", "levels": names, "fused": fused}


@pytest.mark.parametrize(
    ("device", "op", "choices"),
    [
        ("a2", "all_reduce", {3: "ring", 4: "nhr", 5: "nhr", 12: "nhr"}),
        ("ideal", "all_gather", {3: "ring", 6: "nhr"}),
        ("a2", "broadcast", {4: "rhd", 5: "ring", 7: "ring", 8: "rhd", 12: "rhd"}),
        ("910", "all_reduce", {6: "ring", 12: "rhd"}),
        ("a3", "all_reduce", {4: "nhr", 6: "ring", 12: "nhr"}),
        ("a2", "all_to_all", {6: "pairwise"}),
    ],
)
def test_hccl_chooses_by_device_and_server_count(device, op, choices):
    for count, template in choices.items():
        expected = by_level("mesh", template, fused=device == "a3")
        assert same(servers(count, device), "hccl", expected, op, 64 * KIB), count


def test_hccl_on_a3_has_a_double_ring_inside_and_nhr_between_super_pods():
    assert same(
        servers(5, "a3", "switch", level(5)), "hccl", by_level("double_ring", "ring", "nhr", fused=True)
    )


@pytest.mark.parametrize(
    ("op", "share"), [("all_reduce", MIB), ("all_gather", 32 * KIB), ("reduce_scatter", 32 * KIB)]
)
def test_hccl_pipelines_from_a_share_on(op, share):
    def used(size, section=servers(4), **keys):  # noqa: B008
        return built(section, "hccl", op, size, **keys).schedule.algorithm

    assert used(32 * share) == "pipeline"
    assert used(32 * share - 64) == "hierarchical"
    assert used(32 * share, element_bytes=8) == ("pipeline" if op == "all_gather" else "hierarchical")
    for section in (servers(1), servers(4, "a3"), servers(4, "a2", "ring")):
        assert used(32 * share, section) == "hierarchical"


@pytest.mark.parametrize(
    ("text", "op", "expected"),
    [
        ("level0:NA;level1:H-D_R", "all_reduce", by_level("mesh", "rhd")),
        ("level1:NB", "all_gather", by_level("mesh", "nb")),
        ("level0:NA;level1:AHC", "all_reduce", by_level("mesh", "nb")),
        ("level0:NA;level1:pipeline", "reduce_scatter", "pipeline"),
        (
            "allreduce=level0:NA;level1:ring/allgather=level0:NA;level1:H-D_R",
            "all_reduce",
            by_level("mesh", "ring"),
        ),
        (
            "allreduce=level0:NA;level1:ring/allgather=level0:NA;level1:H-D_R",
            "all_gather",
            by_level("mesh", "rhd"),
        ),
        ("allreduce=level0:NA;level1:ring", "reduce_scatter", "hccl"),
        ("level0:NA;level1:ring", "all_to_all", by_level("mesh", "pairwise")),
    ],
)
def test_hccl_algo_overrides_the_choice(text, op, expected):
    assert same(servers(6), text, expected, op, 64 * MIB)


def test_an_hccl_algo_that_is_not_modelled_is_refused():
    with pytest.raises(sim.InputError, match="is not modelled"):
        built(servers(6, "a2"), "level1:NHR_V1", "all_reduce", MIB)


def test_uneven_servers_keep_their_levels():
    section = cluster(level(4, "mesh", 50), level(3), absent=[11])
    flat_us = row(section, flat("ring"), "all_reduce", 64 * MIB).time_us
    for algorithm in (None, "hccl", "best"):
        assert row(section, algorithm, "all_reduce", 64 * MIB).time_us < flat_us
    assert row(section, None, "all_to_all", MIB).algorithm_used == "flat"
    with pytest.raises(sim.InputError, match="not a grid"):
        row(section, "omnipipe", "all_reduce", MIB)


def test_the_default_is_the_first_that_can_run():
    def used(op, size=MIB, **keys):
        return row(servers(2), None, op, size, **keys).algorithm_used

    assert used("all_reduce") == "omnipipe"
    assert used("broadcast") == "hierarchical"
    assert used("all_to_all", None, peer_bytes=list(range(16))) == "flat"


@pytest.mark.parametrize(
    ("algorithm", "op"),
    [
        ("pipeline", "reduce"),
        (flat("tree"), "all_to_all"),
        ({"name": "hierarchical", "chunks": 2}, "broadcast"),
    ],
)
def test_what_cannot_run_is_an_error_and_no_substitution(algorithm, op):
    with pytest.raises(sim.InputError, match="cannot run") as caught:
        built(servers(2), algorithm, op, MIB)
    assert caught.value.key == "algorithm"


@settings(max_examples=15)
@given(levels(), st.sampled_from(OPS), SIZES, st.sampled_from(["ideal", "a2"]))
def test_best_is_no_slower_than_any_named_algorithm(shape, op, size, device):
    names = ["best", "omnipipe", "hierarchical", "pipeline", "flat", "hccl"]
    study = scenario(cluster(*shape, device=device), None, op, size) | {"sweep": {"algorithm": names}}
    rows = sim.run(study, jobs=1)
    assert rows.time_us[0] <= rows.time_us.min() * (1 + 1e-8)


@settings(max_examples=60)
@given(
    levels(),
    st.sampled_from(OPS),
    SIZES,
    st.sampled_from(["hierarchical", *map(flat, ["ring", "mesh", "nhr"])]),
)
def test_best_prunes_only_by_true_limits(shape, op, size, algorithm):
    assume(op != "send_recv" or algorithm != flat("nhr"))  # That is refused.
    case = built(cluster(*shape), algorithm, op, size)
    limits = [lower_bound_us(case.schedule)]
    if algorithm == flat("ring") and op in ("broadcast", "reduce") and size:
        limits.append(chain_lower_bound_us(case.schedule.request, case.schedule.shape))
    assert max(limits) <= case.time_us * (1 + 1e-9)


def test_best_prunes_only_by_true_limits_on_fabrics():
    ratios = pruning_limits_over_times(range(200))
    assert len(ratios) > 100 and max(ratios.values()) <= 1 + 1e-9


@pytest.mark.parametrize(
    ("shape", "op", "algorithm"),
    [
        ([level(8, "switch", switch_reduce=True)], "all_reduce", flat("in_switch")),
        ([level(8, "switch")], "broadcast", flat("chain")),
        ([level(8, "switch", 400, 1), level(4, "switch", 10, 1, nics=4)], "broadcast", flat("multi_ring")),
        ([level(64, "switch", 10, 50)], "broadcast", flat("double_tree")),
    ],
)
def test_best_tries_the_templates_for_fabrics(shape, op, algorithm):
    best, own, usual = (built(cluster(*shape), one, op, 64 * MIB) for one in ("best", algorithm, None))
    assert best.time_us <= own.time_us * (1 + 1e-9) < usual.time_us


def test_best_keeps_within_the_device():
    tight = cluster(level(8, "mesh"), level(2), device={"streams": 3})
    assert row(tight, "hierarchical", "all_reduce", MIB).status == "over_budget"
    assert row(tight, "best", "all_reduce", MIB).streams <= 3
    assert row(cluster(level(8), device={"streams": 1}), "best", "all_reduce", MIB).status == "over_budget"


@pytest.mark.parametrize("seed", range(10))
def test_best_is_no_slower_than_any_algorithm_with_any_template(seed):
    factor, case = loss(seed)
    assert factor <= 1 + 1e-8, case


def test_best_tries_one_template_on_all_the_rings():
    torus = cluster(level(6, "ring", 50, 5), level(8, "ring", 25, 1), level(8, "ring", 50, 5))
    rival = {"name": "omnipipe", "levels": "mesh", "slicing": "tuned"}
    best, named = (built(torus, one, "all_reduce", 928_826) for one in ("best", rival))
    assert best.time_us <= named.time_us


def test_best_tries_the_templates_inside_omnipipe_on_a_torus():
    torus = cluster(*[level(8, "ring", 50, 1)] * 3)
    rival = {"name": "omnipipe", "levels": "double_ring", "slicing": "tuned"}
    best, named, plain = (built(torus, one, "all_reduce", 1024 * MIB) for one in ("best", rival, "omnipipe"))
    assert best.time_us <= named.time_us < 0.55 * plain.time_us
