"""Measurements grouped for the fit: one operation at one scale, with one time for each size."""

from collections import defaultdict
from collections.abc import Iterable
from statistics import geometric_mean, median_high, median_low
from typing import NamedTuple

import numpy as np

from sim.base.types import Floats, Ints
from sim.calibration.measurements.readings import Measurement, Point
from sim.calibration.timing import request_of

_SPIKE = 1.8
"""A time is a spike if it is this many times that of both the next smaller and the next larger size."""


class Series(NamedTuple):
    op: str
    nodes: int
    ranks_per_node: int
    sizes_bytes: Ints
    """Rising, and rounded up as the simulation rounds them."""
    times_us: Floats

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def fastest(self) -> int:
        """The index of the size with the highest bandwidth."""
        return int(np.argmax(self.sizes_bytes / self.times_us))

    def point(self, index: int) -> Point:
        return Point(self.nodes, self.ranks_per_node, self.op, int(self.sizes_bytes[index]))

    def only(self, which: np.typing.ArrayLike) -> "Series":
        """The sizes that a mask or a list of indices selects."""
        chosen = np.asarray(which)
        return self._replace(sizes_bytes=self.sizes_bytes[chosen], times_us=self.times_us[chosen])


def series_of(rows: Iterable[Measurement]) -> list[Series]:
    """Sorted, so that the order of the rows makes no difference. Repeats give their median."""
    grouped: dict[tuple[str, int, int], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for point, time_us, _ in rows:
        grouped[point.op, point.nodes, point.ranks_per_node][request_of(point).size_bytes].append(time_us)
    series = []
    for key in sorted(grouped):
        sizes, repeats = zip(*sorted(grouped[key].items()), strict=True)
        times_us = [geometric_mean([median_low(own), median_high(own)]) for own in repeats]
        series.append(Series(*key, np.array(sizes), np.array(times_us)))
    return series


def without_spikes(series: Series) -> Series:
    """Leave out single sizes that took far longer than both their neighbours allow."""
    sizes_bytes, times_us = series.sizes_bytes, series.times_us
    if len(times_us) < 3:
        return series
    # An end has one neighbour, which is weaker evidence.
    first_us, last_us = 2 * times_us[1], 2 * times_us[-2] * sizes_bytes[-1] / sizes_bytes[-2]
    allowed_us = np.array([first_us, *np.maximum(times_us[:-2], times_us[2:]), last_us])
    return series.only(times_us <= _SPIKE * allowed_us)
