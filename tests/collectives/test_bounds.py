from itertools import combinations
from math import prod

import pytest
from hypothesis import given, settings

from tests.algorithm_cases import built, cluster, level, levels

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
