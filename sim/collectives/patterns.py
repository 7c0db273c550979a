"""Who sends to whom in one step, as positions along a line of `n` ranks."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sim.base.types import Ints


class Shift(NamedTuple):
    """Every position p sends to p + d (modulo n), for each of the distances d; none is a multiple of n."""

    distances: tuple[int, ...]

    def transfers(self, n: int, senders: int) -> tuple[Ints, Ints]:
        """Sources and targets of the first `senders` positions, distance by distance."""
        sources = np.tile(np.arange(senders), len(self.distances))
        return sources, (sources + np.repeat(self.distances, senders)) % n

    def streams(self, n: int) -> int:
        """How many streams a rank sends on at once."""
        return len(self.distances)


class AllPairs(NamedTuple):
    """Every position sends to every other."""

    def transfers(self, n: int, senders: int) -> tuple[Ints, Ints]:
        """Sources and targets of the first `senders` positions, for distance 1, then 2, and so on."""
        sources = np.tile(np.arange(senders), n - 1)
        return sources, (sources + np.repeat(np.arange(1, n), senders)) % n

    def streams(self, n: int) -> int:
        return n - 1


class Pairs:
    """Any transfers, listed. Build one once per line length and reuse it: the engine caches by content."""

    __slots__ = ("_content", "sources", "targets", "together")

    def __init__(self, sources: Iterable[int], targets: Iterable[int], together: bool = False) -> None:
        self.together = together
        """Whether all the members of a line start and end the step together."""
        self.sources: Ints = np.array(sources, dtype=np.int64)
        self.targets: Ints = np.array(targets, dtype=np.int64)
        self._content = self.sources.tobytes() + self.targets.tobytes() + bytes(together)

    def transfers(self, n: int, senders: int) -> tuple[Ints, Ints]:
        """Sources and targets as listed. A list has no symmetry to exploit, so `senders` is always n."""
        return self.sources, self.targets

    def streams(self, n: int) -> int:
        return 1

    def involves_all(self, n: int) -> bool:
        """Whether every position sends or receives."""
        ends = np.concatenate([self.sources, self.targets])
        return len(ends) >= n and bool(np.bincount(ends, minlength=n).all())

    def __hash__(self) -> int:
        return hash(self._content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pairs) and self._content == other._content

    def __repr__(self) -> str:
        return f"Pairs({self.sources.tolist()}, {self.targets.tolist()})"


class Periodic(NamedTuple):
    """Listed transfers that repeat every `period` positions, such as those of a ring over several channels.

    Sources are below `period`, which divides n. A target may lie outside it: it is taken modulo n. If the
    period is a unit of the inner levels, the engine times one unit for all.
    """

    sources: tuple[int, ...]
    targets: tuple[int, ...]
    period: int
    together: bool = False
    """Whether all the members of a line start and end the step together."""

    def transfers(self, n: int, senders: int) -> tuple[Ints, Ints]:
        """Sources and targets of the first `senders` positions, period by period."""
        firsts = np.arange(0, senders, self.period)[:, None]
        return (firsts + self.sources).ravel(), (firsts + self.targets).ravel() % n

    def streams(self, n: int) -> int:
        return 1

    def involves_all(self, n: int) -> bool:
        """Whether every position sends or receives."""
        return len({end % self.period for end in (*self.sources, *self.targets)}) == self.period


class InSwitch(NamedTuple):
    """Every position exchanges with the switch, which adds or copies. All start and end together.

    A position sends `sent` times the step's size and receives `received` times that size.
    """

    sent: float
    received: float

    def transfers(self, n: int, senders: int) -> tuple[Ints, Ints]:
        """A transfer from each position to a far one, so that each port is crossed once each way."""
        sources = np.arange(senders)
        return sources, (sources + n // 2) % n

    def streams(self, n: int) -> int:
        return 1


Pattern = Shift | AllPairs | Pairs | Periodic | InSwitch


def is_together(pattern: Pattern) -> bool:
    """Whether all the members of a line start and end the step together."""
    return pattern.together if isinstance(pattern, Pairs | Periodic) else isinstance(pattern, InSwitch)
