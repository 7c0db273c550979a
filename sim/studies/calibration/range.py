"""Telling when a result lies outside what its cluster was calibrated on."""

from collections.abc import Iterable
from math import prod

from sim.cluster.cluster import Cluster
from sim.collectives.schedule import Schedule


def range_message(cluster: Cluster, schedules: Iterable[Schedule]) -> str:
    """For a result's row. Empty if every collective lies inside, or the cluster was not calibrated."""
    if cluster.calibration is None:
        return ""
    reasons: dict[str, str] = {}
    for schedule in schedules:
        request, shape = schedule.request, schedule.shape
        in_node = shape.sizes[: cluster.levels_in_node]
        width = min(shape.ranks, cluster.ranks_per_node) if shape.uneven else prod(in_node)
        if shape.ranks > 1 and not reasons.get(request.op):
            nodes = -(-shape.ranks // width)
            reasons[request.op] = cluster.calibration.outside(request.op, request.size_bytes, nodes, width)
    text = "; ".join(filter(None, reasons.values()))
    return f"outside the calibrated range: {text}" if text else ""
