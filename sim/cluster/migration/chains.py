"""Rules that run a real chain where format 1 only timed a broadcast or reduce as if it were one.

Format 1 passed the vector once through a node's ports and then once through the network. The chain's
protocol gives its outermost level the efficiency and the latency that add up to the same time.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import ceil, log2
from typing import Any

from sim.base.units import GIB, KIB, format_exact_size, format_exact_time
from sim.cluster.defaults import Rule
from sim.cluster.efficiency import curve_for, efficiency_at
from sim.cluster.level import Level

_CHUNKS = 512
_FROM_BYTES_PER_RANK = 64 * KIB
"""Below this, links are far from full, so the rule's own schedule can still be as fast as it was."""
_UP_TO_BYTES = 8 * GIB


def chain_rules(
    rule: Rule, op: str, server: Level, network: Level, widths: Sequence[int], node_counts: Sequence[int]
) -> Iterator[dict[str, Any]]:
    """For each number of ranks in a node, largest first: a rule for several nodes, and one for one node."""
    templates = rule.use.get("levels") if isinstance(rule.use, dict) else None
    is_direct = isinstance(templates, Mapping) and templates.get(server.name) == "mesh"
    for width in widths:
        inner = _Pass(server, op, width, is_direct)
        least = {"min_ranks_per_node": width if width in widths[:-2] else min(width, 2)}
        common = {
            "min_size_per_rank": format_exact_size(_FROM_BYTES_PER_RANK),
            "use": {"name": "flat", "levels": "multi_ring", "chunks": _CHUNKS},
        }
        outers = {nodes: _Pass(network, op, nodes, False) for nodes in node_counts}
        levels = {
            server.name: {"efficiency": 1, "scaling": 1, "latency": 0},
            network.name: _across_nodes(inner, outers, max(network.size, 2)),
        }
        yield {"min_nodes": 2, **least, **common, "protocol": {"levels": levels}}
        if width > 1:
            yield {"max_nodes": 1, **least, **common, "protocol": {"levels": {server.name: _in_node(inner)}}}


class _Pass:
    """The vector's one pass over a level, as format 1 timed it."""

    def __init__(self, level: Level, op: str, members: int, is_direct: bool) -> None:
        self.level, self.members = level, members
        halvings = ceil(log2(members))
        self._fractions = [1 / members] if is_direct else [0.5**step for step in range(1, halvings + 1)]
        self._curve = curve_for(level.efficiency, op)
        self._scaling = efficiency_at(curve_for(level.scaling, op), members)
        self.latency_us = 2 * min(len(self._fractions), halvings) * level.latency_us

    def s_per_byte(self, vector_bytes: float) -> float:
        if self.members == 1:
            return 0.0
        slowness = sum(
            fraction / min(efficiency_at(self._curve, vector_bytes * fraction) * self._scaling, 1)
            for fraction in self._fractions
        )
        return slowness / sum(self._fractions) / self.level.bandwidth_bytes_per_s


def _in_node(inner: _Pass) -> dict[str, Any]:
    ranks, rate = inner.members, inner.level.bandwidth_bytes_per_s
    shares = {size // _CHUNKS: 1 / (rate * inner.s_per_byte(size)) for size in _sizes_bytes(ranks)}
    return _figures(shares, {ranks: _steps(ranks) / _CHUNKS}, inner.latency_us / _steps(ranks))


def _across_nodes(inner: _Pass, outers: Mapping[int, _Pass], nodes: int) -> dict[str, Any]:
    width = inner.members

    def share(size_bytes: int, outer: _Pass) -> float:
        s_per_byte = width * inner.s_per_byte(size_bytes) + outer.s_per_byte(size_bytes / width)
        return 1 / (outer.level.bandwidth_bytes_per_s * s_per_byte)

    own = outers[nodes]
    shares = {size // (_CHUNKS * width): share(size, own) for size in _sizes_bytes(2 * width)}
    scaling = {
        count: _steps(count * width) / _CHUNKS * share(_UP_TO_BYTES, outer) / share(_UP_TO_BYTES, own)
        for count, outer in outers.items()
    }
    return _figures(shares, scaling, (inner.latency_us + own.latency_us) / _steps(nodes * width))


def _steps(ranks: int) -> int:
    return _CHUNKS + ranks - 2


def _sizes_bytes(ranks: int) -> list[int]:
    least_bytes = _FROM_BYTES_PER_RANK * ranks
    return [least_bytes << shift for shift in range(max((_UP_TO_BYTES // least_bytes).bit_length(), 1))]


def _figures(shares: Mapping[int, float], scaling: Mapping[int, float], latency_us: float) -> dict[str, Any]:
    return {
        "efficiency": {
            format_exact_size(size): min(float(f"{share:.3g}"), 1) for size, share in shares.items()
        },
        "scaling": {members: round(factor, 3) for members, factor in scaling.items()},
        "latency": format_exact_time(float(f"{latency_us:.3g}")),
    }
