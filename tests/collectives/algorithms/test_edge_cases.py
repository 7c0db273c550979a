"""Inputs on which other simulators hang, crash or beat the wire."""

import pytest

import sim
from tests.algorithm_cases import PLAIN_TEMPLATES, built, cluster, flat, level, row, scenario

GIB = 2**30
NAMED = ["omnipipe", "hierarchical", "pipeline", "flat", "hccl", "best"]


@pytest.mark.parametrize("template", ["rhd", "tree"])
def test_halving_and_trees_take_any_rank_count(template):
    sweep = {
        "cluster.levels.l0.size": [3, 6, 12],
        "collective.op": ["all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce"],
    }
    study = scenario(cluster(level(2)), flat(template), "all_reduce", "1 MiB") | {"sweep": sweep}
    sim.verify(study)
    rows = sim.run(study, jobs=1)
    assert (rows.status == "ok").all() and (rows.time_us > rows.bound_us).all()


@pytest.mark.parametrize("chunks", [3, 4, 7])
def test_chunks_add_up_to_the_size_and_never_beat_the_wire(chunks):
    found = row(
        cluster(level(8, "ring", 50, 0)), {"name": "hierarchical", "chunks": chunks}, "all_reduce", GIB
    )
    assert found.time_us == pytest.approx(2 * 7 / 8 * GIB / 5e4, rel=1e-12)
    assert found.time_us >= found.bound_us


def test_all_peers_at_once_share_the_port():
    assert row(cluster(level(8, "switch", 10, 0)), flat("mesh"), "all_gather", GIB).time_us == pytest.approx(
        7 / 8 * GIB / 1e4
    )


def test_one_byte_a_rank_is_one_chunk():
    section = cluster(level(4, "mesh"), level(2))
    whole, chunked = (
        row(section, {"name": "hierarchical", "chunks": chunks}, "all_gather", 8, dtype="int8").time_us
        for chunks in (1, 4)
    )
    assert chunked == whole > 0


@pytest.mark.parametrize("algorithm", NAMED)
def test_size_0_costs_only_the_launch(algorithm):
    assert row(cluster(level(4, "mesh"), level(2), device="a2"), algorithm, "all_reduce", 0).time_us == 20


@pytest.mark.parametrize("algorithm", ["hierarchical", "pipeline", "flat", *map(flat, PLAIN_TEMPLATES)])
@pytest.mark.parametrize("place", range(3))
def test_a_level_of_size_1_does_nothing(algorithm, place):
    levels = [level(3, "mesh"), level(2, "ring", 5, 0)]
    padded = [*levels[:place], level(1, "switch", 1, 100), *levels[place:]]
    with_it, without = (
        built(cluster(*each), algorithm, "all_reduce", 2**20).time_us for each in (padded, levels)
    )
    assert with_it == without


@pytest.mark.parametrize("algorithm", NAMED)
def test_a_small_size_on_many_ranks_takes_a_plausible_time(algorithm):
    fewer, more = (
        row(cluster(level(8, "mesh"), level(servers)), algorithm, "all_reduce", "512 KiB").time_us
        for servers in (16, 32)
    )
    assert 0.8 * fewer < more < 2.1 * fewer


def test_sizes_and_times_past_32_bits_are_exact():
    size = 3 * 2**40
    found = row(cluster(level(3, "switch", 1, 0)), flat("ring"), "all_gather", size)
    assert (found.size_bytes, found.time_us) == (size, pytest.approx(2**41 / 1e3, rel=1e-14))


@pytest.mark.parametrize(
    ("algorithm", "op", "ranks", "limit"),
    [
        (flat("pairwise"), "all_gather", 1_000_000, "100,000"),
        (flat("ring"), "broadcast", 1_000_000, "100,000"),
        (flat("ring"), "all_to_all", 1_000_000, "100,000"),
        ({"name": "hierarchical", "levels": "pairwise", "chunks": 1000}, "all_gather", 200, "100,000"),
    ],
)
def test_a_schedule_past_the_step_limit_is_refused(algorithm, op, ranks, limit):
    with pytest.raises(sim.InputError, match=f"past the limit of {limit}"):
        built(cluster(level(ranks)), algorithm, op, GIB)


def test_a_buffer_too_small_for_one_element_a_rank_is_over_budget():
    found = row(cluster(level(8), device={"buffer": 8}), "hierarchical", "all_gather", 1024)
    assert found.status == "over_budget" and "at least 16 B" in found.message
