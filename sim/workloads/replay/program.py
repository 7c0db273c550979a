"""A rank's work as nodes, each of which starts a fixed lag after the latest of those it waits for."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sim.base.types import Floats, Ints
from sim.traces.trace import COMMUNICATION, HOST, Tasks

ORIGIN = 0
"""The node that ends when the rank's trace begins."""


class Node(NamedTuple):
    """Consecutive tasks of a stream with nothing to wait for between them, a collective, or a host call."""

    name: str
    stream: str
    kind: int
    order: float
    """Nodes that are sorted by this come after all that they wait for."""
    after: list[tuple[int, float]]
    """Nodes, each with the lag in µs."""
    first: int = 0
    length: int = 0
    """Its tasks are `length` tasks from the `first`."""
    host: int = ORIGIN
    """The last call that blocked the host before the tasks were launched."""


class Pacing(NamedTuple):
    """The times, in µs, that follow from one speed of the device."""

    durations_us: Floats
    offsets_us: Floats
    """From the start of a task's node to its own, if no launch holds it up."""
    releases_us: Floats
    """How long after its `host` a node must start, for this task and those before it to be launched."""


@dataclass(slots=True, eq=False)
class RankProgram:
    tasks: Tasks
    nodes: list[Node]
    durations_us: Floats
    gaps_us: Floats
    """For each task, the time between the latest of its conditions and its start."""
    launches_us: Floats
    """For each task, from the end of its node's `host` to the earliest start that its launch allows."""
    in_steps: "np.ndarray"
    """Which tasks belong to a step. What-ifs leave the others as they were measured."""
    start_us: float = 0.0
    """When the trace begins, from the rank's origin."""
    step_bounds: list[tuple[int, float]] = field(default_factory=list)
    """When the host began the first step and ended the last: a node, and the lag."""
    node_of: Ints = field(init=False)
    _pacings: dict[float, Pacing] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.node_of = np.zeros(len(self.tasks), np.int64)
        for index, node in enumerate(self.nodes):
            self.node_of[node.first : node.first + node.length] = index

    def pacing(self, slowdown: float) -> Pacing:
        """A node that starts at its last release ends just when its tasks would, launched one by one."""
        if slowdown in self._pacings:
            return self._pacings[slowdown]
        kinds = self.tasks.kinds
        slowed = self.in_steps & (kinds != COMMUNICATION) & (kinds != HOST)
        durations_us = np.where(slowed, self.durations_us * slowdown, self.durations_us)
        starts_us = np.cumsum(durations_us + self.gaps_us) - durations_us
        offsets_us = starts_us - starts_us[np.array([node.first for node in self.nodes])[self.node_of]]
        releases_us = self.launches_us - offsets_us
        for node in self.nodes:
            if node.length > 1:
                span = releases_us[node.first : node.first + node.length]
                np.maximum.accumulate(span, out=span)
        pacing = Pacing(durations_us, offsets_us, releases_us)
        return self._pacings.setdefault(slowdown, pacing) if slowdown == 1 else pacing
