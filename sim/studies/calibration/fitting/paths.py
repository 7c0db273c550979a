"""A schedule's time as a formula in the links' figures, which the fit can evaluate for many sizes at once.

With nothing else on the links, a schedule takes as long as its longest path. Two paths are kept: the one that
stays inside the nodes wherever the levels run side by side, and the one that goes between them.
"""

from collections import Counter
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sim.cluster.cluster import Cluster
from sim.cluster.topologies import Floats
from sim.collectives.algorithm import Algorithm
from sim.collectives.build import build_schedule
from sim.collectives.patterns import AllPairs
from sim.collectives.request import make_request
from sim.collectives.schedule import Exchange, Fork, Local, Node, Repeat
from sim.engine.cost import cost_on
from sim.engine.network import Network
from sim.engine.programs import tree_of
from sim.engine.traffic import span_of, traffic_of
from sim.groups.placement import Placement

LEVELS = ("server", "network")
INNER, OUTER = range(2)

_BLOCK_BYTES = 1 << 20  # Every size is this schedule, scaled.


class Path(NamedTuple):
    """An entry for each kind of step.

    Time = Σ steps × latency + Σ notifies × notify + Σ load × transfer bytes / (rate × efficiency).
    """

    level: Floats
    fraction: Floats
    """The size of one transfer over the size of the collective."""
    steps: Floats
    notifies: Floats
    load: Floats
    """Transfers that pass through the busiest link, summed over those steps."""


class _Kind(NamedTuple):
    level: int
    size_bytes: float
    steps: int
    notifies: int
    load: float


@lru_cache(maxsize=4096)
def paths_of(algorithm: Algorithm, op: str, topology: str, nodes: int, ranks_per_node: int) -> list[Path]:
    """The inner path and the outer path."""
    levels = [
        {"name": name, "size": size, "topology": kind, "bandwidth": "1 GB/s"}
        for name, size, kind in zip(LEVELS, (ranks_per_node, nodes), (topology, "switch"), strict=True)
    ]
    cluster = Cluster.parse({"levels": levels})
    network, placement = Network(cluster), Placement.whole(cluster.sizes)
    request = make_request(op, _BLOCK_BYTES * cluster.ranks, 2, cluster.ranks)
    shape, cost = placement.shape(cluster), cost_on(network, placement)
    tree = tree_of(build_schedule(algorithm, request, shape, cluster.device, cost))

    def steps_in(node: Node, level: int) -> Counter[_Kind]:
        if isinstance(node, Local):
            return Counter()
        if isinstance(node, Exchange):
            traffic = traffic_of(span_of(network.wiring, placement, node.axes), node.pattern, folded=True)
            leg = max(traffic.legs, key=lambda leg: leg.level == level)
            notifies = 2 * (traffic.span.length - 2) if isinstance(node.pattern, AllPairs) else 0
            return Counter([_Kind(leg.level, np.max(node.size_bytes), 1, notifies, np.max(leg.load))])
        if isinstance(node, Repeat):
            return Counter({kind: n * node.count for kind, n in steps_in(node.body, level).items()})
        parts = [steps_in(part, level) for part in node.parts]
        if isinstance(node, Fork):
            longest = max(parts, key=lambda part: any(kind.level == level for kind in part))
            fork_and_join = next(iter(longest))._replace(steps=0, notifies=2 * len(parts), load=0)
            return longest + Counter([fork_and_join])
        return sum(parts, Counter())

    paths = []
    for level in (INNER, OUTER):
        kinds = steps_in(tree, level)
        on, size_bytes, *amounts = np.array(list(kinds), dtype=np.float64).T
        paths.append(Path(on, size_bytes / request.size_bytes, *np.multiply(amounts, list(kinds.values()))))
    return paths
