from math import ceil, log2

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sim
from sim.base.errors import OverBudgetError
from sim.collectives.request import true_block_bytes
from sim.collectives.schedule import Request
from sim.collectives.verifier import verify_schedule
from tests.algorithm_cases import OMNIPIPE_TEMPLATES, SIZES, built, cluster, level, levels
from tests.reference import vectors

OPS = ["all_gather", "reduce_scatter", "all_reduce"]
LEVELS = [level(4, "mesh", 50, 1), level(3, "switch", 191, 2), level(5, "switch", 25, 5)]
SIZES_3D, PER_PEER = [4, 3, 5], [50, 191 / 2, 25 / 4]


def omnipipe(**keys):
    return {"name": "omnipipe", **keys}


def derived_time_us(op, block_bytes, bandwidths=PER_PEER, outer=max, **keys):
    """From HCCL's step sizes alone: levels side by side take as long as the slowest."""
    plan = sim.plan_omnipipe(op, SIZES_3D, bandwidths, block_bytes, **keys)
    latencies_us = [1, 2 * ceil(log2(3)), 5 * ceil(log2(5))]
    x, y, z = (
        latency_us + np.array(sizes) / rate / 1e3
        for sizes, rate, latency_us in zip(plan.level_step_bytes, PER_PEER, latencies_us, strict=True)
    )
    planes = np.maximum(x, y).reshape(plan.outer_steps, plan.inner_steps).sum(axis=1)
    return sum(outer([plane, across]) for plane, across in zip(planes, z, strict=True))


@pytest.mark.parametrize("block_bytes", [2, 3 << 20, (1 << 30) + 2])
def test_times_follow_from_the_steps_even_empty_ones(block_bytes):
    times_us = {op: built(cluster(*LEVELS), "omnipipe", op, 60 * block_bytes).time_us for op in OPS}
    expected = {op: derived_time_us(op, block_bytes) for op in OPS[:2]}
    assert times_us == pytest.approx(expected | {"all_reduce": sum(expected.values())}, rel=1e-12)


@pytest.mark.parametrize(
    ("keys", "derivation"),
    [
        ({"outer_overlap": False}, {"outer": sum}),
        ({"max_steps": 2}, {"max_steps": 2}),
        ({"alignment": "64 KiB"}, {"alignment": 65536}),
        ({"planning_bandwidth": [1, 1, 1]}, {"bandwidths": [1, 1, 1]}),
        ({"planning_bandwidth": "hccl"}, {"bandwidths": [50, 50 / 2, 50 / 4]}),
        ({"planning_bandwidth": "PCIe_8"}, {"bandwidths": [50, 29 / 2, 50 / 4]}),
        ({"planning_bandwidth": "ubx"}, {"bandwidths": [50, 225 / 2, 25 / 4]}),
        ({"planning_bandwidth": "ccu"}, {"bandwidths": [25, 200 / 2, 25 / 4]}),
    ],
)
def test_each_key_has_its_effect(keys, derivation):
    time_us = built(cluster(*LEVELS), omnipipe(**keys), "reduce_scatter", 60 << 20).time_us
    assert time_us == pytest.approx(derived_time_us("reduce_scatter", 1 << 20, **derivation), rel=1e-12)
    assert time_us != pytest.approx(derived_time_us("reduce_scatter", 1 << 20), rel=1e-6)


def test_links_plan_as_the_table_does_where_their_rates_agree():
    by_links, by_table = (
        built(cluster(*LEVELS), omnipipe(planning_bandwidth=name), "all_gather", 7**11).schedule
        for name in ("links", "ubx")
    )
    assert by_links.levels.jobs["all_gather"] == by_table.levels.jobs["all_gather"]


@pytest.mark.parametrize(
    ("topology", "template"),
    [("mesh", "mesh"), ("mesh", "ring"), ("mesh", "double_ring"), ("ring", "ring"), ("ring", "double_ring"),
     ("ring", "mesh"), ("switch", "mesh"), ("switch", "nhr"), ("switch", "double_ring")],
)  # fmt: skip
@pytest.mark.parametrize("size", [2, 3, 8])
def test_the_rate_believed_is_the_one_that_the_template_gets(topology, template, size):
    result = built(cluster(level(size, topology, 10, 0)), omnipipe(levels=template), "all_gather", size << 20)
    (rate,) = result.schedule.levels.jobs["all_gather"].bandwidths
    assert result.time_us == pytest.approx(2**20 / rate / 1e3)


def test_levels_of_size_1_do_nothing():
    x, y, z = LEVELS
    one = level(1, "ring", 1, 99)

    def time_us(*shape):
        return built(cluster(*shape), "omnipipe", "all_reduce", 1 << 28).time_us

    assert time_us(one, x, one, y, z, one) == time_us(x, y, z)
    assert time_us(one, x, z) == time_us(x, one, z) == time_us(x, z)
    assert time_us(one, one, z) == pytest.approx(2 * (3 * 5 + 4 * 2 * ceil(2**27 / 5) / 25e3))


@pytest.mark.parametrize(("shape", "size"), [(LEVELS, 0), ([level(1), level(1)], 1 << 20)])
def test_nothing_to_move_takes_no_loop(shape, size):
    assert not built(cluster(*shape, device="a2"), "omnipipe", "all_reduce", size).schedule.loops


def test_loops_are_hccls():
    schedule = built(cluster(*LEVELS, device="a3"), "omnipipe", "all_reduce", 60 * 50_000_000, 4).schedule
    expected = sim.plan_loops(SIZES_3D, PER_PEER, [1, 0, 0], "opbase", "aicpu", 4, 400 << 20, 50_000_000)
    full, last = schedule.loops
    assert (full.block_bytes, full.count + last.count) == (4 * expected.count_per_loop, expected.loops)
    assert full.buffer_bytes == 60 * full.block_bytes + sum(expected.level_scratch_bytes)


def test_an_all_gathers_loops_fill_the_buffer_up_to_the_largest_transfer():
    def loop_bytes(buffer):
        machine = cluster(*LEVELS, device={"buffer": buffer})
        return built(machine, "omnipipe", "all_gather", 60 << 30, 8).schedule.loops[0].block_bytes

    assert loop_bytes(1_000_000) == 1_000_000 // 60 // 128 * 128
    assert loop_bytes("1 TiB") == 256 << 20


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("slicing", ["hccl", "equal"])
def test_a_buffer_too_small_is_over_budget(op, slicing):
    with pytest.raises(OverBudgetError, match="needs a buffer of at least"):
        built(cluster(*LEVELS, device={"buffer": 7000}), omnipipe(slicing=slicing), op, 1 << 20)


def test_streams_and_notifies_are_hccls():
    # A mesh of 4 has 3 streams and 3 peers; NHR has 1 stream, and 2 peers of 3 or 4 of 5.
    for op, halves in ("all_gather", 1), ("all_reduce", 2):
        schedule = built(cluster(*LEVELS), "omnipipe", op, 1 << 20).schedule
        assert (schedule.streams, schedule.notifies) == (1 + 5 * halves, 2 * 5 * halves + 2 * 9)


def test_device_costs_of_one_mesh():
    device = {"task": "2 us", "copy_bandwidth": "100 GB/s", "reduce_bandwidth": "20 GB/s"}
    result = built(cluster(level(4, "mesh", 10, 3), device=device), "omnipipe", "reduce_scatter", 4_000_000)
    copies_us, exchange_us, reduces_us = 5 * (2 + 10), 3 + 2 + 100, 3 * (2 + 50)
    assert result.time_us == pytest.approx(copies_us + exchange_us + reduces_us)


def test_all_reduce_shares_are_hccls():
    for row in vectors("omnipipe/loops.jsonl"):
        shares = true_block_bytes(Request("all_reduce", row["count"], 1), row["ranks"])
        starts = row["count_per_loop"] * np.arange(row["loops"])[:, None]
        assert shares.tolist() == row["rank_counts"]
        assert np.clip(shares - starts, 0, row["count_per_loop"]).tolist() == row["loop_rank_counts"]


def test_a_share_that_ends_before_the_last_loop_is_summed_once():
    rows = [row["input"] for row in vectors("omnipipe/defects.jsonl") if row["kind"] == "all_reduce_cursor"]
    for ranks, count, per_loop in {(row["ranks"], row["count"], row["count_per_loop"]) for row in rows}:
        machine = cluster(level(2), level(ranks // 2), device={"buffer": 4 * ranks * per_loop})
        schedule = built(machine, omnipipe(alignment=4), "all_reduce", 4 * count, 4).schedule
        assert sum(loop.count for loop in schedule.loops) == ceil(ceil(count / ranks) / per_loop)
        verify_schedule(schedule, 4 * ranks * per_loop)


@pytest.mark.parametrize(
    ("shape", "keys", "op", "story"),
    [
        (LEVELS, {}, "all_to_all", "it is for all_reduce"),
        ([level(2)] * 4, {}, "all_reduce", "spans 4 levels.*slicing: tuned"),
        ([level(2)] * 11, {"slicing": "tuned"}, "all_reduce", "limit of 10"),
        (LEVELS, {"max_steps": 1}, "all_reduce", "algorithm.max_steps"),
        (LEVELS, {"planning_bandwidth": [1, 2]}, "all_reduce", "a figure for each level"),
        (LEVELS, {"planning_bandwidth": "ubz"}, "all_reduce", "did you mean 'ubx'"),
        ([level(2)] * 4, {"slicing": "tuned", "planning_bandwidth": "ubx"}, "all_reduce", "have 3 levels"),
        (LEVELS[:2], {"outer_overlap": False}, "all_reduce", "algorithm.outer_overlap"),
    ],
)
def test_what_cannot_run_is_refused(shape, keys, op, story):
    with pytest.raises(sim.InputError, match=story):
        built(cluster(*shape), omnipipe(**keys), op, 1 << 20)


@settings(max_examples=100)
@given(levels(), st.sampled_from(OPS), SIZES, st.sampled_from(["hccl", "equal", "tuned"]), st.data())
def test_schedules_are_right_and_never_beat_the_bound(shape, op, size, slicing, data):
    buffer = data.draw(st.sampled_from([None, 1 << 22]))
    algorithm = omnipipe(
        slicing=slicing,
        levels=[data.draw(st.sampled_from(list(OMNIPIPE_TEMPLATES))) for _ in shape],
        alignment=data.draw(st.sampled_from([512, 1, 100])),
        max_steps=data.draw(st.sampled_from([None, 2, 3])),
        outer_overlap=len(shape) < 3 or data.draw(st.booleans()),
    )
    result = built(cluster(*shape, device={"buffer": buffer}), algorithm, op, size)
    verify_schedule(result.schedule, buffer)
    assert result.time_us >= result.bound_us * (1 - 1e-12)
