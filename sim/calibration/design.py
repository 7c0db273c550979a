"""The designs that a fit tries (wiring, and each operation's algorithm), and the steps that each one runs.

A schedule is reduced to its kinds of step, so that the fit can evaluate its time for many sizes at once.
With nothing else on the links, it takes as long as its longest path. Two paths are kept: the one that stays
inside the nodes wherever the levels run side by side, and the one that goes between them.
"""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from sim.base.operations import SHARDED_OPS
from sim.base.types import Floats
from sim.base.units import KIB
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
        {"name": name, "size": size, "topology": kind, "bandwidth": "1 GB/s", "shares_port": False}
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


class OverlapChoice(NamedTuple):
    """An algorithm for groups that span both levels, and the least size that it is used for."""

    algorithm: Algorithm
    min_bytes_per_rank: int = 256 * KIB


class Method(NamedTuple):
    """How one operation is performed."""

    usual: Algorithm
    overlap: OverlapChoice | None = None


class Design(NamedTuple):
    """Everything about a cluster that is chosen and not solved for."""

    topology: str
    has_rings: bool
    """Whether the library runs rings and chains through every rank, as NCCL does, or a hierarchy."""
    half_rate_bytes: int
    """The transfer size at which links are expected to reach half their rate; 0 for textbook links."""
    methods: Mapping[str, Method]
    ring_traffic: float = 0.0
    two_node_gain: float = 1.0
    """How much faster than its rings an all-reduce on two nodes is expected to be."""
    alignment_bytes: int | None = None


@lru_cache(maxsize=256)
def hierarchical(inner: str, outer: str, chunks: int = 1) -> Algorithm:
    levels = dict(zip(LEVELS, (inner, outer), strict=True))
    return Algorithm.parse({"name": "hierarchical", "levels": levels, "chunks": chunks})


def inner_templates(op: str, topology: str) -> tuple[str, ...]:
    """What a node may run. Here and below, the first is assumed unless the data prefers another."""
    if topology == "mesh" or op == "send_recv":
        return ("mesh",)
    if op == "all_to_all":
        return ("mesh", "pairwise")
    return ("ring", "nhr", "mesh") if op in SHARDED_OPS else ("mesh", "nhr")


def algorithms_with(inner: str, op: str) -> list[Algorithm]:
    """The ways to go between nodes, given the template within them."""
    if op == "send_recv":
        return [Algorithm.parse("flat")]
    if op == "all_to_all":
        flat = Algorithm.parse({"name": "flat", "levels": inner})
        return [hierarchical(inner, "pairwise"), hierarchical(inner, "mesh"), flat]
    if op not in SHARDED_OPS:
        return [hierarchical(inner, "nhr")]
    # Libraries have trees for small all-reduces, and only rings for the other two.
    outers = ("nhr", "ring") if op == "all_reduce" else ("ring", "nhr")
    return [hierarchical(inner, outer) for outer in outers]


def overlaps_with(inner: str, op: str, has_rings: bool) -> list[OverlapChoice | None]:
    """The ways to run both levels at once. Rings through every rank always do."""
    if op not in SHARDED_OPS:
        return [None]
    pipeline = Algorithm.parse("pipeline")
    if has_rings:
        return [OverlapChoice(pipeline)]
    return [
        OverlapChoice(pipeline),
        None,
        OverlapChoice(hierarchical(inner, "nhr", chunks=8)),
        OverlapChoice(pipeline, 0),
    ]


def usual_method(inner: str, op: str) -> Method:
    return Method(algorithms_with(inner, op)[0], overlaps_with(inner, op, has_rings=True)[0])
