"""A cluster with its faults, as the engine sees it."""

from typing import Any

from sim.base.cache import Cache
from sim.base.types import Floats
from sim.cluster.cluster import Cluster
from sim.cluster.faults import Faults
from sim.engine.clocks import Clock, simplest
from sim.engine.fabric.grid import fabric_of
from sim.groups.cohort import Cohort


class Network:
    """The fabric, and the rates, latencies and delays that one point gives it."""

    def __init__(self, cluster: Cluster, faults: Faults | None = None) -> None:
        self.cluster, self.faults, self.device = cluster, faults, cluster.device
        self.fabric = fabric_of(cluster, faults.of_links() if faults else None)
        self.latencies_us = tuple([level.latency_us for level in cluster.levels])
        self.us_per_byte = tuple([1e6 / level.bandwidth_bytes_per_s for level in cluster.levels])
        device = cluster.device
        self.has_local_costs = bool(device.task_us or device.copy_bytes_per_s or device.reduce_bytes_per_s)
        self.delays_us: Floats | None = faults.delays_us(cluster) if faults else None
        self.compute_slowdowns: Floats | None = faults.compute_slowdowns(cluster) if faults else None
        self.derived: Cache[object, Any] = Cache()
        """What timers have worked out for this network, whatever the size. Points of a sweep share it."""

    def start_of(self, cohort: Cohort) -> Clock:
        """When the cohort's ranks start, in µs: at zero, unless they are late."""
        delays_us = self.delays_us
        return 0.0 if delays_us is None else simplest(cohort.latest_by_slot(delays_us[cohort.places]))

    def compute_slowdown_of(self, cohort: Cohort) -> Clock:
        """How many times longer the cohort's ranks compute than healthy ones, shaped like its clocks."""
        slowdowns = self.compute_slowdowns
        return 1.0 if slowdowns is None else simplest(cohort.latest_by_slot(slowdowns[cohort.places]))


_last: list[Network] = []


def network_of(cluster: Cluster, faults: Faults | None) -> Network:
    """The network of the point before, if it had these very sections, and else a new one."""
    for network in _last:
        if network.cluster is cluster and network.faults is faults:
            return network
    _last[:] = [network := Network(cluster, faults)]
    return network
