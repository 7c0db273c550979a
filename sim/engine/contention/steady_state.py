"""Contention that repeats is timed once and multiplied.

When a round of a watched `Repeat` begins, all contending work is compared with an earlier such moment.
If it stands as it stood then, apart from round counts, the time between the two is a period. Work that has no
short period is advanced at its measured pace instead, rounded down so that no link beats its rate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from heapq import heapify
from math import inf
from operator import ge
from typing import NamedTuple

import numpy as np

from sim.collectives.schedule import Repeat
from sim.engine.clocks import Clock
from sim.engine.contention.position import Branch, Frame
from sim.engine.contention.sharing import SIMULTANEOUS, Agenda, FairShare, Flow

_LEAST_ROUNDS = 6
_WATCHED_PER_DEPTH = 2
_PACE_WINDOWS = ((8_000, 200, 4), (32_000, 40, 10))
"""A pace is used after so many steps and so many rounds, and only if so many times that is still to come."""


class _State(NamedTuple):
    """A branch at one moment. Its times are counted from that moment."""

    branch: Branch
    turns: int
    frames: list[tuple[Frame, int, Clock]]
    times_us: list[Clock]
    left_us: dict[Flow, float]
    children: "list[_State]"


class _Moment(NamedTuple):
    time_us: float
    work: int
    round: int
    roots: list[_State]


class _Motion(NamedTuple):
    """A `Repeat` that has gained rounds between two moments, with its branch at both."""

    old: _State
    new: _State
    depth: int

    @property
    def rounds(self) -> int:
        return self.new.frames[self.depth][1] - self.old.frames[self.depth][1]


class SteadyState:
    def __init__(self, agenda: Agenda, share: FairShare, horizon: Callable[[], float]) -> None:
        self._agenda, self._share, self._horizon = agenda, share, horizon
        self.roots: dict[Branch, None] = {}
        self.work = 0
        self._watched: dict[int, dict[Frame, tuple[_Moment, int] | None]] = defaultdict(dict)

    def forget(self, frame: Frame, depth: int) -> None:
        self._watched[depth].pop(frame, None)

    def watch(self, branch: Branch, frame: Frame) -> None:
        """Call it as each round begins. It may move all contending work on by many rounds."""
        watched = self._watched[len(branch.frames) - 1]
        if frame.node.count - frame.index < _LEAST_ROUNDS or self._agenda.now_us < self._agenda.reached_us:
            return
        if frame not in watched and len(watched) == _WATCHED_PER_DEPTH:
            return
        branch.turns += 1
        branch.entries, left_us = [], self._share.left_us()
        now = _Moment(
            self._agenda.now_us, self.work, frame.index, [self._state(r, left_us) for r in self.roots]
        )
        then, window = watched.get(frame) or (None, 0)
        if then and self._skip(then, now, frame):
            return
        if not then or now.round - then.round >= window:  # A doubling window finds a period of any length.
            watched[frame] = now, max(2 * window, 1)

    def _state(self, branch: Branch, left_us: dict[Flow, float]) -> _State:
        now_us = self._agenda.now_us
        times_us = [branch.clock - now_us, *[entry[0] - now_us for entry in branch.entries]]
        for flow in branch.flows:
            times_us += flow.begin_us - now_us, left_us.get(flow, -1.0), flow.lost_us or 0.0
        return _State(
            branch,
            branch.turns,
            [(frame, frame.index, frame.start - now_us) for frame in branch.frames],
            times_us,
            {flow: left_us[flow] for flow in branch.flows if flow in left_us},
            [self._state(child, left_us) for child in branch.children],
        )

    def _skip(self, then: _Moment, now: _Moment, watched: Frame) -> bool:
        """Repeat what happened between the two moments, as often as nothing else changes."""
        period_us = now.time_us - then.time_us
        moving: list[_Motion] = []
        standing: list[tuple[_State, _State]] = []
        if period_us <= 0 or not _classify(then.roots, now.roots, moving, standing):
            return False
        gains = {each.new.frames[each.depth][0]: each.rounds for each in moving}
        # An exact skip is as good as the steps, so the repeats around it go on looking for their own period.
        around = {frame for each in moving for frame in each.new.branch.frames[: each.depth]}
        around.update(frame for _, new in standing for frame in new.branch.frames)
        parts = 1
        if not all(_alike(each.old, each.new, each.depth, SIMULTANEOUS * now.time_us) for each in moving):
            ahead = min((frame.node.count - frame.index) / rounds for frame, rounds in gains.items())
            seen = now.work - then.work, min(gains.values()), ahead
            if not any(all(map(ge, seen, least)) for least in _PACE_WINDOWS):
                return False
            gains = {frame: rounds - (frame is not watched) for frame, rounds in gains.items()}
            parts = gains[watched]  # At a pace, any whole number of the watched rounds will do.
            around = set()
        limits = [(self._horizon() - now.time_us) / period_us]
        limits += [(frame.node.count - frame.index) / rounds for frame, rounds in gains.items()]
        done_us = {}
        for old, new in standing:
            waits = [entry[0] for entry in new.branch.entries if entry[0] > then.time_us]
            limits += [(time_us - now.time_us) / period_us for time_us in waits]
            for flow, left_us in new.left_us.items():
                done_us[flow] = old.left_us[flow] - left_us
                limits.append(left_us / done_us[flow] - 1 if done_us[flow] > 0 else inf)
        if (periods := int(min(limits) * parts) / parts) < 1 / parts:
            return False
        for frame, rounds in gains.items():
            frame.index += int(periods * rounds + 1e-6)
        for each in moving:
            _delay(each.new.branch, each.depth, periods * period_us)
        heapify(self._agenda.entries)
        self._share.skip(periods * period_us, {flow: periods * gain_us for flow, gain_us in done_us.items()})
        self._agenda.now_us = self._agenda.reached_us = now.time_us + periods * period_us
        for others in self._watched.values():
            others.update(dict.fromkeys(others.keys() - around))
        return True


def _classify(
    olds: list[_State], news: list[_State], moving: list[_Motion], standing: list[tuple[_State, _State]]
) -> bool:
    """Sort branches into those that repeat and those that wait as before. False if any does neither."""
    if [old.branch for old in olds] != [new.branch for new in news]:
        return False
    for old, new in zip(olds, news, strict=True):
        for depth, (before, after) in enumerate(zip(old.frames, new.frames, strict=False)):
            if before[:2] != after[:2]:
                if before[0] is not after[0] or type(after[0].node) is not Repeat:
                    return False
                moving.append(_Motion(old, new, depth))
                break
        else:
            if old.turns != new.turns or old.left_us.keys() != new.left_us.keys():
                return False
            standing.append((old, new))
            if not _classify(old.children, new.children, moving, standing):
                return False
    return True


def _alike(old: _State, new: _State, depth: int, noise_us: float) -> bool:
    """Whether the branch stands in the same place above the frame at `depth`, at the same times."""

    def places(state: _State, first: int) -> Iterator[object]:
        yield len(state.times_us), len(state.children)
        yield from (
            (frame.node if at else None, index)
            for at, (frame, index, _) in enumerate(state.frames)
            if at >= first
        )
        for child in state.children:
            yield from places(child, 0)

    def times(state: _State, first: int) -> Iterator[Clock]:
        yield from state.times_us
        yield from (start for _, _, start in state.frames[first:])
        for child in state.children:
            yield from times(child, 0)

    return [*places(old, depth + 1)] == [*places(new, depth + 1)] and all(
        abs(a - b) <= noise_us
        if isinstance(a, float) and isinstance(b, float)
        else np.abs(a - b).max() <= noise_us
        for a, b in zip(times(old, depth), times(new, depth), strict=True)
    )


def _delay(branch: Branch, depth: int, time_us: float) -> None:
    branch.clock = branch.clock + time_us
    for frame in branch.frames[depth:]:
        frame.start = frame.start + time_us
    for entry in branch.entries:
        entry[0] += time_us
    for flow in branch.flows:
        flow.begin_us += time_us
    for child in branch.children:
        _delay(child, 0, time_us)
