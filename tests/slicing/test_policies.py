"""Every built-in policy gives a right plan, and the proof on classes rejects wrong ones."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sim.base.errors import VerificationError
from sim.slicing import nested, tuned
from sim.slicing.check import checked
from sim.slicing.flat import balance, in_turn
from sim.slicing.plan import Job, Overlap, Piece, level_loads, list_bytes, steps_of

OPS = st.sampled_from(["all_gather", "reduce_scatter"])
RATES = st.one_of(st.sampled_from([12.5, 25.0, 50.0, 150.0]), st.floats(0.01, 1000))


@st.composite
def jobs(draw, most_levels=3, rates=RATES):
    sizes = draw(st.lists(st.sampled_from([2, 3, 4, 7, 16, 100]), min_size=1, max_size=most_levels))
    return Job(
        draw(OPS),
        draw(st.one_of(st.integers(1, 5000), st.integers(1, 2**45))),
        tuple(sizes),
        tuple(draw(rates) for _ in sizes),
        (1.0,) * len(sizes),
        draw(st.sampled_from([None, 2, 3, 8, 20])),
        draw(st.sampled_from([512, 1, 128, 1000])),
    )


@settings(max_examples=200)
@given(jobs(rates=RATES | st.sampled_from([1e-200, 1e200])))
def test_nested_plans_are_right(job):
    for plan in nested.hccl(job), nested.equal(job), tuned.pruned_hccl(job, clamp=False):
        assert checked(plan, job) == plan


@settings(max_examples=80)
@given(jobs(most_levels=4), st.integers(0, 3), st.booleans())
def test_flat_plans_are_right_and_have_nothing_empty(job, more_steps, overlaps):
    steps, alone = len(job.sizes) + more_steps, None if overlaps else len(job.sizes) - 1
    plan = balance(job.op, job.sizes, job.bandwidths, steps, alone).policy(job)
    assert checked(plan, job) == plan
    assert len(plan) <= steps
    assert all(step and all(piece.size_bytes for piece in step) for step in plan)


@pytest.mark.parametrize("op", ["all_gather", "reduce_scatter"])
def test_a_flat_plan_takes_the_time_that_its_program_promised(op):
    job = Job(op, 1 << 34, (5, 2, 4), (100.0, 25.0, 200.0), (0.0,) * 3)
    found = balance(op, job.sizes, job.bandwidths, 8)
    loads = [level_loads(step, job.sizes) for step in found.policy(job)]
    time = sum(max(size / job.bandwidths[level] for level, (size, _) in step.items()) for step in loads)
    assert time == pytest.approx(found.wire_time * job.block_bytes, rel=1e-5)


def test_equal_cuts_even_parts():
    job = Job("all_gather", 4 << 20, (8, 8), (5.0, 50.0), (0.0, 0.0))
    assert list_bytes(nested.equal(job), job.sizes)[0][:4] == [1 << 20] * 4


def test_without_the_clamp_the_slow_axis_takes_more_of_what_is_ready():
    job = Job("reduce_scatter", 1 << 24, (8, 2), (10.0, 25.0), (0.0, 0.0))

    def wire_time(plan):
        slow, fast = list_bytes(plan, job.sizes)
        return sum(max(s / 10, f / 25) for s, f in zip(slow, fast, strict=True))

    assert wire_time(tuned.pruned_hccl(job, clamp=False)) < 0.9 * wire_time(nested.hccl(job))


GATHER = Job("all_gather", 1024, (4, 3), (1.0, 1.0), (0.0, 0.0))
SCATTER = GATHER._replace(op="reduce_scatter")
X, Y, DIAGONAL = Piece(0, 1, 0, 1024), Piece(1, 2, 0, 1024), Piece(1, 3, 0, 1024)


@pytest.mark.parametrize(
    ("job", "plan", "story"),
    [
        (GATHER, [[X], [Y]], "in no step rank 0 receives bytes 0 to 1024 of block 5"),
        (GATHER, [[X], [Y, DIAGONAL._replace(size_bytes=1000)]], "bytes 1000 to 1024 of block 5"),
        (GATHER, [[X], [Y, DIAGONAL], [Piece(0, 3, 512, 8)]], "step 2: rank 0 receives bytes 512 to 520"),
        (GATHER, [[X, Y, DIAGONAL]], "step 0: rank 0 sends bytes 0 to 1024 of block 1 .* holds only after"),
        (GATHER, [Overlap([X], [[Y], [DIAGONAL]])], "step 0.1: .* holds only after step 0"),
        (GATHER, [Overlap([Y], [[X], [DIAGONAL]])], "level 1 is in the outer step and in an inner one"),
        (SCATTER, [[X], [Y, DIAGONAL]], "step 0: rank 0 sends .* summed only after step 1"),
        (
            SCATTER,
            [[DIAGONAL], [X, Y]],
            "step 1: on rank 0 levels 0 and 1 add into bytes 0 to 1024 of block 0",
        ),
        (GATHER, [[Piece(2, 4, 0, 1)]], "the levels are 0 to 1"),
        (GATHER, [[Piece(0, 2, 0, 1)]], "with bit 0 set"),
        (GATHER, [[Piece(0, 1, 512, 513)]], "within the block"),
        (GATHER, [[Piece(0, 1, 512, -1)]], "within the block"),
        (GATHER._replace(element_bytes=4), [[Piece(0, 1, 2, 4)]], "inside an element"),
        (GATHER, [[Piece(0, 1, 0, 512.0)]], "four integers"),
        (GATHER, [X], "a step is a list of pieces"),
        (GATHER, None, "a plan is a list of steps"),
        (GATHER, iter(list, None), "past the limit"),
    ],
)
def test_wrong_plans_are_rejected(job, plan, story):
    with pytest.raises(VerificationError, match=story):
        checked(plan, job)


def test_levels_in_turn_carry_what_came_before():
    plan = in_turn((1, 0))(GATHER)
    assert [sorted(piece.differs for piece in step) for step in steps_of(plan)] == [[2], [1, 3]]
    assert list_bytes(plan, GATHER.sizes) == [[3 * 1024], [1024]]
