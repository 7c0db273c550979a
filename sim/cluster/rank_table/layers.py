"""Rank tables 2.0: network layers, the lowest of them wired as a topology file says."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from math import prod

from sim.base.errors import quoted
from sim.cluster.grid import widened
from sim.cluster.rank_table.entries import Entry, by_unique, in_rank_order
from sim.cluster.rank_table.table import RankTable, Tier, Units, nest, rank_table

MAX_LAYER = 7


def read_layers(root: Entry, topology_file: Entry | None) -> RankTable:
    ranks = in_rank_order(root.entries("rank_list", counted_by="rank_count"))
    instances = [_instances(rank) for rank in ranks]
    for rank, own in zip(ranks, instances, strict=True):
        if own.keys() != instances[0].keys():
            message = f"has layers {list(own)}, but rank 0 has {list(instances[0])}; give all the same layers"
            raise rank.error(message, "level_list")
    layers = list(instances[0])
    groupings = [Units(f"layer {layer} network", [own[layer] for own in instances]) for layer in layers]
    sizes, places = nest(ranks, groupings)
    if sizes.pop() > 1:
        stray = next(
            rank for rank, own in enumerate(instances) if own[layers[-1]] != instances[0][layers[-1]]
        )
        message = f"rank {stray} shares no network with rank 0; add a layer that joins them"
        raise ranks[stray].error(message, "level_list")

    nodes = defaultdict(list)
    for rank, node in zip(ranks, groupings[0].of_rank, strict=True):
        nodes[node].append(rank)
    for node_ranks in nodes.values():
        by_unique(node_ranks, "local_id")
    within_node = [Tier("server", sizes[0], None)]
    if topology_file:
        within_node = _TopologyFile(topology_file).tiers(list(nodes.values())) or within_node
    names = [*(f"layer{layer}" for layer in layers[1:-2]), "superpod", "network"]
    outer_sizes = sizes[1:] or [1]
    between_nodes = [
        Tier(name, size, "switch") for name, size in zip(names[-len(outer_sizes) :], outer_sizes, strict=True)
    ]
    places = widened(places, sizes[0], prod(tier.size for tier in within_node))
    return rank_table(within_node, between_nodes, places)


def _instances(rank: Entry) -> dict[int, str]:
    """The rank's network at each of its layers."""
    instances: dict[int, str] = {}
    for level in rank.entries("level_list"):
        layer = level.index("net_layer")
        if not (max(instances) < layer <= MAX_LAYER if instances else layer == 0):
            raise level.error(f"layers rise from 0 to at most {MAX_LAYER}, got {layer} here", "net_layer")
        instances[layer] = level.text("net_instance_id")
    return instances


class _TopologyFile:
    """The links of layer 0 in a topology file, by local id."""

    def __init__(self, root: Entry) -> None:
        self._file = root.file
        peers = by_unique(root.entries("peer_list", counted_by="peer_count"), "local_id")
        self._peers = {peer.index("local_id") for peer in peers.values()}
        self._direct: set[frozenset[int]] = set()
        self._switched: set[int] = set()
        for edge in root.entries("edge_list", counted_by="edge_count"):
            kind = edge.text("link_type").upper()
            if kind not in ("PEER2PEER", "PEER2NET"):
                raise edge.error(f"expected PEER2PEER or PEER2NET, got {quoted(kind)}", "link_type")
            ends = {self._peer(edge, key) for key in ("local_a", "local_b")[: 1 + (kind == "PEER2PEER")]}
            if edge.index("net_layer") != 0:
                continue
            if kind == "PEER2PEER":
                self._direct.add(frozenset(ends))
            else:
                self._switched |= ends

    def tiers(self, nodes: Sequence[Sequence[Entry]]) -> list[Tier]:
        """Meshes for as long as the direct links form them in every node, then a switch for what is left."""
        layouts = {tuple(self._peer(rank, "local_id") for rank in node): node for node in nodes}
        width = max(map(len, layouts))
        found, stride = [], 1
        while stride < width:
            left = -(-width // stride)
            meshes = (n for n in range(left, 1, -1) if all(self._is_mesh(ids, stride, n) for ids in layouts))
            size = next(meshes, None)
            found.append((size, "mesh") if size else (left, "switch"))
            if not size:
                self._check_switched([node for ids, node in layouts.items() if len(ids) > stride])
            stride *= size or left
        inner_names = ["board", *(f"tray{tier}" for tier in range(1, len(found)))]
        names = [*inner_names[: len(found) - 1], "server"]
        return [Tier(name, *tier) for name, tier in zip(names, found, strict=False)]

    def _is_mesh(self, ids: Sequence[int], stride: int, size: int) -> bool:
        span = stride * size
        firsts = (first for first in range(len(ids)) if first % span < stride)
        lines = (ids[first : first - first % span + span : stride] for first in firsts)
        return all(frozenset(pair) in self._direct for line in lines for pair in combinations(line, 2))

    def _check_switched(self, nodes: Sequence[Sequence[Entry]]) -> None:
        for rank in (rank for node in nodes for rank in node):
            if rank.index("local_id") not in self._switched:
                raise rank.error(
                    f"in {self._file} the direct links do not form meshes of consecutive ranks that span "
                    f"the node, and device {rank.index('local_id')} has no link to a switch; add the links",
                    "local_id",
                )

    def _peer(self, entry: Entry, key: str) -> int:
        local_id = entry.index(key)
        if local_id not in self._peers:
            raise entry.error(f"device {local_id} is not in the peer_list of {self._file}", key)
        return local_id
