"""Ranks that run the same program, and so share one array of clocks."""

from functools import cached_property
from typing import Self

import numpy as np

from sim.base.types import Floats, Ints


class Cohort:
    """Grid places, each with a slot in the cohort's clock array. Equal cohorts are interchangeable."""

    def __init__(self, places: Ints | int, slots: Ints | None = None) -> None:
        """`places` ascend; a number n stands for 0 … n − 1, which is never spelt out unless it is needed."""
        if not isinstance(places, int):
            self.places = places
            if slots is None and places[-1] == len(places) - 1:
                places = len(places)
        if slots is not None:
            self.slots = slots
        self.size: int = places if isinstance(places, int) else len(places)
        self.clocks: int = self.size if slots is None else int(slots.max()) + 1
        self._content = places if isinstance(places, int) else places.tobytes() + self.slots.tobytes()

    @classmethod
    def paired(cls, first: "Cohort", second: "Cohort") -> Self:
        """The rendezvous of two disjoint cohorts of one size: their i-th ranks meet, and share a clock."""
        places = np.concatenate([first.places, second.places])
        order = places.argsort()
        return cls(places[order], np.concatenate([first.slots, second.slots])[order])

    @cached_property
    def places(self) -> Ints:
        return np.arange(self.size)

    @cached_property
    def slots(self) -> Ints:
        return np.arange(self.size)

    def slots_of(self, places: Ints) -> Ints:
        """The clock of each of these members."""
        return places if isinstance(self._content, int) else self.slots[self.places.searchsorted(places)]

    def latest_by_slot(self, times_us: Floats) -> Floats:
        """A clock array, from a time for each member."""
        clock = np.zeros(self.clocks)
        np.maximum.at(clock, self.slots, times_us)
        return clock

    def common(self, other: "Cohort") -> Ints:
        """The places that are in both."""
        few, many = sorted((self.places, other.places), key=len)
        if few[-1] < many[0] or many[-1] < few[0]:
            return few[:0]
        found: Ints = few[many.take(many.searchsorted(few), mode="clip") == few]
        return found

    def coarsened(self, unit: int) -> "Cohort":
        """The units of `unit` consecutive places that hold a member."""
        if unit == 1:
            return self
        units = self.places // unit
        return Cohort(units[np.diff(units, prepend=-1) > 0])

    def __hash__(self) -> int:
        return hash(self._content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Cohort) and self._content == other._content
