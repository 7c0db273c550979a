"""The links that a step holds, for sharing them with other steps."""

import numpy as np
from numpy.typing import NDArray

from sim.base.cache import Cache
from sim.cluster.topologies import Floats, Ints
from sim.engine.traffic import Traffic

# A transfer less than this much faster than the slowest would, once its link is shared, still be running.
_LANE_SPREAD = 3.0


class Lane:
    """Those transfers of a step that cross the same levels at about the same rate, and so end together."""

    def __init__(self, transfers: Ints, links: Ints, us_per_byte: Floats) -> None:
        self.transfers = transfers
        self.links, which = np.unique(links, return_inverse=True)
        self.pressure = np.zeros(len(self.links))
        """Of each link: its time per byte, as a share of the slowest link's."""
        np.maximum.at(self.pressure, which, us_per_byte / us_per_byte.max())

    def links_shared_with(self, other: "Lane") -> NDArray[np.bool_]:
        shared: NDArray[np.bool_] = (
            other.links.take(other.links.searchsorted(self.links), mode="clip") == self.links
        )
        return shared


_LANES: Cache[tuple[object, ...], tuple[Lane, ...]] = Cache()


def lanes_of(traffic: Traffic, us_per_byte: list[float]) -> tuple[Lane, ...]:
    """Split unfolded traffic into lanes, given each level's nominal time per byte."""
    key = (traffic, *us_per_byte)
    if lanes := _LANES.get(key):
        return lanes
    crossings = traffic.crossings()
    transfer = np.concatenate([crossing.transfer for crossing in crossings])
    link = np.concatenate([crossing.link for crossing in crossings])
    cost = np.concatenate([crossing.load * us_per_byte[crossing.level] for crossing in crossings])
    slowest = np.zeros(transfer.max() + 1)
    np.maximum.at(slowest, transfer, cost)
    kind = (np.log(slowest.max() / slowest) / np.log(_LANE_SPREAD)).astype(np.int64) << len(us_per_byte)
    for crossing in crossings:
        kind[crossing.transfer] |= 1 << crossing.level
    lanes = tuple(
        Lane(np.flatnonzero(kind == k), link[kind[transfer] == k], cost[kind[transfer] == k])
        for k in np.unique(kind)
    )
    return _LANES.keep(key, lanes, 24 * len(link))
