import pytest

from sim import InputError
from sim.collectives import verifier
from sim.collectives.verifier import limits, verify_schedule
from tests.algorithm_cases import PLAIN_TEMPLATES, built, cluster, flat, level

LARGEST = cluster(level(8, "mesh", 50), level(8, "mesh", 20), level(16, "mesh", 5))


@pytest.mark.parametrize(
    ("algorithm", "op", "what"),
    [
        ({"name": "hierarchical", "chunks": 64}, "all_reduce", "pieces"),
        (flat("ring"), "all_to_all", "pieces"),
        ("omnipipe", "all_reduce", "segments"),
    ],
)
def test_a_schedule_past_a_limit_is_refused_before_any_step_is_replayed(monkeypatch, algorithm, op, what):
    monkeypatch.setattr(verifier, "checked_moves", None)
    if what == "segments":
        monkeypatch.setattr(limits, "MAX_SEGMENTS", 1 << 22)
    with pytest.raises(InputError, match=f"{what} .*to verify.* past the limit"):
        verify_schedule(built(LARGEST, algorithm, op, 2**36).schedule, None)


@pytest.mark.parametrize("op", ["all_reduce", "broadcast"])
@pytest.mark.parametrize(
    "algorithm", [None, *({"name": "hierarchical", "levels": name} for name in PLAIN_TEMPLATES)]
)
def test_the_pieces_counted_beforehand_are_about_those_replayed(monkeypatch, algorithm, op):
    schedule = built(
        cluster(level(3, "mesh"), level(2), level(5, "switch", 5)), algorithm, op, 30 << 20
    ).schedule
    replayed, checked_moves = [], verifier.checked_moves

    def counted(*arguments):
        moves = checked_moves(*arguments)
        replayed.append(len(moves.block))
        return moves

    monkeypatch.setattr(verifier, "checked_moves", counted)
    verify_schedule(schedule, None)
    monkeypatch.setattr(limits, "MAX_PIECES", int(1.5 * sum(replayed)))
    limits.check_limits(schedule)
    monkeypatch.setattr(limits, "MAX_PIECES", int(0.8 * sum(replayed)))
    with pytest.raises(InputError, match="pieces"):
        limits.check_limits(schedule)
