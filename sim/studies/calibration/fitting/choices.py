"""The choices that a fit makes by trial: wiring, and the algorithm of each operation."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from sim.base.operations import SHARDED_OPS
from sim.base.units import KIB
from sim.collectives.algorithm import Algorithm
from sim.studies.calibration.fitting.paths import LEVELS


class Overlap(NamedTuple):
    """An algorithm for groups that span both levels, and the least size that it is used for."""

    algorithm: Algorithm
    min_bytes_per_rank: int = 256 * KIB


class Method(NamedTuple):
    """How one operation is performed."""

    usual: Algorithm
    overlap: Overlap | None = None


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


def overlaps_with(inner: str, op: str, has_rings: bool) -> list[Overlap | None]:
    """The ways to run both levels at once. Rings through every rank always do."""
    if op not in SHARDED_OPS:
        return [None]
    pipeline = Algorithm.parse("pipeline")
    if has_rings:
        return [Overlap(pipeline)]
    return [Overlap(pipeline), None, Overlap(hierarchical(inner, "nhr", chunks=8)), Overlap(pipeline, 0)]


def usual_method(inner: str, op: str) -> Method:
    return Method(algorithms_with(inner, op)[0], overlaps_with(inner, op, has_rings=True)[0])
