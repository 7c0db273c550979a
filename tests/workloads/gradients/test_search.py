import random
from itertools import accumulate, combinations
from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim.workloads.gradients import search
from sim.workloads.gradients.search import MAX_CUTS, fastest_split

profiles = st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 300)), min_size=1, max_size=8)


def step_us(sizes, ready, ends, reduce_cost, gather_cost=lambda size: 0):
    clock = gathering = first = 0
    for end in ends:
        size = sum(sizes[first : end + 1])
        clock = max(clock, ready[end]) + reduce_cost(size)
        gathering += gather_cost(size)
        first = end + 1
    return clock + gathering


def exhaustive_us(sizes, ready, max_segments, *costs):
    last = len(sizes) - 1
    splits = [[*cuts, last] for count in range(max_segments) for cuts in combinations(range(last), count)]
    return min(step_us(sizes, ready, ends, *costs) for ends in splits)


def long_profile(count):
    draw = random.Random(count)
    sizes = [draw.randrange(1, 10**6) for _ in range(count)]
    return sizes, list(accumulate(draw.uniform(0, 100) for _ in sizes))


@given(profiles, st.integers(1, 8), st.integers(0, 99))
def test_it_equals_exhaustive_search_under_any_cost(profile, max_segments, seed):
    def cost(size):
        return random.Random(size * 100 + seed).uniform(0, 300) + size / 4

    sizes, ready = [size for size, _ in profile], list(accumulate(gap for _, gap in profile))
    found = fastest_split(sizes, ready, max_segments, cost)
    assert found.optimal and len(found.ends) <= max_segments
    assert step_us(sizes, ready, found.ends, cost) == pytest.approx(
        exhaustive_us(sizes, ready, max_segments, cost), rel=1e-11
    )


@given(profiles, st.integers(1, 8), st.integers(0, 100))
def test_it_equals_exhaustive_search_with_all_gathers_on_a_straight_line(profile, max_segments, latency_us):
    costs = (lambda size: 20 + size**0.9, lambda size: latency_us + size / 4)
    sizes, ready = [size for size, _ in profile], list(accumulate(gap for _, gap in profile))
    ends = fastest_split(sizes, ready, max_segments, *costs).ends
    assert step_us(sizes, ready, ends, *costs) == pytest.approx(
        exhaustive_us(sizes, ready, max_segments, *costs), rel=1e-11
    )


def test_of_equal_splits_the_shortest_wins():
    assert fastest_split([10] * 6, [5.0] * 6, 8, lambda size: size * 0.1).ends == [5]


@pytest.mark.parametrize(
    "cost",
    [
        lambda size: 40 + size / 12_000,
        lambda size: 5 * size**0.4,
        lambda size: 40 * -(-size // 7_000_000) + size / 12_000,
        lambda size: 40 + size / 9_000 if size < 12_000_000 else inf,
    ],
    ids=["straight", "concave", "buffer loops", "too large to run"],
)
def test_a_few_simulated_sizes_find_what_all_of_them_would(cost, monkeypatch):
    sizes, ready = long_profile(120)
    asked = []
    found = fastest_split(sizes, ready, 8, lambda size: asked.append(size) or cost(size))
    monkeypatch.setattr(search, "SIMULATE_ALL_UP_TO", inf)
    proven = fastest_split(sizes, ready, 8, cost)
    assert proven.optimal and not found.optimal
    assert len(set(asked)) == len(asked) < 400
    assert step_us(sizes, ready, found.ends, cost) == pytest.approx(step_us(sizes, ready, proven.ends, cost))


def test_a_very_long_profile_is_thinned():
    # The links keep up, so the best step ends one lone gradient after the backward pass.
    count = 20 * MAX_CUTS
    sizes, ready = [1000] * count, [100.0 * index for index in range(count)]
    found = fastest_split(sizes, ready, 8, lambda size: 1 + size / 1000)
    assert not found.optimal
    assert step_us(sizes, ready, found.ends, lambda size: 1 + size / 1000) == ready[-1] + 2
