"""One data-parallel step on a cluster, as an operation graph for any choice of buckets."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from sim.base.errors import OverBudgetError
from sim.collectives.request import make_request
from sim.engine.clocks import Clock, latest
from sim.engine.graph import Collective, Compute, Operation
from sim.engine.simulate import simulate
from sim.groups.placement import Placement
from sim.workloads.gradients.frameworks import Buckets
from sim.workloads.gradients.profile import Profile
from sim.workloads.workload import Setting

_STREAM = "gradients"


class StepGraph(NamedTuple):
    operations: list[Operation]
    """All operations, in the order that a rank issues them."""
    producers: list[Operation]
    """For each bucket, the compute that yields its last gradient."""
    reductions: list[Operation]
    gathers: list[Operation]


@dataclass(frozen=True)
class GradientStep:
    setting: Setting
    placement: Placement
    profile: Profile
    forward_us: float
    ready_us: list[float]
    """When each gradient is ready, from the start of the backward pass. The times never fall."""
    element_bytes: int
    op: str

    @property
    def sharded(self) -> bool:
        """Whether each bucket is reduce-scattered, and all-gathered once the last has been."""
        return self.op == "reduce_scatter"

    @property
    def compute_slowdown(self) -> Clock:
        return self.setting.network.compute_slowdown_of(self.placement.cohort)

    @property
    def compute_us(self) -> float:
        """When the last rank would finish if communication were free, in µs."""
        start, slowdown = self.setting.network.start_of(self.placement.cohort), self.compute_slowdown
        return latest(start + self.forward_us * slowdown + self.ready_us[-1] * slowdown)

    def collective(self, op: str, size_bytes: int) -> Collective:
        request = make_request(op, size_bytes, self.element_bytes, self.placement.group_ranks)
        return self.setting.collective(request, self.placement)

    def graph(self, buckets: Buckets) -> StepGraph:
        """Compute on the main stream, and the buckets one after another on a stream beside it."""
        cohort, graph = self.placement.cohort, StepGraph([], [], [], [])
        if self.forward_us:
            graph.operations.append(Operation("forward", cohort, Compute(self.forward_us, "forward")))
        done_us = 0.0
        for index, (end, size_bytes) in enumerate(zip(*buckets, strict=True)):
            work = Compute(self.ready_us[end] - done_us, "backward")
            producer = Operation(f"backward {index}", cohort, work)
            collective = self.collective(self.op, size_bytes)
            graph.producers.append(producer)
            graph.reductions.append(Operation(f"bucket {index}", cohort, collective, _STREAM, [producer]))
            graph.operations.extend([producer, graph.reductions[-1]])
            done_us = self.ready_us[end]
        for index, size_bytes in enumerate(buckets.sizes_bytes if self.sharded else ()):
            collective = self.collective("all_gather", size_bytes)
            graph.gathers.append(Operation(f"gather {index}", cohort, collective, _STREAM))
        graph.operations.extend(graph.gathers)
        return graph

    def time_us(self, buckets: Buckets) -> float:
        """The step's simulated time in µs, or infinity if the device cannot hold it."""
        try:
            return simulate(self.graph(buckets).operations, self.setting.network).time_us
        except OverBudgetError:
            return inf
