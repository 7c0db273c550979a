"""A proved program as rounds of transfers, and the schedule that times them at one size."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import numpy as np

from sim.base.operations import VECTOR_OPS
from sim.cluster.device import Device
from sim.collectives.algorithms.loops import looped
from sim.collectives.patterns import AllPairs, Pairs, Pattern, Shift
from sim.collectives.request import largest_block_bytes
from sim.collectives.schedule import Exchange, Local, Moves, Node, Repeat, Replay, Request, Schedule, Serial
from sim.groups.shape import Shape


@dataclass(slots=True)
class Tally:
    """The chunks of one round: those sent by (source, target), and then those copied and added by rank."""

    sent: Counter[tuple[int, int]] = field(default_factory=Counter)
    copied: Counter[int] = field(default_factory=Counter)
    added: Counter[int] = field(default_factory=Counter)
    tasks: Counter[int] = field(default_factory=Counter)
    """The additions that are tasks of their own."""

    def round(self, ranks: int) -> "Round":
        busiest = (max(each.values(), default=0) for each in (self.copied, self.added, self.tasks))
        if not self.sent:
            return Round(None, 0, *busiest)
        pairs = sorted(self.sent)
        counts = tuple(self.sent[pair] for pair in pairs)
        is_even = min(counts) == max(counts)
        distances = {(target - source) % ranks for source, target in pairs}
        pattern: Pattern
        if is_even and len(pairs) == ranks * len(distances):
            pattern = AllPairs() if len(distances) == ranks - 1 else Shift(tuple(sorted(distances)))
        else:
            pattern = Pairs(np.array(pairs)[:, 0], np.array(pairs)[:, 1])
        return Round(pattern, counts[0] if is_even else counts, *busiest)


class Round(NamedTuple):
    """Transfers, and then the local work of the busiest rank. Sizes are in chunks."""

    pattern: Pattern | None
    sent: int | tuple[int, ...]
    copied: int
    added: int
    tasks: int


class Rounds(NamedTuple):
    rounds: Sequence[Round]
    chunks: int
    """How many chunks make the larger buffer of one rank."""
    peers: int
    """The most ranks that any rank exchanges with."""


class ProvedSchedule(Schedule):
    """Its program was proved on chunks before it was built, so it has no byte ranges to replay."""

    __slots__ = ()


def most_peers(pairs: Iterable[tuple[int, int]]) -> int:
    links = {(min(pair), max(pair)) for pair in pairs}
    return max(Counter(end for link in links for end in link).values(), default=0)


def schedule_of(
    name: str, program: Rounds, request: Request, shape: Shape, device: Device, *, streams: int, copies: bool
) -> Schedule:
    """`streams` does not count the caller's. With `copies`, the data is staged in the device's buffer."""
    ranks, axes = shape.ranks, range(len(shape.axes))
    runs = [(one, len([*alike])) for one, alike in groupby(program.rounds)]

    def body(_: int, block_bytes: int) -> Node:
        blocks: float = ranks
        if request.op in VECTOR_OPS:  # Its last blocks may be short.
            blocks = request.size_bytes / largest_block_bytes(request, ranks)
        chunk_bytes = blocks * block_bytes / program.chunks
        parts: list[Node] = []
        for one, count in runs:
            steps = _steps(one, axes, chunk_bytes)
            parts += steps if count == 1 else [Repeat(Serial(steps), count)]
        return Serial(parts)

    whole = looped(name, request, shape, device, body, streams, 2 * (streams + program.peers), copies)
    return ProvedSchedule(request, shape, name, whole.loops, whole.streams, whole.notifies)


def _steps(one: Round, axes: range, chunk_bytes: float) -> list[Node]:
    steps: list[Node] = []
    if one.pattern is not None:
        size_bytes = chunk_bytes * (one.sent if isinstance(one.sent, int) else np.array(one.sent))
        steps.append(Exchange(axes, one.pattern, size_bytes, 1, one.added > 0, _no_moves, "send"))
    if one.copied:
        steps.append(Local(chunk_bytes * one.copied, 0, False, "copy"))
    if one.added:
        steps.append(Local(chunk_bytes * one.added, one.tasks, True, "add"))
    return steps


def _no_moves(_: Replay) -> Moves:
    return Moves(*np.empty((5, 0), dtype=np.int64))
