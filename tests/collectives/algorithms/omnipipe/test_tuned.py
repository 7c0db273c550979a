import random
from math import inf, prod
from statistics import geometric_mean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from sim.collectives.verifier import verify_schedule
from sim.slicing.flat import balance
from sim.slicing.plan import steps_of
from tests.algorithm_cases import SIZES, built, cluster, level, levels, scenario

TUNED = {"name": "omnipipe", "slicing": "tuned"}
OPS = ["all_gather", "reduce_scatter", "all_reduce"]
THREE = [level(4, "mesh", 50, 1), level(4, "mesh", 100, 1), level(8, "mesh", 20, 1)]


def random_meshes(count):
    draw = random.Random(7)
    for _ in range(count):
        sizes = draw.choices([2, 3, 4, 5, 6, 8, 16], k=3)
        shape = [level(size, "mesh", draw.choice([12.5, 20, 25, 50, 100, 200]), 10) for size in sizes]
        yield cluster(*shape), prod(sizes)


@settings(max_examples=50)
@given(
    levels(), st.sampled_from(OPS), SIZES, st.sampled_from(["ideal", "a3"]), st.sampled_from([None, "rhd"])
)
def test_it_never_loses_to_hccl_or_hierarchical(shape, op, size, device, templates):
    machine = cluster(*shape, device=device)
    ours, *others = (
        built(machine, algorithm | {"levels": templates}, op, size).time_us
        for algorithm in (TUNED, {"name": "omnipipe"}, {"name": "hierarchical"})
    )
    assert ours <= min(others) * (1 + 1e-11)


def test_it_never_loses_with_faults():
    study = scenario(cluster(*THREE), "omnipipe", "all_reduce", 1) | {
        "faults": {"bandwidth_jitter": 0.5, "late_ranks": [{"ranks": [3], "delay": "40 us"}]},
        "sweep": {"collective.size": ["1 MiB", "1 GiB"], "algorithm": [TUNED, "omnipipe", "hierarchical"]},
    }
    times_us = sim.run(study, jobs=1).time_us.to_numpy().reshape(2, 3)
    assert (times_us[:, 0] <= times_us.min(axis=1)).all()


def test_small_all_gathers_are_far_faster_than_hccls():
    gains = [
        built(machine, "omnipipe", "all_gather", ranks << 16).time_us
        / built(machine, TUNED, "all_gather", ranks << 16).time_us
        for machine, ranks in random_meshes(40)
    ]
    assert geometric_mean(gains) >= 2.5


@pytest.mark.parametrize("op", OPS[:2])
def test_large_blocks_come_within_2_percent_of_the_bound(op):
    for machine, ranks in random_meshes(25):
        result = built(machine, TUNED, op, ranks << 28)
        assert 1 <= result.time_us / result.bound_us <= 1.02, machine


def test_it_serves_more_than_three_levels():
    machine = cluster(*(level(size, "mesh", rate, 1) for size, rate in [(2, 50), (3, 40), (2, 90), (2, 60)]))
    result = built(machine, TUNED, "all_reduce", 1 << 32)
    verify_schedule(result.schedule, None)
    assert result.time_us < 1.02 * result.bound_us


def test_steps_grow_with_size_up_to_the_cap_and_none_is_empty():
    def steps(size, **keys):
        (plans,) = built(cluster(*THREE), TUNED | keys, "all_gather", size).schedule.plans
        found = list(steps_of(plans["all_gather"]))
        assert all(step and all(piece.size_bytes for piece in step) for step in found)
        return len(found)

    assert steps(1 << 10) == 3 < steps(1 << 34)
    assert steps(1 << 34, max_steps=3) <= 3 * 3 + 3


def test_pieces_are_aligned():
    (plans,) = built(cluster(*THREE), TUNED | {"alignment": 4096}, "all_reduce", 10**9).schedule.plans
    offsets = {piece.offset_bytes for plan in plans.values() for step in steps_of(plan) for piece in step}
    assert len(offsets) > 3
    assert not any(offset % 4096 for offset in offsets)


def test_it_keeps_within_the_stream_limit():
    machine = cluster(*THREE, device={"streams": 8})  # The largest mesh's 7, and the caller's.
    assert built(machine, "omnipipe", "all_reduce", 1 << 30).time_us == inf
    result = built(machine, TUNED, "all_reduce", 1 << 30)
    assert result.schedule.streams == 8
    assert result.time_us < inf


def test_the_choice_does_not_depend_on_what_was_cached():
    def times_us(sizes):
        balance.cache_clear()
        return {size: built(cluster(*THREE), TUNED, "all_reduce", size).time_us for size in sizes}

    sizes = [1 << 20, 1 << 26, 1 << 32]
    assert times_us(sizes) == times_us(sizes[::-1])


@pytest.mark.parametrize("believed", [[1e-300, 1, 1e300], [1e300, 1e300, 12.5], [1e-300] * 3])
def test_absurd_beliefs_still_give_a_right_schedule(believed):
    machine = cluster(level(3, "mesh"), level(2), level(2))
    verify_schedule(
        built(machine, TUNED | {"planning_bandwidth": believed}, "all_reduce", 10**9).schedule, None
    )
