"""The verifier refuses damaged schedules of every kind, and says where they are wrong."""

import re
from dataclasses import replace

import numpy as np
import pytest

from sim import InputError, VerificationError
from sim.collectives.patterns import Pairs, Shift
from sim.collectives.schedule import Exchange, Fork, Moves, Repeat, Serial
from sim.collectives.verifier import verify_schedule
from tests.algorithm_cases import PLAIN_TEMPLATES, built, cluster, flat, level

SIZE = 6 * 2**16
SECTION = cluster(level(3, "mesh"), level(2))
SHARED_OPS = ["all_gather", "reduce_scatter", "all_reduce"]
CASES = [
    *[(flat(name), op) for name in PLAIN_TEMPLATES for op in [*SHARED_OPS, "broadcast", "reduce"]],
    *[
        (name, op)
        for name in ("omnipipe", "pipeline", {"name": "hierarchical", "chunks": 2})
        for op in SHARED_OPS
    ],
    *[(name, "all_to_all") for name in ("hierarchical", flat("pairwise"), flat("ring"), flat("nhr"))],
    ("hierarchical", "broadcast"),
    ("flat", "send_recv"),
]


def schedule_of(algorithm, op, section=SECTION):
    schedule = built(section, algorithm, op, SIZE).schedule
    verify_schedule(schedule, None)
    return schedule


def nodes(node, kind):
    inner = [node.body] if isinstance(node, Repeat) else getattr(node, "parts", [])
    return [node] * isinstance(node, kind) + [found for part in inner for found in nodes(part, kind)]


def exchanges(schedule):
    return [step for step in nodes(schedule.loops[0].body, Exchange) if step.writes]


def with_pieces(change):
    """Damage that changes the list of an exchange's non-empty pieces, as rows of an array."""

    def damage(step):
        def moves(replay):
            rows = np.column_stack(step.moves(replay))
            return Moves(*change(rows[rows[:, 4] > 0]).T)

        return {"moves": moves}

    return damage


def first_changed(column, change):
    def changed(rows):
        rows[0, Moves._fields.index(column)] = change(rows[0, Moves._fields.index(column)])
        return rows

    return with_pieces(changed)


DAMAGES = {
    "a piece lost": with_pieces(lambda rows: rows[1:]),
    "a piece twice, on a wire wide enough": lambda step: (
        with_pieces(lambda rows: np.vstack((rows, rows[:1])))(step) | {"size_bytes": step.size_bytes * 2}
    ),
    "a piece cut short": first_changed("size_bytes", lambda size: size - 2),
    "a piece shifted": first_changed("offset_bytes", lambda offset: offset + 2),
    "another block": first_changed("block", lambda block: (block + 1) % 6),
    "no such block": first_changed("block", lambda block: -1),
    "another target": first_changed("target", lambda rank: (rank + 1) % 6),
    "another source": first_changed("source", lambda rank: (rank + 1) % 6),
    "the wrong way": with_pieces(lambda rows: rows[:, [1, 0, 2, 3, 4]]),
    "copied for added": lambda step: {"adds": not step.adds},
    "timed too short": lambda step: {"size_bytes": step.size_bytes * 0.7},
    "timed with no write": lambda step: {"writes": 0},
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_to_a_step_is_found(damage):
    for algorithm, op in CASES:
        schedule = schedule_of(algorithm, op)
        steps = exchanges(schedule)
        if (
            damage == "the wrong way" and steps[0].keeps
        ):  # All send the same to all, so it is its own reverse.
            continue
        for step in {steps[0], steps[-1]}:
            intact = replace(step)
            changes = DAMAGES[damage](intact)
            for field, value in changes.items():
                setattr(step, field, value)
            with pytest.raises(VerificationError) as caught:
                verify_schedule(schedule, None)
                pytest.fail(f"{algorithm} {op}: not found in {step.label}")
            assert re.search(r"step \d+.*: rank \d+ .*bytes \d+ to \d+ of block", str(caught.value))
            for field in changes:
                setattr(step, field, getattr(intact, field))


def refused(schedule, message, buffer_bytes=None):
    with pytest.raises(VerificationError, match=message):
        verify_schedule(schedule, buffer_bytes)


@pytest.mark.parametrize("op", [*SHARED_OPS, "broadcast", "reduce", "all_to_all"])
@pytest.mark.parametrize(
    "rearrange",
    [
        pytest.param(lambda parts: Serial(parts[::-1]), id="out of order"),
        pytest.param(lambda parts: Serial(parts[:-1]), id="cut short"),
        pytest.param(lambda parts: Serial([*parts, parts[-1]]), id="done twice"),
        pytest.param(Fork, id="all at once"),
    ],
)
def test_rearranged_steps_are_found(op, rearrange):
    schedule = schedule_of("hierarchical", op)
    schedule.loops[0].body = rearrange(schedule.loops[0].body.parts)
    refused(schedule, r"step \d+")


@pytest.mark.parametrize("op", ["all_gather", "reduce_scatter"])
def test_dependent_steps_side_by_side_are_a_race(op):
    schedule = schedule_of("hierarchical", op)
    schedule.loops[0].body = Fork(schedule.loops[0].body.parts)
    refused(schedule, r"rank \d touches bytes 0 to 65536 of block \d, which change beside it in loop 1, step")


def test_additions_side_by_side_are_a_race_unless_they_wait_for_the_join():
    schedule = schedule_of("pipeline", "reduce_scatter")
    exchanges(schedule)[-1].adds_after_join = False
    refused(schedule, "change beside it")


def test_branches_may_share_links_but_not_bytes():
    schedule = schedule_of({"name": "hierarchical", "chunks": 2}, "all_gather", cluster(level(6, "mesh")))
    schedule.loops[0].body = Fork(schedule.loops[0].body.parts)
    verify_schedule(schedule, None)
    schedule.loops[0].body.parts[1] = schedule.loops[0].body.parts[0]
    refused(schedule, "change beside it")


@pytest.mark.parametrize("rounds", [4, 6])
def test_a_ring_needs_exactly_its_rounds(rounds):
    schedule = schedule_of(flat("ring"), "all_gather")
    nodes(schedule.loops[0].body, Repeat)[0].count = rounds
    refused(schedule, "lacks|a second time")


def test_a_piece_cannot_be_passed_on_within_a_step():
    schedule = schedule_of(flat("ring"), "broadcast", cluster(level(3)))
    first, second = exchanges(schedule)

    def moves(replay):
        return Moves(*np.hstack((first.moves(replay), second.moves(replay))))

    schedule.loops[0].body = replace(first, pattern=Pairs([0, 1], [1, 2]), moves=moves)
    refused(schedule, "step 1 .*: rank 1 sends bytes 0 to 131072 of block 0, which it does not hold")


@pytest.mark.parametrize("changes", [{"pattern": Shift((2,))}, {"axes": range(1)}])
def test_pieces_must_follow_the_pattern_that_is_timed(changes):
    schedule = schedule_of(flat("ring"), "all_gather")
    repeat = nodes(schedule.loops[0].body, Repeat)[0]
    repeat.body = replace(repeat.body, **changes)
    refused(schedule, "the step's pattern has no such transfer")


def test_an_element_may_not_be_added_in_halves():
    def halved(rows):
        return np.vstack((rows - [0, 0, 0, 0, 1], rows * [1, 1, 1, 0, 0] + [0, 0, 0, 2**16 - 1, 1]))

    schedule = schedule_of(flat("mesh"), "reduce_scatter")
    (step,) = exchanges(schedule)
    step.moves = with_pieces(halved)(replace(step))["moves"]
    refused(schedule, "cuts an element")


@pytest.mark.parametrize("algorithm", ["hierarchical", "omnipipe"])
def test_loops_must_cover_the_data_and_fit_the_buffer(algorithm):
    schedule = schedule_of(algorithm, "all_gather", SECTION | {"device": {"buffer": SIZE // 4}})
    (loop,) = schedule.loops
    verify_schedule(schedule, SIZE // 4)
    refused(schedule, f"needs {SIZE // 4} bytes of its buffer", SIZE // 4 - 1)
    loop.buffer_bytes = 0
    refused(schedule, f"needs {SIZE // 4} bytes of its buffer", SIZE // 4 - 1)
    loop.count -= 1
    refused(schedule, "bytes 49152 to 65536 of block 0")


def test_the_loop_in_which_a_share_runs_out_is_replayed_too():
    section = cluster(level(4), device={"buffer": 16})
    schedule = built(section, flat("mesh"), "all_reduce", 30).schedule  # Shares of 8, 8, 8 and 6 bytes.
    step = exchanges(schedule)[0]
    moves = step.moves
    step.moves = lambda replay: moves(replay._replace(block_bytes=np.full(4, 2)))
    refused(schedule, "loop 4, step 1 .* bytes 6 to 8 of block 3")


def test_a_group_past_the_limit_is_refused():
    with pytest.raises(InputError, match="limit of 1,024"):
        verify_schedule(built(cluster(level(1025)), "flat", "all_reduce", SIZE).schedule, None)
