"""The links that a step holds, in classes whose links are all loaded alike."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np

from sim.base.types import Floats, Ints
from sim.collectives.patterns import Pattern
from sim.engine.fabric.grid import ROUTE_CACHE
from sim.engine.fabric.links import LinkKind
from sim.engine.fabric.symmetry import Span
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


class EvenFlow(NamedTuple):
    """A class of links on which every transfer of a step has the same load."""

    links: LinkSet
    level: int
    load: float


def local_engines(placement: Placement) -> LinkSet:
    def make() -> LinkSet:
        return LinkSet(None, lambda: placement.cohort.places, placement, frozenset([0]))

    return _kept((LinkSet, placement), make)


def even_flows(span: Span, pattern: Pattern) -> list[EvenFlow] | None:
    """The classes of a step that is the same for every rank, if folding shows all of them."""
    if span.fabric.topologies[span.levels[-1]].switched:  # Equivalent patterns then take the same ports.
        pattern = span.equivalent(pattern)
    return _kept((EvenFlow, span, pattern), partial(_even_flows, span, pattern))


def flow_groups(traffic: Traffic, sizes: Floats | None) -> list[FlowGroup]:
    """The classes of unfolded traffic. `sizes` has an entry for each transfer, if they differ."""
    if sizes is not None:
        return _flow_groups(traffic, sizes)
    array_bytes = 32 * len(traffic.load.loads) * int(np.prod(traffic.shape))
    return _kept((FlowGroup, traffic), partial(_flow_groups, traffic, None), array_bytes)


def _even_flows(span: Span, pattern: Pattern) -> list[EvenFlow] | None:
    traffic, places = Traffic(span, pattern, folded=True), span.fabric.places
    ports: dict[LinkKind, dict[float, set[int]]] = {}
    for kind, _, link, load in traffic.crossing_loads():
        owners = np.unique(kind.owners(traffic.lines.ravel(), traffic.fold))
        links, first = np.unique(link, return_index=True)
        if len(links) % len(owners):
            return None
        by_port, loads = links.reshape(-1, len(owners)), load[first].reshape(-1, len(owners))
        if (by_port - by_port[:, :1] // places * places != owners).any() or (loads != loads[:, :1]).any():
            return None
        for port, each in zip((by_port[:, 0] // places).tolist(), loads[:, 0].tolist(), strict=True):
            ports.setdefault(kind, {}).setdefault(each, set()).add(port)
    flows = []
    for kind, by_load in ports.items():
        if kind.between_pairs and len(by_load) > 1:  # Folding renumbers the ports of a mesh.
            return None
        for each, own in by_load.items():
            listing = partial(_list_links, span, pattern, kind, None if len(by_load) == 1 else [*own])
            make = partial(LinkSet, kind, listing, span.placement, frozenset(own))
            flows.append(
                EvenFlow(_kept((LinkSet, kind, span.placement, frozenset(own)), make), kind.level, each)
            )
    return flows


def _list_links(span: Span, pattern: Pattern, kind: LinkKind, ports: list[int] | None) -> Ints:
    places = span.placement.cohort.places
    if span.fabric.topologies[kind.level].switched:
        links: Ints = (np.unique(kind.owners(places)) + np.array([[0], [span.fabric.places]])).ravel()
    else:
        found = traffic_of(span, pattern, folded=False).routes().links[kind]
        links = np.unique(np.concatenate([each.link for each in found]))
    return links if ports is None else links[np.isin(links // span.fabric.places, ports)]


def _flow_groups(traffic: Traffic, sizes: Floats | None) -> list[FlowGroup]:
    by_kind: dict[LinkKind, list[list[Any]]] = {}
    for kind, *arrays in traffic.crossing_loads(sizes):
        by_kind.setdefault(kind, []).append(arrays)
    groups = []
    for kind, parts in by_kind.items():
        transfer, link, load = map(np.concatenate, zip(*parts, strict=True))
        transfer, link, load = (values[load > 0] for values in (transfer, link, load))
        links, which = np.unique(link, return_inverse=True)
        busy = np.zeros(len(links))
        np.maximum.at(busy, which, load if sizes is None else load * sizes[transfer])
        labels = busy
        if len(np.unique(busy)) > _EXACT_CLASSES:
            labels = np.floor(np.log(busy.max() / busy) / np.log(_CLASS_SPREAD))
        for label in np.unique(labels):
            own = labels[which] == label
            groups.append(
                FlowGroup(_listed(kind, links[labels == label]), kind.level, transfer[own], load[own])
            )
    return groups


def _listed(kind: LinkKind | None, links: Ints) -> LinkSet:
    """One object for equal sets, so that each pair of them is split once."""
    return _kept((LinkSet, kind, links.tobytes()), lambda: LinkSet(kind, lambda: links), 2 * links.nbytes)


def _kept(key: tuple[object, ...], make: Callable[[], Value], array_bytes: int = 0) -> Value:
    value: Value = ROUTE_CACHE[key] if key in ROUTE_CACHE else ROUTE_CACHE.keep(key, make(), array_bytes)
    return value
