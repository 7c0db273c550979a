"""Which links the transfers of one step cross, and how many of them cross each."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import NamedTuple

import numpy as np

from sim.base.errors import InputError
from sim.cluster.topologies import Floats, Ints
from sim.engine.network import Wiring

MAX_CROSSINGS = 20_000_000


class Fold(NamedTuple):
    """How the routed transfers stand for all of a step's, by the symmetry of a cluster without faults."""

    cycles: Mapping[int, int]
    """Levels on which only coordinate 0 sends, and every shift of it over this many members does the same."""
    copies: tuple[int, ...]
    """Per level, how many coordinates each routed one stands for."""


class Crossings(NamedTuple):
    """Links of one kind on one level, an entry per crossing."""

    level: int
    transfer: Ints
    link: Ints
    """Unique in the cluster, unless the step was folded."""
    load: Floats
    """How many times longer than at the level's nominal rate the link takes over a transfer."""
    is_uplink: bool


def refuse_past_limit(crossings: int) -> None:
    if crossings > MAX_CROSSINGS:
        raise InputError(
            f"one step would cross links {crossings:,} times, past the limit of {MAX_CROSSINGS:,} for steps "
            "timed transfer by transfer; use an algorithm that suits the level or has fewer peers at once",
            key="algorithm",
        )


def route(
    wiring: Wiring, levels: list[int], sources: Ints, targets: Ints, fold: Fold | None = None
) -> Iterator[Crossings]:
    """Route transfers between places that differ on no other level than `levels`.

    A transfer takes the outermost level on which its ends differ if that is a switch, and otherwise each such
    level in turn, from the innermost.
    """
    strides, cycles = wiring.strides, fold.cycles if fold else {}
    ends = [
        [places // strides[level] % wiring.sizes[level] for places in (sources, targets)] for level in levels
    ]
    outermost = np.full(len(sources), -1)
    for level, (here, there) in zip(levels, ends, strict=True):
        outermost[here != there] = level
    direct = np.array([topology.switched for topology in wiring.topologies])[outermost]

    def unfolded_part(places: Ints) -> Ints:
        for level in cycles:
            places = places - places // strides[level] % wiring.sizes[level] * strides[level]
        return places

    reached = sources
    for level, (here, there) in zip(levels, ends, strict=True):
        stride, size, topology = (
            strides[level],
            cycles.get(level, wiring.sizes[level]),
            wiring.topologies[level],
        )
        crossing = np.flatnonzero(np.where(direct, outermost == level, here != there))
        if not len(crossing):
            continue
        start = reached[crossing]
        reached = reached + np.where(direct, 0, (there - here) * stride)
        finish = np.where(direct, targets, reached)[crossing]
        here, there = here[crossing], there[crossing]
        refuse_past_limit(topology.hop_count(here, there, size))
        slowdown, first_link = None if fold else wiring.slowdowns[level], _first_link(wiring, level)
        for hops in topology.hops(here, there, size):
            line = ((finish - there * stride) if hops.arrives else (start - here * stride))[hops.transfer]
            owner = line + hops.at * stride
            link = unfolded_part(owner) + hops.port * wiring.places
            load = crossings_per_link(link)
            if slowdown is not None:
                load *= np.maximum(slowdown[owner], slowdown[line + hops.to * stride])
            yield Crossings(level, crossing[hops.transfer], first_link + link, load, False)
            if wiring.oversubscriptions[level] > 1:
                link = unfolded_part(owner) // stride + (2 + hops.port) * wiring.places
                share = wiring.oversubscriptions[level] / stride * (prod(fold.copies[:level]) if fold else 1)
                yield Crossings(level, crossing, first_link + link, crossings_per_link(link) * share, True)


def _first_link(wiring: Wiring, level: int) -> int:
    return sum(2 * size + 4 for size in wiring.sizes[:level]) * wiring.places


def crossings_per_link(links: Ints) -> Floats:
    """For each crossing, how many cross its link."""
    links = links - links.min()
    if links.max() > 16 * len(links):  # Too sparse to count in place.
        links = np.unique(links, return_inverse=True)[1]
    return np.bincount(links)[links].astype(np.float64)
