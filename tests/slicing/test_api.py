import numpy as np
import pytest

import sim

PLAN = {"op": "all_gather", "sizes": [4, 2, 3], "bandwidths": [50, 20, 10], "block_bytes": 1 << 20}
LOOPS = {
    "sizes": [4, 2, 1],
    "bandwidths": [50, 29, 50],
    "level_is_mesh": [True, False, True],
    "op_mode": "opbase",
    "engine": "aicpu",
    "element_bytes": 4,
    "buffer_bytes": 1 << 24,
    "bytes_per_rank": 1 << 26,
}


def test_spellings_and_arrays_mean_the_same():
    plain = sim.plan_omnipipe(**PLAN)
    other = sim.plan_omnipipe("AllGather", np.array([4, 2, 3]), (50.0, 20, 10), np.full(24, 1 << 20))
    assert other.level_step_bytes == plain.level_step_bytes
    assert other.pieces(np.int64(5)) == plain.pieces(5)


def test_fewer_levels_are_as_if_the_rest_had_size_1():
    two = sim.plan_omnipipe("reduce_scatter", [4, 3], [50, 20], 1 << 20)
    three = sim.plan_omnipipe("reduce_scatter", [4, 3, 1], [50, 20, 7], 1 << 20)
    assert [*two.level_step_bytes, []] == three.level_step_bytes
    assert [*two.pieces(7), []] == three.pieces(7)


def test_step_cap_and_alignment_are_parameters():
    plan = sim.plan_omnipipe("all_gather", [8, 8], [5, 50], 1_000_000, max_steps=7, alignment=4096)
    assert plan.inner_steps == 7
    assert all(size % 4096 == 0 for size in plan.level_step_bytes[0][:5])
    assert sum(plan.level_step_bytes[0][:6]) == 1_000_000


@pytest.mark.parametrize(
    "change",
    [
        {"op": "all_reduce"},
        {"sizes": [4, 0, 3]},
        {"sizes": [2, 2, 2, 3]},
        {"sizes": "423"},
        {"sizes": [1000, 1000, 2]},
        {"bandwidths": [50, 20]},
        {"bandwidths": [50, float("nan"), 10]},
        {"bandwidths": [50, float("inf"), 10]},
        {"bandwidths": [50, 20, 0]},
        {"block_bytes": -1},
        {"block_bytes": 1.5},
        {"block_bytes": [1, 2]},
        {"max_steps": 1},
        {"max_steps": 65},
        {"alignment": 0},
    ],
)
def test_bad_plan_arguments_are_named(change):
    with pytest.raises(sim.InputError) as caught:
        sim.plan_omnipipe(**PLAN | change)
    assert caught.value.key in change


@pytest.mark.parametrize(
    "change",
    [
        {"level_is_mesh": [True]},
        {"level_is_mesh": ["yes", "no", "no"]},
        {"op_mode": "graph"},
        {"engine": "gpu"},
        {"element_bytes": 0},
        {"buffer_bytes": -1},
        {"bytes_per_rank": 6},
    ],
)
def test_bad_loop_arguments_are_named(change):
    with pytest.raises(sim.InputError) as caught:
        sim.plan_loops(**LOOPS | change)
    assert caught.value.key in change


def test_a_rank_outside_the_grid_is_refused():
    with pytest.raises(sim.InputError, match="from 0 to 23"):
        sim.plan_omnipipe(**PLAN).pieces(24)
