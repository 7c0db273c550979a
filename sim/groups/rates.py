"""What groups that work at the same time get of the cluster's links, ports, cards and uplinks."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import NamedTuple

import numpy as np

from sim.base.types import Ints
from sim.cluster.cluster import Cluster
from sim.cluster.machine import default_machine, has_detour
from sim.cluster.tiers import port_level
from sim.cluster.topologies import TOPOLOGIES
from sim.groups.domains import domains_of
from sim.groups.shape import Axis, Shape, Units

Spread = Mapping[int, int]
"""For each number of a group's ranks, how many units hold that many."""


class CardUse(NamedTuple):
    """How the groups in one unit use its cards. A share is in cards for each rank."""

    nics: int
    """The fewest cards that a group has."""
    cards: tuple[int, ...] = ()
    least_share: float = 1.0
    """That of a rank on the busiest card."""
    mean_share: float = 1.0
    """That of the groups that are worst off, if they spread their bytes over their cards at will."""


def card_use(cards: Ints) -> CardUse:
    """The use of a unit's cards, given the card of each rank in a row for each group."""
    groups_on = Counter(frozenset(row) for row in cards.tolist())
    cards_per_group = min(
        len(some) / sum(groups for theirs, groups in groups_on.items() if theirs <= some)
        for some in {*groups_on, frozenset[int]().union(*groups_on)}
    )
    least_share = 1 / int(np.bincount(cards.ravel()).max())
    nics = min(map(len, groups_on))
    return CardUse(nics, tuple(cards[0].tolist()), least_share, cards_per_group / cards.shape[1])


def grid_shape(cluster: Cluster, tables: Sequence[Ints], use_of: Callable[[int, int], CardUse]) -> Shape:
    """The shape of sub-grids. `use_of` takes a level and its number of cards for each unit."""
    axes = []
    own = busy = installed = 1  # The ranks in a unit: one group's, all the groups', and all.
    for index, (level, table) in enumerate(zip(cluster.levels, tables, strict=True)):
        bytes_per_s, members = level.bandwidth_bytes_per_s, table.shape[1]
        if not level.shares_port:
            first, rails, node_ranks, node_busy = index, level.rails, installed, busy
            nics = min(level.nics or installed, installed)
            use = use_of(index, nics) if nics < installed else CardUse(own)
            installed_nics, least, mean = level.nics or installed, inf, inf
        least, mean = min(least, bytes_per_s * use.least_share), min(mean, bytes_per_s * use.mean_share)
        if level.oversubscription > 1:
            # Ranks that take no part leave their share of an uplink to those that do.
            per_card = bytes_per_s / level.oversubscription * (installed // node_ranks) / (busy // node_busy)
            if rails and index == first + 1:  # Each rail has an uplink of its own.
                least, mean = min(least, per_card * use.least_share), min(mean, per_card * use.mean_share)
            else:
                least, mean = (min(rate, per_card * installed_nics / node_busy) for rate in (least, mean))
        links_in = TOPOLOGIES[level.topology].links_in(members, level.size)
        axes.append(
            Axis(
                level.name,
                members,
                level.topology,
                link_bytes_per_s=least,
                links_in=links_in,
                latency_us=level.latency_us,
                inbound_bytes_per_s=links_in * mean,
                shares_port=bool(level.shares_port),
                nics=use.nics,
                cards=use.cards,
                rails=rails,
                switch_reduce=level.switch_reduce,
            )
        )
        own, busy, installed = own * members, busy * table.size, installed * level.size
    machine = cluster.machine or default_machine(cluster.levels)
    detours = cluster.device.base == "950" and has_detour(machine, cluster.levels)
    return Shape(
        tuple(axes),
        domains=domains_of(cluster),
        machine=machine,
        detour_bytes_per_s=axes[1].link_bytes_per_s if detours else 0.0,
    )


def uneven_shape(
    cluster: Cluster, spanned: tuple[int, ...], ranks: int, spread_of: Callable[[int], Spread]
) -> Shape:
    """The shape of groups that are no sub-grids, and span these levels. `spread_of` takes a level."""
    levels, spanned = cluster.levels, spanned or (0,)
    outer, ways = levels[spanned[-1]], _lowest_tiers(cluster, spanned)
    bytes_per_s = sum(_port_bytes_per_s(cluster, index) for index in ways)
    reduces = len(ways) == 1 and all(levels[index].switch_reduce for index in spanned)
    link = (bytes_per_s, 1, outer.latency_us, bytes_per_s)
    # A route that goes level by level may leave a unit by the links of a rank outside the group.
    detours = any(
        not TOPOLOGIES[levels[index].topology].switched or levels[port_level(levels, index)].rails
        for index in spanned[1:]
    )
    cuts = []
    for index in spanned:
        if levels[index].shares_port or levels[index].nics:
            outside = _lowest_tiers(cluster, [other for other in spanned if other >= index])
            cut = []
            for ranks_each, units in spread_of(index).items():
                senders = cluster.strides[index] if detours else ranks_each
                rate = sum(_unit_bytes_per_s(cluster, index, senders, way) for way in outside)
                cut.append(Units(units, ranks_each, rate))
            cuts.append(tuple(cut))
    return Shape((Axis(outer.name, ranks, outer.topology, *link, switch_reduce=reduces),), True, tuple(cuts))


def _lowest_tiers(cluster: Cluster, indices: Sequence[int]) -> list[int]:
    """Of these levels, the innermost of each network. What crosses a higher tier crosses its links too."""
    return sorted({port_level(cluster.levels, index): index for index in reversed(indices)}.values())


def _port_bytes_per_s(cluster: Cluster, index: int) -> float:
    """The total rate of a rank's own links on a level, in B/s."""
    level, tiers = cluster.levels[index], cluster.levels[port_level(cluster.levels, index) : index + 1]
    links = TOPOLOGIES[level.topology].links_in(level.size, level.size)
    return links * min(tier.bandwidth_bytes_per_s for tier in tiers)


def _unit_bytes_per_s(cluster: Cluster, inside: int, senders: int, way: int) -> float:
    """The greatest rate, in B/s, on the level `way`, of so many ranks of a unit inside the level `inside`."""
    first, strides = port_level(cluster.levels, way), cluster.strides
    nics = cluster.levels[first].nics or strides[first]
    ports = [max(strides[inside], strides[tier]) // strides[first] * nics for tier in range(first, way + 1)]
    uplinks = [
        count * tier.bandwidth_bytes_per_s / tier.oversubscription
        for count, tier in zip(ports, cluster.levels[first : way + 1], strict=True)
    ]
    rate = min(senders, ports[0]) * _port_bytes_per_s(cluster, way)
    return min(rate, *uplinks) if TOPOLOGIES[cluster.levels[way].topology].switched else rate
