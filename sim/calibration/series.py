"""Measurements grouped for the fit: one operation at one scale, over rising sizes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sim.base.operations import SHARDED_OPS, bus_factor
from sim.base.types import Floats
from sim.base.units import GIB
from sim.calibration.measurements.readings import Measurement
from sim.cluster.topologies import TOPOLOGIES
from sim.collectives.request import make_request

MAX_ROWS_PER_OCTAVE = 24
ASSUMED_RANK_BYTES_PER_US = 200e3
PORTS_BYTES_PER_US = (12.5e3, 25e3, 50e3, 100e3)
"""Network ports are made for 100, 200, 400 and 800 Gb/s."""
_FULL_PORT_SHARE = 0.84


class Series(NamedTuple):
    op: str
    nodes: int
    ranks_per_node: int
    sizes_bytes: Floats
    times_us: Floats

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def bus_bytes_per_us(self) -> float:
        """The bus bandwidth at the largest sizes."""
        rates = np.sort(self.sizes_bytes / self.times_us)[-3:]
        return float(np.median(rates)) * bus_factor(self.op, self.ranks)

    def up_to(self, size_bytes: float) -> "Series":
        """The rows up to a size, and at least the first."""
        end = max(np.count_nonzero(self.sizes_bytes <= size_bytes), 1)
        return self._replace(sizes_bytes=self.sizes_bytes[:end], times_us=self.times_us[:end])


def series_of(rows: Iterable[Measurement]) -> list[Series]:
    """Sorted, so that the order of the rows makes no difference, and thinned where a log is dense."""
    grouped = defaultdict(list)
    for point, time_us, _ in rows:
        size_bytes = make_request(point.op, point.size_bytes, 2, point.ranks).size_bytes
        grouped[point.op, point.nodes, point.ranks_per_node].append((size_bytes, time_us))
    return [Series(*key, *np.array(_thinned(sorted(grouped[key])), np.float64).T) for key in sorted(grouped)]


def _thinned(rows: Sequence[tuple[int, float]]) -> list[tuple[int, float]]:
    octaves = defaultdict(list)
    for row in rows:
        octaves[row[0].bit_length()].append(row)
    # Drawn at random, since a fixed stride could fall in step with the sizes' alignment.
    draw = np.random.default_rng(0).permutation
    return [own[at] for own in octaves.values() for at in sorted(draw(len(own))[:MAX_ROWS_PER_OCTAVE])]


def links_of(topology: str, members: int) -> int:
    """How many links bring data to a rank within a node."""
    return max(TOPOLOGIES[topology].links_in(members, members), 1)


def rank_bytes_per_us(series: Sequence[Series]) -> float:
    """What a rank reaches within a node; if never measured, enough to stay out of the network's way."""
    within = [one.bus_bytes_per_us for one in series if one.nodes == 1]
    return max(within or [ASSUMED_RANK_BYTES_PER_US, *(1.5 * one.bus_bytes_per_us for one in series)])


def ring_traffic(series: Sequence[Series]) -> float:
    """That with which `pipeline` takes as long as a ring. Its step within the node makes up the rest."""
    if not (across := _largest_across(series)):
        return 0.0
    ring_bytes_per_us = across.bus_bytes_per_us / two_node_gain(series)
    return round(max(1 - ring_bytes_per_us / rank_bytes_per_us(series), 0.0), 2)


def two_node_gain(series: Sequence[Series]) -> float:
    """How much faster than a ring an all-reduce on two nodes was, if no other run shows it; else 1.

    A tree over two nodes sends the data across once, and a ring nearly twice. It is taken to be a tree if
    a tree at that speed fills ports of a standard rate, and a ring does not.
    """
    across = _largest_across(series)
    kinds = {(one.op, one.nodes) for one in series if one.op in SHARDED_OPS and one.nodes > 1}
    if not across or kinds != {("all_reduce", 2)} or across.sizes_bytes[-1] < GIB:
        return 1.0
    gain = bus_factor(across.op, across.ranks)
    ring_bytes_per_us = across.bus_bytes_per_us / across.ranks_per_node
    return gain if _fills_a_port(ring_bytes_per_us / gain) and not _fills_a_port(ring_bytes_per_us) else 1.0


def _fills_a_port(bytes_per_us: float) -> bool:
    return any(_FULL_PORT_SHARE <= bytes_per_us / port <= 1 for port in PORTS_BYTES_PER_US)


def _largest_across(series: Sequence[Series]) -> Series | None:
    """Of the operations that run round rings between nodes, the slowest on the most ranks."""
    across = [one for one in series if one.op in SHARDED_OPS and one.nodes > 1]
    return min(across, key=lambda one: (-one.ranks, one.bus_bytes_per_us), default=None)
