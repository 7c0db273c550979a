"""A group's own grid, which is all that an algorithm may know about the group."""

from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, NamedTuple


@dataclass(frozen=True, slots=True)
class Axis:
    """The members of a group that differ on one level only."""

    name: str
    size: int
    topology: str
    link_bytes_per_s: float
    """The rate of one link in one direction.

    On a switch it is what the slowest rank gets of its port, card and uplinks, when the ranks of all the
    groups send on this level at once. The tiers of one network cannot all have this rate at the same time.
    """
    links_in: int
    """How many such links can bring data to a member."""
    latency_us: float
    inbound_bytes_per_s: float
    """The most that the members can take in on this level, on average, when all the groups work at once."""
    shares_port: bool = False
    """Whether the level is a higher tier of the one just inside it, and is reached by the same port."""
    nics: int = 1
    """How many ports or cards the group has in one unit inside the network's first tier."""
    cards: tuple[int, ...] = ()
    """The card of each of the first group's ranks in such a unit. It is empty if no cards are shared."""
    rails: bool = False
    """Whether a transfer between different cards first crosses the levels inside the network."""
    switch_reduce: bool = False
    """Whether the switch can add and copy."""


class Units(NamedTuple):
    """Units of one level that each hold equally many ranks of an uneven group."""

    units: int
    ranks_each: int
    bytes_per_s: float
    """The greatest rate into or out of one of them."""


class Domains(NamedTuple):
    """How a cluster's levels divide into those of a node's own fabric, such as NVLink, and the network's."""

    inside: tuple[str, ...] = ()
    between: tuple[str, ...] = ()
    inside_bytes_per_s: float = 0.0
    """The nominal rate of all a rank's links on the slowest level inside."""
    card_bytes_per_s: float = 0.0
    gpu: str | None = None
    has_mesh: bool = False
    """Whether all that lies inside is one mesh."""


@dataclass(frozen=True)
class Shape:
    """A group as a grid, innermost axis first: group rank = x + n0·(y + n1·z).

    A sub-grid of the cluster has an axis for every level, those of size 1 included. Any other group is
    `uneven`: it has one axis, with the name, topology and latency of the outermost level that it spans, and
    one link with the total rate of a rank's links on the levels that it spans.
    """

    axes: tuple[Axis, ...]
    uneven: bool = False
    cuts: tuple[tuple[Units, ...], ...] = ()
    """How an uneven group is spread over the units inside each level that has shared cards or is a tier."""
    cards: bytes = b""
    """For an uneven group, 64-bit integers: the node of each rank of the first group, and then its card.

    A node is a unit inside the first tier of the outermost network that the group spans.
    """
    domains: Domains = field(default_factory=Domains)
    machine: str = "mesh"
    """The cluster's kind of machine, as HCCL's selector names it."""
    detour_bytes_per_s: float = 0.0
    """The rate of a rank's port on a switch that also joins the ranks of its mesh; 0 without one."""
    levels: tuple[Axis, ...] = ()
    """For an uneven group, the axes of the whole cluster."""
    places: bytes = b""
    """For an uneven group, 64-bit integers: the place on those axes of each rank of the first group."""

    @cached_property
    def derived(self) -> dict[object, Any]:
        """What algorithms have worked out for this shape, whatever the size. Points of a sweep share it."""
        return {}

    @cached_property
    def sizes(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def spanned_axes(self) -> list[Axis]:
        """The axes larger than 1."""
        return [axis for axis in self.axes if axis.size > 1]

    @cached_property
    def ranks(self) -> int:
        return prod(axis.size for axis in self.axes)

    @property
    def networks(self) -> list[list[int]]:
        """The indices of the axes larger than 1, innermost first. Tiers that share a port are in one list."""
        networks: list[list[int]] = []
        for index, axis in enumerate(self.axes):
            if not axis.shares_port:
                networks.append([])
            if axis.size > 1:
                networks[-1].append(index)
        return [tiers for tiers in networks if tiers]
