"""Times a tree of steps, or of programs, while nothing else wants its links."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Generic, TypeVar

from sim.collectives.schedule import Fork, Repeat, Serial
from sim.engine.clocks import Clock, later, repeat
from sim.engine.step_cost import fork_notifies

Leaf = TypeVar("Leaf")


class TreeTimer(ABC, Generic[Leaf]):
    notify_us: float

    @abstractmethod
    def leaf(self, leaf: Leaf, clock: Clock) -> Clock:
        """The clocks after a leaf, given those before it."""

    def end_if_uncontended(self, node: Any, clock: Clock) -> Clock:
        """The clocks after a leaf or a tree of leaves, given those before it."""
        kind = type(node)
        if kind is Serial:
            for part in node.parts:
                clock = self.end_if_uncontended(part, clock)
            return clock
        if kind is Fork:
            notifies_us = self.notify_us * fork_notifies(len(node.parts))
            end = clock = clock + notifies_us
            for part in node.parts:
                end = later(end, self.end_if_uncontended(part, clock))
            return end + notifies_us
        if kind is Repeat:
            return repeat(partial(self.end_if_uncontended, node.body), clock, node.count)
        return self.leaf(node, clock)
