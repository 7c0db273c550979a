"""The links that a step holds, for sharing them with other steps."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sim.base.types import Floats, Ints
from sim.collectives.patterns import Pattern
from sim.engine.fabric.grid import ROUTE_CACHE
from sim.engine.fabric.links import crossings_per_link
from sim.engine.fabric.symmetry import Span
from sim.engine.fabric.traffic import Traffic, traffic_of

# A transfer less than this much faster than the slowest would, once its link is shared, still be running.
_LANE_SPREAD = 3.0


class _Links(NamedTuple):
    transfers: Ints
    links: Ints
    pressure: Floats
    """Of each link: its time per byte, as a share of the slowest link's."""


class FlowGroup:
    """Those transfers of a step that cross the same levels at about the same rate, and so end together.

    Its links are listed only once it meets another lane on one of its levels.
    """

    def __init__(
        self, span: Span, pattern: Pattern, us_per_byte: tuple[float, ...], listed: _Links | None
    ) -> None:
        self._span, self._pattern, self._us_per_byte = span, pattern, us_per_byte
        if listed:
            self.listed = listed

    @cached_property
    def listed(self) -> _Links:
        return _listed(traffic_of(self._span, self._pattern, folded=False), self._us_per_byte)[0]

    def links_shared_with(self, other: "FlowGroup") -> NDArray[np.bool_] | None:
        """Which of its links the other holds too, if any."""
        if set(self._span.kinds).isdisjoint(other._span.kinds):
            return None
        ours, theirs = self.listed.links, other.listed.links
        if ours[-1] < theirs[0] or theirs[-1] < ours[0]:
            return None
        shared: NDArray[np.bool_] = theirs.take(theirs.searchsorted(ours), mode="clip") == ours
        return shared if shared.any() else None


def even_lane(span: Span, pattern: Pattern, us_per_byte: tuple[float, ...]) -> tuple[FlowGroup, ...]:
    """The one lane of a step whose transfers are all alike."""
    if span.fabric.topologies[span.levels[-1]].switched:  # Every distance then takes the same ports.
        pattern = span.equivalent(pattern)
    key = (FlowGroup, span, pattern, *us_per_byte)
    if key not in ROUTE_CACHE:
        ROUTE_CACHE.keep(key, (FlowGroup(span, pattern, us_per_byte, None),), 8 * span.placement.size)
    lanes: tuple[FlowGroup, ...] = ROUTE_CACHE[key]
    return lanes


def lanes_of(traffic: Traffic, us_per_byte: tuple[float, ...]) -> tuple[FlowGroup, ...]:
    """Split unfolded traffic into lanes, given each level's nominal time per byte."""
    key = (FlowGroup, traffic, *us_per_byte)
    lanes: tuple[FlowGroup, ...] | None = ROUTE_CACHE.get(key)
    if not lanes:
        listed = _listed(traffic, us_per_byte)
        lanes = tuple(FlowGroup(traffic.span, traffic.pattern, us_per_byte, links) for links in listed)
        ROUTE_CACHE.keep(key, lanes, sum(part.nbytes for links in listed for part in links))
    return lanes


def _listed(traffic: Traffic, us_per_byte: tuple[float, ...]) -> list[_Links]:
    routes, all_kinds = traffic.routes(), traffic.span.fabric.kinds
    parts = [
        (
            each.transfer,
            each.link * len(all_kinds) + all_kinds.index(kind),
            crossings_per_link(each.link) * each.cost * us_per_byte[kind.level],
        )
        for kind, found in routes.links.items()
        for each in found
    ]
    transfer, link, cost = map(np.concatenate, zip(*parts, strict=True))
    slowest = np.zeros(transfer.max() + 1)
    np.maximum.at(slowest, transfer, cost)
    kinds = (np.log(slowest.max() / slowest) / np.log(_LANE_SPREAD)).astype(np.int64) << len(us_per_byte)
    for level, crossing in routes.levels.items():
        kinds[crossing] |= 1 << level
    lanes = []
    for kind in np.unique(kinds):
        own = kinds[transfer] == kind
        links, which = np.unique(link[own], return_inverse=True)
        pressure = np.zeros(len(links))
        np.maximum.at(pressure, which, cost[own] / cost[own].max())
        lanes.append(_Links(np.flatnonzero(kinds == kind), links, pressure))
    return lanes
