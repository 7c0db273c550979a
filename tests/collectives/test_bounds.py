from itertools import combinations
from math import prod

import pytest
from hypothesis import given, settings

import sim
from sim.collectives.patterns import Pairs
from sim.collectives.schedule import Exchange, Loop, Schedule, Serial
from tests.algorithm_cases import built, cluster, level, levels, row, scenario
from tests.bound_trials import times_over_bounds

SIZE = 2**10 * 3 * 5 * 7 * 13 * 1024


def inbound_bytes_per_us(one):
    links = {"mesh": one["size"] - 1, "ring": min(one["size"] - 1, 2), "switch": min(one["size"] - 1, 1)}
    return links[one["topology"]] * float(one["bandwidth"].split()[0]) * 1e3 / one.get("oversubscription", 1)


@settings(max_examples=50)
@given(levels(4))
def test_the_bound_is_the_worst_subset_of_the_levels(shape):
    case = built(cluster(*shape), "flat", "all_gather", SIZE)
    size, ranks, worst = case.schedule.request.size_bytes, prod(one["size"] for one in shape), 0
    for count in range(len(shape)):
        for subset in combinations(range(len(shape)), count):
            spanned = prod(shape[index]["size"] for index in subset)
            others = [index for index, one in enumerate(shape) if index not in subset and one["size"] > 1]
            if others:
                round_them = [at for at in subset if at > others[0] and shape[at]["topology"] == "switch"]
                rate = sum(inbound_bytes_per_us(shape[index]) for index in others + round_them)
                worst = max(worst, (ranks - spanned) * size / (ranks * spanned * rate))
    assert case.bound_us == pytest.approx(worst)
    assert built(cluster(*shape), "flat", "all_reduce", size).bound_us == pytest.approx(2 * worst)


@pytest.mark.parametrize(
    ("op", "ranks"), [("all_to_all", 8), ("send_recv", 8), ("all_reduce", 8), ("broadcast", 2)]
)
def test_the_bound_is_reached_on_one_switch_without_latency(op, ranks):
    case = built(cluster(level(ranks, "switch", 10, 0)), "best", op, SIZE)
    assert case.time_us == pytest.approx(case.bound_us)


def test_a_slow_outer_level_bounds_the_other_operations():
    section = cluster(level(4, "mesh", 1000), level(2, "switch", 1))
    assert built(section, None, "all_to_all", SIZE).bound_us == pytest.approx(SIZE / 2 / 1e3)
    assert built(section, None, "broadcast", SIZE).bound_us == pytest.approx(SIZE / 4 / 1e3)


def tier(size, **more):
    return {"size": size, "topology": "switch", "shares_port": True, **more}


def test_tiers_count_their_port_once():
    section = cluster(level(6, "switch", 40, 0), tier(4))
    for algorithm in ("hierarchical", None, "best"):
        found = row(section, algorithm, "all_reduce", "2.4 GB")
        assert (found.time_us, found.bound_us) == pytest.approx((115_000, 115_000))


@pytest.mark.parametrize(
    ("op", "gigabytes"),
    [("all_gather", 3 / 4), ("all_reduce", 3 / 2), ("all_to_all", 6 * 3 / 4), ("broadcast", 1)],
)
def test_an_uplink_bounds_what_enters_a_unit(op, gigabytes):
    section = cluster(level(6, "switch", 40, 0), tier(4, oversubscription=24))  # Uplinks of 10 GB/s.
    found = row(section, None, op, "1 GB")
    assert found.bound_us == pytest.approx(found.size_bytes * gigabytes / 10e3)


def test_what_leaves_a_higher_tier_crosses_the_uplinks_below():
    section = cluster(level(4, "switch", 40, 0), tier(1, oversubscription=16), tier(2))
    assert row(section, None, "all_gather", 8000).bound_us == pytest.approx(4000 / 10e3)


def test_groups_divide_only_the_cards_that_they_share():
    section = cluster(level(8, "mesh", 1000, 0), level(2, "switch", 10, 0, nics=3))

    def times_us(group, **keys):
        found = sim.run(scenario(section, "hierarchical", "all_gather", 160_000, group=group) | keys).iloc[0]
        return found.time_us, found.bound_us

    assert times_us("two", groups={"two": [0, 8]}) == pytest.approx((8, 8))  # A whole card.
    assert times_us("dp", parallel={"tp": 8}) == pytest.approx((24, 24))  # Three groups on the busiest.
    assert times_us("world")[1] == pytest.approx(8 / 3)


def test_a_group_that_is_no_grid_is_bounded_by_its_cards():
    section = cluster(level(4, "mesh", 1000, 0), level(2, "switch", 10, 0, nics=1), absent=[7])
    assert row(section, None, "all_gather", 70_000).bound_us == pytest.approx(40_000 / 10e3)
    assert row(section, None, "all_reduce", 70_000).bound_us == pytest.approx(70_000 / 10e3)


def test_a_switch_that_adds_takes_the_vector_once():
    section = cluster(level(8, "switch", 10, 0, switch_reduce=True))
    assert row(section, None, "all_reduce", 80_000).bound_us == pytest.approx(8)
    assert row(section, None, "reduce_scatter", 80_000).bound_us == pytest.approx(7)


def test_an_all_gather_can_go_round_a_slow_level_unless_there_are_rails():
    """Each rank sends its block straight across the switch, and passes on what came in diagonally."""
    slow = level(2, "mesh", 1, 0)
    case = built(cluster(slow, level(2, "switch", 100, 0)), "flat", "all_gather", 4000)
    straight, diagonal = Pairs(range(4), [2, 3, 0, 1]), Pairs(range(4), [3, 2, 1, 0])
    steps = [Exchange(range(2), pairs, 1000, 1, False, None) for pairs in (straight, diagonal, straight)]
    by_hand = Schedule(
        case.schedule.request, case.schedule.shape, "", [Loop(Serial(steps), 1, 1000, 0)], 1, 0
    )
    assert case.cost(by_hand) == pytest.approx(3000 / 100e3)
    assert case.bound_us == pytest.approx(3000 / 101e3)
    on_rails = built(cluster(slow, level(2, "switch", 100, 0, rails=True)), "flat", "all_gather", 4000)
    assert on_rails.bound_us == pytest.approx(1000 / 1e3)


def test_no_time_is_below_the_bound():
    ratios = times_over_bounds(range(300))
    assert len(ratios) > 150
    assert not {seed: ratio for seed, ratio in ratios.items() if ratio < 1 - 1e-9}
