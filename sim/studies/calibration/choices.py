"""The choices that a fit makes by trial: wiring, and the algorithm of each operation."""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

from sim.base.units import KIB
from sim.cluster.level import RING_OPS
from sim.collectives.algorithm import Algorithm
from sim.studies.calibration.paths import LEVELS

LARGE_BYTES_PER_RANK = 256 * KIB


class Method(NamedTuple):
    """How one operation is performed."""

    usual: Algorithm
    overlapped: Algorithm | None = None
    """For large messages in groups that span both levels."""


class Design(NamedTuple):
    """Everything about a cluster that is chosen and not solved for."""

    topology: str
    ring_traffic: float
    half_rate_bytes: int
    """The transfer size at which links are expected to reach half their rate; 0 for textbook links."""
    methods: Mapping[str, Method]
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
    return ("ring", "nhr", "mesh") if op in RING_OPS else ("mesh", "nhr")


def methods_with(inner: str, op: str, has_rings: bool) -> list[Method]:
    """The ways to go between nodes, given the algorithm within them."""
    if op == "send_recv":
        return [Method(Algorithm.parse("flat"))]
    if op == "all_to_all":
        flat = Algorithm.parse({"name": "flat", "levels": inner})
        return [Method(hierarchical(inner, "pairwise")), Method(hierarchical(inner, "mesh")), Method(flat)]
    if op not in RING_OPS:
        return [Method(hierarchical(inner, "nhr"))]
    # Libraries have trees for small all-reduces, and only rings for the other two.
    outers = ("nhr", "ring") if op == "all_reduce" else ("ring", "nhr")
    overlaps: list[Algorithm | None] = [Algorithm.parse("pipeline")]
    if not has_rings:
        overlaps += [None, hierarchical(inner, "nhr", chunks=8)]
    return [Method(hierarchical(inner, outer), overlapped) for overlapped in overlaps for outer in outers]
