"""A schedule's time as a formula in the links' figures, which the fit can evaluate for many sizes at once.

With nothing else on the links, a schedule takes as long as its longest path. Two paths are kept: the one that
stays inside the nodes wherever the levels run side by side, and the one that goes between them.
"""

from collections import Counter
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from sim.base.types import Floats
from sim.cluster.cluster import Cluster
from sim.collectives.algorithm import Algorithm
from sim.collectives.build import build_schedule
from sim.collectives.request import make_request
from sim.collectives.schedule import Local, Step, fold
from sim.engine.fabric.symmetry import span_of
from sim.engine.fabric.traffic import traffic_of
from sim.engine.network import Network
from sim.engine.simulate import cost_on
from sim.engine.step_cost import fork_notifies, step_notifies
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
    tree = build_schedule(algorithm, request, shape, cluster.device, cost).tree

    def in_step(level: int, step: Step) -> Counter[_Kind]:
        if isinstance(step, Local):
            return Counter()
        load = traffic_of(span_of(network.fabric, placement, step.axes), step.pattern, folded=True).load
        kind = max(load.loads, key=lambda kind: kind.level == level)
        busiest, notifies = np.max(load.loads[kind]), step_notifies(load.streams)
        return Counter([_Kind(kind.level, np.max(step.size_bytes), 1, notifies, busiest)])

    def in_fork(level: int, parts: list[Counter[_Kind]]) -> Counter[_Kind]:
        longest = max(parts, key=lambda part: any(kind.level == level for kind in part))
        fork_and_join = next(iter(longest))._replace(steps=0, notifies=2 * fork_notifies(len(parts)), load=0)
        return longest + Counter([fork_and_join])

    paths = []
    for level in (INNER, OUTER):
        kinds = fold(
            tree,
            partial(in_step, level),
            lambda parts: sum(parts, Counter()),
            partial(in_fork, level),
            lambda body, count: Counter({kind: n * count for kind, n in body.items()}),
        )
        on, size_bytes, *amounts = np.array(list(kinds), dtype=np.float64).T
        paths.append(Path(on, size_bytes / request.size_bytes, *np.multiply(amounts, list(kinds.values()))))
    return paths
