from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

import sim
from tests.reference import vectors


def test_reference_vectors():
    for row in vectors("groups/orthogonal.jsonl"):
        if "error" in row:
            with pytest.raises(sim.InputError) as refusal:
                sim.orthogonal_groups(row["order"], row["sizes"], row["token"])
            assert refusal.value.rule == row["error"]
        else:
            assert sim.orthogonal_groups(row["order"], row["sizes"], row["token"]).tolist() == row["groups"]


@given(st.lists(st.tuples(st.integers(1, 4), st.booleans()), min_size=1, max_size=5))
def test_ranks_share_a_group_when_they_agree_outside_the_token(axes):
    sizes, inside = zip(*axes, strict=True)
    names = [f"a{index}" for index in range(len(axes))]
    expected = {}
    for rank, place in enumerate(product(*map(range, reversed(sizes)))):
        outside = tuple(x for x, masked in zip(reversed(place), inside, strict=True) if not masked)
        expected.setdefault(outside, []).append(rank)
    token = [name for name, masked in zip(names, inside, strict=True) if masked]
    assert sim.orthogonal_groups(names, sizes, token[::-1]).tolist() == list(expected.values())


def test_names_may_be_joined_by_hyphens():
    assert sim.orthogonal_groups("tp-dp-pp", [2, 3, 2], "pp-tp")[1].tolist() == [2, 3, 8, 9]


@pytest.mark.parametrize(
    ("order", "sizes", "words"),
    [
        (["tp", "tp"], [2, 2], "each axis once"),
        (["tp", "dp"], [2], "one size for each"),
        (["tp"], [0], "at least 1"),
        (["tp"], [2.5], "whole number"),
        (["tp", "dp"], [10**9, 10**9], "1,000,000"),
    ],
)
def test_a_bad_grid_is_refused(order, sizes, words):
    with pytest.raises(sim.InputError, match=words):
        sim.orthogonal_groups(order, sizes, ["tp"])
