"""A group's own grid, which is all that an algorithm may know about the group."""

from dataclasses import dataclass
from math import prod


@dataclass(frozen=True, slots=True)
class Axis:
    """The members of a group that differ on one level only."""

    name: str
    size: int
    topology: str
    link_bytes_per_s: float
    """The rate of one link in one direction; on a switch, that of a port over its oversubscription."""
    links_in: int
    """How many such links can bring data to a member."""
    latency_us: float

    @property
    def inbound_bytes_per_s(self) -> float:
        return self.links_in * self.link_bytes_per_s


@dataclass(frozen=True, slots=True)
class Shape:
    """A group as a grid, innermost axis first: group rank = x + n0·(y + n1·z).

    A sub-grid of the cluster has an axis for every level, those of size 1 included. Any other group is
    `uneven`: it has one axis, with the name, topology and latency of the outermost level that it spans, and
    one link with the total rate of a rank's links on the levels that it spans.
    """

    axes: tuple[Axis, ...]
    uneven: bool = False

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def spanned_axes(self) -> list[Axis]:
        """The axes larger than 1."""
        return [axis for axis in self.axes if axis.size > 1]

    @property
    def ranks(self) -> int:
        return prod(axis.size for axis in self.axes)
