"""Times a tree of steps, or of programs, while no other operation wants its links."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from operator import or_
from typing import Any, Generic, TypeVar

from sim.collectives.schedule import Fork, Repeat, Serial, fold
from sim.engine.clocks import Clock, later, repeat
from sim.engine.network import Network
from sim.engine.step_cost import fork_notifies

Leaf = TypeVar("Leaf")

LOCAL_ENGINE = 1
"""Its bit in a mask of the kinds of link that some work uses."""

ForkTimer = Callable[[Any, Fork[Any], Clock], Clock]
"""Given a `TreeTimer`, a fork whose branches may contend, and the clocks before it: the clocks after it."""


class TreeTimer(ABC, Generic[Leaf]):
    def __init__(self, network: Network, time_fork: ForkTimer) -> None:
        self.network, self._time_fork = network, time_fork
        self.notify_us = network.device.notify_us
        self.used = 0
        """`leaf` adds the kinds that it uses, so that a fork learns at no cost whether its branches meet."""
        self._kinds: dict[Any, int] = {}

    @abstractmethod
    def leaf(self, leaf: Leaf, clock: Clock) -> Clock:
        """The clocks after a leaf, given those before it."""

    @abstractmethod
    def leaf_kinds(self, leaf: Any) -> int:
        """The mask of the kinds of link that a leaf uses."""

    def kinds(self, node: Any) -> int:
        """The mask of the kinds of link that a tree uses."""
        if (kinds := self._kinds.get(node)) is None:
            kinds = fold(node, self.leaf_kinds, _union, repeat=lambda body, _: body, known=self._kinds)
        return kinds

    def series(self, parts: Sequence[Any], clock: Clock) -> Clock:
        """The clocks after the parts, one after another."""
        for part in parts:
            clock = self.end_if_uncontended(part, clock)
        return clock

    def end_if_uncontended(self, node: Any, clock: Clock) -> Clock:
        """The clocks after a leaf or a tree of leaves, given those before it."""
        kind = type(node)
        if kind is Serial:
            return self.series(node.parts, clock)
        if kind is Fork:
            notifies_us = self.notify_us * fork_notifies(len(node.parts))
            end = start = clock + notifies_us
            before, used = self.used, 0
            for part in node.parts:
                self.used = 0
                end = later(end, self.end_if_uncontended(part, start))
                if used & self.used:
                    end = self._time_fork(self, node, clock)
                    self.used = before | self.kinds(node)
                    return end
                used |= self.used
            self.used = before | used
            return end + notifies_us
        if kind is Repeat:
            return repeat(partial(self.end_if_uncontended, node.body), clock, node.count)
        return self.leaf(node, clock)


def _union(masks: Iterable[int]) -> int:
    return reduce(or_, masks, 0)
