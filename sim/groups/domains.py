"""Which levels of a cluster lie in one NVLink domain."""

from sim.cluster.cluster import Cluster
from sim.cluster.level import Level
from sim.cluster.tiers import port_level
from sim.groups.shape import Domains

_LARGEST_SLOW_NODE, _FASTEST_CARD_BYTES_PER_S = 16, 100e9


def domains_of(cluster: Cluster) -> Domains:
    """A domain is a node, and the tiers that its ports reach. It ends where a network plainly starts."""
    levels = cluster.levels
    networks = [index for index, level in enumerate(levels) if _is_network(level)]
    split = min([cluster.levels_in_node, port_level(levels, len(levels) - 1) or len(levels), *networks])
    while 0 < split < len(levels) and levels[split].shares_port:
        split += 1
    inside, between = levels[:split], levels[split:]
    return Domains(
        tuple(level.name for level in inside),
        tuple(level.name for level in between),
        min((level.bandwidth_bytes_per_s * _links(level) for level in inside), default=0.0),
        between[0].bandwidth_bytes_per_s if between else 0.0,
        cluster.gpu,
        [level.topology for level in inside] == ["mesh"],
    )


def _is_network(level: Level) -> bool:
    is_wide = level.topology == "switch" and level.size > _LARGEST_SLOW_NODE and not level.shares_port
    return bool(
        level.nics or level.rails or (is_wide and level.bandwidth_bytes_per_s <= _FASTEST_CARD_BYTES_PER_S)
    )


def _links(level: Level) -> int:
    return max(level.size - 1, 1) if level.topology == "mesh" else 1
