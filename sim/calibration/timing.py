"""The engine's time for benchmark points, without the cost of a scenario for each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from sim.calibration.measurements.readings import Measurement, Point
from sim.cluster.cluster import Cluster
from sim.cluster.protocol import scaled
from sim.collectives.request import make_request
from sim.collectives.schedule import Request
from sim.engine.clocks import latest
from sim.engine.executor import time_fork
from sim.engine.graph import Collective
from sim.engine.network import Network
from sim.engine.uncontended import UncontendedTimer
from sim.groups.directory import Directory
from sim.groups.placement import Placement
from sim.groups.shape import Shape
from sim.workloads.workload import Setting

_ELEMENT_BYTES = 2
"""That of a scenario's default `dtype`."""


def request_of(point: Point) -> Request:
    return make_request(point.op, point.size_bytes, _ELEMENT_BYTES, point.ranks)


class _AtScale(NamedTuple):
    setting: Setting
    placement: Placement
    shape: Shape
    timer: UncontendedTimer


class Timing:
    """A cluster at any scale, running its own algorithm on all ranks."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self._scales: dict[tuple[int, int], _AtScale] = {}

    def collective(self, point: Point) -> Collective:
        at = self._at(point)
        return at.setting.collective(request_of(point), at.placement)

    def shape(self, point: Point) -> Shape:
        return self._at(point).shape

    def spans(self, point: Point, levels: Sequence[int]) -> bool:
        """Whether the point's ranks differ on any of these levels."""
        return any(level in self._at(point).placement.levels for level in levels)

    def time_us(self, point: Point, collective: Collective | None = None) -> float:
        """The time of the cluster's own schedule, or of one built for a cluster of the same shape."""
        return latest(self._at(point).timer.leaf(collective or self.collective(point), 0.0))

    def errors(self, rows: Sequence[Measurement]) -> list[float]:
        """The relative error of each row."""
        times_us = {point: self.time_us(point) for point in dict.fromkeys(row.point for row in rows)}
        return [times_us[row.point] / row.time_us - 1 for row in rows]

    def scaled_us(self, point: Point, collective: Collective, factor: float) -> float:
        """The time with a residual of this factor."""
        schedule = replace(collective.schedule, protocol=scaled(collective.schedule.protocol, factor))
        return self.time_us(point, Collective(schedule, collective.placement))

    def wire_us(self, point: Point, collective: Collective) -> float:
        """The time if only the links' full rates held the schedule back."""
        return self.scaled_us(point, collective, 1e-6)

    def _at(self, point: Point) -> _AtScale:
        scale = point.nodes, point.ranks_per_node
        if scale not in self._scales:
            cluster = self.cluster.resized(*scale)
            setting = Setting(Network(cluster), Directory(cluster, None, {}), None)
            placement = setting.groups.placement("world")
            timer = UncontendedTimer(setting.network, placement.cohort, time_fork)
            self._scales[scale] = _AtScale(setting, placement, placement.shape(cluster), timer)
        return self._scales[scale]
