"""What a step costs, in µs. Every way of timing a schedule asks this module, and adds no term of its own."""

from typing import NamedTuple

import numpy as np

from sim.base.types import Floats
from sim.cluster.device import Device
from sim.cluster.efficiency import LinkEfficiency
from sim.collectives.schedule import Exchange, Local
from sim.engine.clocks import Clock, maximum
from sim.engine.fabric.links import LinkKind
from sim.engine.fabric.traffic import StepLoad


class Prices(NamedTuple):
    """What one collective pays on the cluster. The tuples have an entry for each level."""

    task_us: float
    piece_us: float
    notify_us: float
    latencies_us: tuple[float, ...]
    us_per_byte: tuple[float, ...]
    efficiencies: tuple[LinkEfficiency | None, ...]

    def nominal_us(self, level: int, size_bytes: float | Floats) -> Clock:
        """How long a transfer takes with a healthy link of this level to itself."""
        nominal_us, efficiency = size_bytes * self.us_per_byte[level], self.efficiencies[level]
        if not efficiency:
            return nominal_us
        if not isinstance(size_bytes, np.ndarray):
            return nominal_us / efficiency.at(size_bytes)
        return nominal_us / efficiency.at_each(size_bytes)


class StepCost:
    """The cost of an exchange with a given load, at any size. Its times are those of each transfer."""

    __slots__ = (
        "_by_level",
        "_fixed_us",
        "_prices",
        "_us_per_byte",
        "kind_bits",
        "latency_us",
        "load",
    )

    def __init__(self, load: StepLoad, prices: Prices, kind_bits: int = 0) -> None:
        self.kind_bits = kind_bits
        self.load, self._prices = load, prices
        self.latency_us: Clock = 0.0
        for level, crossed in load.crossed.items():
            self.latency_us = self.latency_us + crossed * prices.latencies_us[level]
        self._fixed_us = step_notifies(load.streams) * prices.notify_us + self.latency_us
        # A level without an efficiency curve is linear in the size, so all such levels reduce to one figure.
        self._us_per_byte: Clock = 0.0
        self._by_level: dict[int, Clock] = {}
        for kind, share in load.loads.items():
            if prices.efficiencies[kind.level]:
                self._by_level[kind.level] = maximum(self._by_level.get(kind.level, 0.0), share)
            else:
                self._us_per_byte = maximum(self._us_per_byte, share * prices.us_per_byte[kind.level])

    def times_us(self, size_bytes: float | Floats, step: Exchange) -> tuple[Clock, Clock]:
        """The time in which a transfer holds no link, `latency_us` included, and that in which it does."""
        wire_us = size_bytes * self._us_per_byte
        for level in self._by_level:
            wire_us = maximum(wire_us, self._by_level[level] * self._prices.nominal_us(level, size_bytes))
        tasks_us = step.writes * self._prices.task_us + step.batched * self._prices.piece_us
        if step.turns > 1:
            return self._fixed_us + (step.turns - 1) * self.latency_us + step.turns * tasks_us, wire_us
        return self._fixed_us + tasks_us, wire_us

    def wire_us(self, kind: LinkKind, size_bytes: float | Floats) -> Clock:
        """How long a transfer holds its links of one kind."""
        return self.load.loads[kind] * self._prices.nominal_us(kind.level, size_bytes)


def step_notifies(streams: int) -> int:
    """The notifies that start and join a step's streams beyond the first."""
    return 2 * (streams - 1)


def fork_notifies(branches: int) -> int:
    """The notifies that start a fork's branches. Its join takes as many again."""
    return branches


def local_us(step: Local, device: Device) -> float:
    """The time of a rank's copies or reductions."""
    bytes_per_s = device.reduce_bytes_per_s if step.reduces else device.copy_bytes_per_s
    return step.tasks * device.task_us + (step.size_bytes * (1e6 / bytes_per_s) if bytes_per_s else 0.0)
