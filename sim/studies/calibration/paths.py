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
    """Time = Σ steps × latency + Σ load × transfer bytes / (rate × efficiency), over its kinds of step."""

    level: Floats
    fraction: Floats
    """The size of one transfer over the size of the collective."""
    steps: Floats
    load: Floats
    """Transfers that pass through the busiest link, summed over those steps."""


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

    def steps_in(node: Node, level: int) -> Counter[tuple[int, float, float]]:
        """How many steps there are of each level, transfer size and load."""
        if isinstance(node, Local):
            return Counter()
        if isinstance(node, Exchange):
            traffic = traffic_of(span_of(network.wiring, placement, node.axes), node.pattern, folded=True)
            leg = max(traffic.legs, key=lambda leg: leg.level == level)
            return Counter([(leg.level, float(np.max(node.size_bytes)), float(np.max(leg.load)))])
        if isinstance(node, Repeat):
            return Counter({kind: n * node.count for kind, n in steps_in(node.body, level).items()})
        parts = [steps_in(part, level) for part in node.parts]
        if isinstance(node, Fork):
            return max(parts, key=lambda part: any(kind[0] == level for kind in part))
        return sum(parts, Counter())

    paths = []
    for level in (INNER, OUTER):
        kinds = steps_in(tree, level).items()
        columns = [(on, size / request.size_bytes, n, n * load) for (on, size, load), n in kinds]
        paths.append(Path(*np.array(columns, dtype=np.float64).T))
    return paths
