"""A cluster with its faults, as the engine sees it."""

from math import prod

from sim.base.cache import Cache
from sim.cluster.cluster import Cluster
from sim.cluster.faults import Faults
from sim.cluster.topologies import TOPOLOGIES
from sim.engine.clocks import Clock, simplest
from sim.groups.cohort import Cohort


class Wiring:
    """All that decides which links a transfer crosses and its share of them, whatever their nominal rates.

    Points that differ only in rates, latencies or sizes get the same object, and so reuse its routes.
    """

    def __init__(self, cluster: Cluster, faults: Faults | None) -> None:
        self.sizes = cluster.sizes
        self.strides = cluster.strides
        self.places = prod(self.sizes)
        self.topologies = [TOPOLOGIES[level.topology] for level in cluster.levels]
        self.oversubscriptions = [level.oversubscription for level in cluster.levels]
        self.slowdowns = faults.slowdowns(cluster) if faults else [None] * len(self.sizes)
        self.delays_us = faults.delays_us(cluster) if faults else None


_WIRINGS: Cache[object, Wiring] = Cache()


class Network:
    def __init__(self, cluster: Cluster, faults: Faults | None = None) -> None:
        self.cluster = cluster
        self.device = cluster.device
        self.latencies_us = [level.latency_us for level in cluster.levels]
        self.us_per_byte = [1e6 / level.bandwidth_bytes_per_s for level in cluster.levels]
        levels = [
            (level.name, level.size, level.topology, level.oversubscription) for level in cluster.levels
        ]
        key = (*levels, cluster.absent, faults)
        array_bytes = 8 * prod(cluster.sizes) * (len(levels) + 1) if faults else 0
        self.wiring = _WIRINGS.get(key) or _WIRINGS.keep(key, Wiring(cluster, faults), array_bytes)

    def start_of(self, cohort: Cohort) -> Clock:
        """When the cohort's ranks start: at zero, unless they are late."""
        delays_us = self.wiring.delays_us
        return 0.0 if delays_us is None else simplest(cohort.latest_by_slot(delays_us[cohort.places]))
