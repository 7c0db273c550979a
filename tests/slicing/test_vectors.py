"""HCCL's own outputs, byte for byte, and the inputs on which it goes wrong."""

import math

import pytest

from sim.base.errors import InputError
from sim.slicing.api import plan_loops, plan_omnipipe
from sim.slicing.check import checked
from sim.slicing.nested import hccl
from sim.slicing.plan import Job
from sim.slicing.split import equivalent_bandwidth, pair_axes, split, unit_volumes
from tests.reference import vectors

LOOP_OUTPUTS = ("count_per_loop", "loops", "level_scratch_bytes")


def axes_of(row):
    cap = row["max_steps"] - (row.get("op") == "reduce_scatter")
    return pair_axes(row["slow_size"], row["fast_size"], row["slow_bw"], row["fast_bw"], cap)


def defects(calculation, expected):
    rows = vectors("omnipipe/defects.jsonl")
    inputs = [
        row["input"] for row in rows if (row["calculation"], row["expected"]) == (calculation, expected)
    ]
    assert inputs
    return inputs


def test_two_axis_splits():
    for row in vectors("omnipipe/split2d.jsonl.gz"):
        for name, cuts in zip(
            ("slow", "fast"), split(row["op"], axes_of(row), row["bytes"], 512), strict=True
        ):
            assert len(cuts) == row["steps"], row
            assert [cut.size_bytes for cut in cuts] == row[f"{name}_bytes"], row
            assert [cut.offset_bytes for cut in cuts] == row[f"{name}_offsets"], row


def test_equivalent_bandwidths():
    for row in vectors("omnipipe/bandwidth2d.jsonl"):
        axes = axes_of(row)
        slow, fast = unit_volumes(axes)
        expected = [row["equivalent_bw"], *row["slow_ratios"], *row["fast_ratios"]]
        assert axes.steps == row["steps"], row
        assert [equivalent_bandwidth(axes), *slow, *fast] == pytest.approx(expected, rel=1e-12, abs=1e-12), (
            row
        )


def test_steps_of_three_levels():
    for row in vectors("omnipipe/steps3d.jsonl.gz"):
        plan = plan_omnipipe(row["op"], row["sizes"], row["bandwidths"], row["bytes_per_rank"])
        assert (plan.outer_steps, plan.inner_steps) == (row["outer_steps"], row["inner_steps"]), row
        assert plan.level_step_bytes == row["level_step_bytes"], row


def test_every_ranks_pieces():
    for row in vectors("omnipipe/slices3d.jsonl.gz"):
        plan = plan_omnipipe(**{key: row[key] for key in ("op", "sizes", "bandwidths", "block_bytes")})
        assert (plan.outer_steps, plan.inner_steps) == (row["outer_steps"], row["inner_steps"])
        assert [plan.pieces(rank) for rank in range(math.prod(row["sizes"]))] == row["pieces"]


def test_loops_and_scratch():
    for row in vectors("omnipipe/scratch.jsonl"):
        loops = plan_loops(**{key: value for key, value in row.items() if key not in LOOP_OUTPUTS})
        assert loops._asdict() == {key: row[key] for key in LOOP_OUTPUTS}, row


def test_near_ties_give_valid_plans():
    for row in defects("split2d", "valid"):
        sizes, bandwidths = (row["slow_size"], row["fast_size"]), (row["slow_bw"], row["fast_bw"])
        cap = row["max_steps"] - (row["op"] == "reduce_scatter")
        job = Job(row["op"], row["bytes"], sizes, bandwidths, (0, 0), cap)
        exact = job._replace(bandwidths=(1.0, sizes[0] - 1.0))
        assert checked(hccl(job), job) == hccl(exact)


def test_bad_arguments_are_refused():
    for row in defects("split2d", "error"):
        with pytest.raises(InputError):
            axes_of(row)


def test_a_buffer_that_holds_no_loop_is_refused():
    for row in defects("scratch", "error"):
        with pytest.raises(InputError, match="cannot hold one loop"):
            plan_loops(**row)


def test_empty_input_has_no_loops():
    for row in defects("scratch", "no_loops"):
        assert plan_loops(**row).loops == 0


def test_every_loop_fits_where_hccls_overflow():
    for row in defects("scratch", "valid"):
        loops = plan_loops(**row)
        full = loops.count_per_loop * row["element_bytes"]
        last = row["bytes_per_rank"] - (loops.loops - 1) * full
        assert 0 < last <= full
        if row["engine"] == "ccu":
            assert loops.loops == 1
            continue
        for size in full, last:
            steps = plan_omnipipe("reduce_scatter", row["sizes"], row["bandwidths"], size).level_step_bytes
            levels = zip(row["sizes"], steps, row["level_is_mesh"], strict=True)
            scratch = sum(n * max(lists) for n, lists, is_mesh in levels if is_mesh and n > 1)
            assert math.prod(row["sizes"]) * size + scratch <= row["buffer_bytes"], row
