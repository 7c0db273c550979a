"""Timing a tree of steps while nothing else wants its links."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any, Generic, TypeVar

from sim.collectives.schedule import Fork, Repeat, Serial
from sim.engine.clocks import Clock, later, repeat

Leaf = TypeVar("Leaf")


class Walker(ABC, Generic[Leaf]):
    notify_us: float

    @abstractmethod
    def leaf(self, leaf: Leaf, clock: Clock) -> Clock:
        """The clocks after a leaf, given those before it."""

    def alone(self, node: Any, clock: Clock) -> Clock:
        """The clocks after a leaf or a tree of leaves, given those before it."""
        kind = type(node)
        if kind is Serial:
            for part in node.parts:
                clock = self.alone(part, clock)
            return clock
        if kind is Fork:
            notifies_us = self.notify_us * len(node.parts)
            end = clock = clock + notifies_us
            for part in node.parts:
                end = later(end, self.alone(part, clock))
            return end + notifies_us
        if kind is Repeat:
            return repeat(partial(self.alone, node.body), clock, node.count)
        return self.leaf(node, clock)
