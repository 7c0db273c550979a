"""The links that a step holds, in classes whose links are all loaded alike."""

from collections.abc import Callable
from functools import cached_property, partial
from math import prod
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sim.base.types import Floats, Ints
from sim.engine.fabric.grid import ROUTE_CACHE
from sim.engine.fabric.links import LinkKind
from sim.engine.fabric.traffic import Traffic, traffic_of
from sim.groups.placement import Placement

Value = TypeVar("Value")

_EXACT_CLASSES = 4
_CLASS_SPREAD = 1.5
"""If a step's links have many different loads, those within this factor are one class."""


class LinkSet:
    """Some links of one kind. With no kind, they are the local engines of some ranks.

    A set that has the same `ports` at every rank of a `placement` need not list its links, and does so only
    when it meets a set of another placement.
    """

    def __init__(
        self,
        kind: LinkKind | None,
        list_links: Callable[[], Ints],
        placement: Placement | None = None,
        ports: frozenset[int] = frozenset(),
    ) -> None:
        self.kind, self._list_links, self._placement, self._ports = kind, list_links, placement, ports
        self._splits: dict[LinkSet, tuple[LinkSet | None, LinkSet | None]] = {}

    @cached_property
    def links(self) -> Ints:
        """Their numbers, in ascending order."""
        return self._list_links()

    def split(self, other: "LinkSet") -> "tuple[LinkSet | None, LinkSet | None]":
        """Its links that are in the other set, and those that are not."""
        if (parts := self._splits.get(other)) is None:
            parts = self._splits[other] = self._split(other)
        return parts

    def _split(self, other: "LinkSet") -> "tuple[LinkSet | None, LinkSet | None]":
        if self._placement and self._placement is other._placement:
            if self._ports <= other._ports:
                return self, None
            if self._ports.isdisjoint(other._ports):
                return None, self
        ours, theirs = self.links, other.links
        if ours[-1] < theirs[0] or theirs[-1] < ours[0]:
            return None, self
        inside = theirs.take(theirs.searchsorted(ours), mode="clip") == ours
        if inside.all() or not inside.any():
            return (self, None) if inside[0] else (None, self)
        return _listed(self.kind, ours[inside]), _listed(self.kind, ours[~inside])


class FlowGroup(NamedTuple):
    """The crossings of one step on one class of links."""

    links: LinkSet
    level: int
    transfers: Ints
    loads: Floats
    """For each crossing, as in `StepLoad`."""


def local_engines(placement: Placement) -> LinkSet:
    def make() -> LinkSet:
        return LinkSet(None, lambda: placement.cohort.places, placement, frozenset([0]))

    return _kept((LinkSet, placement), make)


def flow_groups(traffic: Traffic, sizes: Floats | None = None) -> list[FlowGroup]:
    """The classes of a step's links. `sizes` has an entry for each transfer, if they differ."""
    if sizes is not None:
        return _flow_groups(traffic, sizes)
    array_bytes = 32 * len(traffic.load.loads) * prod(traffic.shape)
    return _kept((FlowGroup, traffic), partial(_flow_groups, traffic, None), array_bytes)


def _flow_groups(traffic: Traffic, sizes: Floats | None) -> list[FlowGroup]:
    by_kind: dict[LinkKind, list[list[Any]]] = {}
    for kind, *arrays in traffic.crossing_loads(sizes):
        by_kind.setdefault(kind, []).append(arrays)
    groups: list[FlowGroup] = []
    for kind, parts in by_kind.items():
        transfer, link, load = map(np.concatenate, zip(*parts, strict=True))
        transfer, link, load = (values[load > 0] for values in (transfer, link, load))
        links, which = np.unique(link, return_inverse=True)
        busy = np.zeros(len(links))
        np.maximum.at(busy, which, load if sizes is None else load * sizes[transfer])
        labels = np.log(busy.max(initial=0) / busy).round(9)
        if len(np.unique(labels)) > _EXACT_CLASSES:
            labels = np.floor(labels / np.log(_CLASS_SPREAD))
        for index, label in enumerate(np.unique(labels)):
            own, members = labels[which] == label, links[labels == label]
            link_set = _folded(traffic, kind, members, index) if traffic.fold else _listed(kind, members)
            groups.append(FlowGroup(link_set, kind.level, transfer[own], load[own]))
    return groups


def _folded(traffic: Traffic, kind: LinkKind, links: Ints, index: int) -> LinkSet:
    """The links that folded ones stand for. They are the kind's class of this index in the unfolded step."""
    span, places = traffic.span, traffic.span.fabric.places

    def unfolded() -> Ints:
        groups = flow_groups(traffic_of(span, traffic.pattern, folded=False))
        return [group.links for group in groups if group.links.kind is kind][index].links

    def on_ports() -> Ints:
        return (ports[:, None] * places + np.unique(kind.owners(span.placement.cohort.places))).ravel()

    owners, ports = np.unique(kind.owners(traffic.lines.ravel(), traffic.fold)), np.unique(links // places)
    if not np.array_equal(links, (ports[:, None] * places + owners).ravel()):
        return LinkSet(kind, unfolded)
    listing = on_ports if span.fabric.topologies[kind.level].switched else unfolded
    key = (LinkSet, kind, span.placement, frozenset(ports.tolist()))
    return _kept(key, partial(LinkSet, kind, listing, *key[2:]))


def _listed(kind: LinkKind | None, links: Ints) -> LinkSet:
    """One object for equal sets, so that each pair of them is split once."""
    return _kept((LinkSet, kind, links.tobytes()), lambda: LinkSet(kind, lambda: links), 2 * links.nbytes)


def _kept(key: tuple[object, ...], make: Callable[[], Value], array_bytes: int = 0) -> Value:
    value: Value = ROUTE_CACHE[key] if key in ROUTE_CACHE else ROUTE_CACHE.keep(key, make(), array_bytes)
    return value
