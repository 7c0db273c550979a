"""The second layer: what the library took over what the fitted physics gives, at each measured scale."""

from itertools import pairwise
from math import log

import numpy as np

from sim.base.types import Floats, Ints
from sim.base.units import KIB
from sim.calibration.measurements.readings import Point
from sim.calibration.series import Series
from sim.calibration.timing import Timing
from sim.cluster.protocol import launch_us
from sim.cluster.residual import MAX_FACTOR, Residual

POINTS_PER_DOUBLING = 2
_CLEARLY_BETTER = 0.3
_NEGLIGIBLE = 0.003
"""A point of the residual is left out if its neighbours give its logarithm this closely."""
_FILLS_A_LINK_BYTES = 256 * KIB


def residual_of(timing: Timing, series: Series) -> Residual:
    """A curve for each schedule that the library chooses, so that none is smoothed into the next."""
    series = _thinned(series)
    sizes_bytes = _with_doublings(series.sizes_bytes)
    points = [series.point(0)._replace(size_bytes=size) for size in sizes_bytes.tolist()]
    schedules = [timing.collective(point).schedule for point in points]
    simulated_us = np.array([timing.time_us(point) for point in points])
    launches_us = np.array([launch_us(one.protocol, timing.cluster.device, series.op) for one in schedules])
    wanted_us = _between_rows(series, sizes_bytes, simulated_us, launches_us)
    factors = np.array([_factor(timing, *row) for row in zip(points, wanted_us, simulated_us, strict=True)])
    names, curves = np.array([one.algorithm for one in schedules]), {}
    for name in dict.fromkeys(names.tolist()):
        sizes, own = sizes_bytes[names == name], factors[names == name]
        curves[name] = {
            int(sizes[at]): float(f"{own[at]:.4g}") for at in _corners(np.log(sizes), np.log(own))
        }
    level = timing.shape(points[0]).spanned_axes[-1].name
    scale = {"nodes": series.nodes, "ranks_per_node": series.ranks_per_node, "level": level}
    return Residual.parse({"op": series.op, **scale, "factors": curves})


def _thinned(series: Series) -> Series:
    """Where a log is dense, the row of median bandwidth stands for those of nearly its size."""
    bins = np.round(np.log2(series.sizes_bytes) * POINTS_PER_DOUBLING)
    order = np.lexsort((series.sizes_bytes / series.times_us, bins))
    _, firsts, counts = np.unique(bins, return_index=True, return_counts=True)
    return series.only(order[firsts + counts // 2])


def _with_doublings(sizes_bytes: Ints) -> Ints:
    """The sizes, and in each wide gap the doublings of the size before it."""
    filled = [
        size << shift
        for size, following in zip(sizes_bytes.tolist(), sizes_bytes[1:].tolist(), strict=False)
        for shift in range(max(round(np.log2(following / size)), 1))
    ]
    return np.array([*filled, sizes_bytes[-1]])


def _between_rows(series: Series, sizes_bytes: Ints, simulated_us: Floats, launches_us: Floats) -> Floats:
    """The time to expect at each size: on a straight line between the rows, unless the physics knows better.

    It does if it follows the rows more closely than such lines do, and in a gap in which the library changes
    to an engine with another launch. Time jumps there, so each side follows its own row.
    """
    measured = np.searchsorted(sizes_bytes, series.sizes_bytes)
    logs = np.log(series.times_us / simulated_us[measured])
    wanted_us: Floats = np.interp(sizes_bytes, series.sizes_bytes, series.times_us)
    if _follows_rows(series, logs):
        wanted_us = simulated_us * np.exp(np.interp(np.log(sizes_bytes), np.log(series.sizes_bytes), logs))
    for row, (low, high) in enumerate(pairwise(measured)):
        if launches_us[low] != launches_us[high]:
            sides = np.where(launches_us[low:high] == launches_us[low], logs[row], logs[row + 1])
            wanted_us[low:high] = simulated_us[low:high] * np.exp(sides)
    return wanted_us


def _follows_rows(series: Series, logs: Floats) -> bool:
    """Whether the physics, given each row's two neighbours, misses it by far less than a line does."""
    if len(logs) < 4:
        return False

    def from_neighbours(at: Floats, values: Floats) -> Floats:
        between: Floats = values[:-2] + (values[2:] - values[:-2]) * (at[1:-1] - at[:-2]) / (at[2:] - at[:-2])
        return between

    sizes, times_us = series.sizes_bytes.astype(float), series.times_us
    by_line = np.log(from_neighbours(sizes, times_us) / times_us[1:-1])
    by_physics = from_neighbours(np.log(sizes), logs) - logs[1:-1]
    return bool(np.abs(by_physics).sum() < _CLEARLY_BETTER * np.abs(by_line).sum())


def _factor(timing: Timing, point: Point, wanted_us: float, simulated_us: float) -> float:
    """The factor that gives the wanted time. It is below their ratio where a full link cannot follow it."""
    factor = ratio = float(np.clip(wanted_us / simulated_us, 1 / MAX_FACTOR, MAX_FACTOR))
    if ratio < 1 and point.size_bytes >= _FILLS_A_LINK_BYTES:
        for _ in range(3):
            excess = timing.scaled_us(point, timing.collective(point), factor) / wanted_us
            if log(excess) < _NEGLIGIBLE:
                break
            factor = max(factor / excess**2, ratio / 2, 1 / MAX_FACTOR)
    return factor


def _corners(at: Floats, logs: Floats) -> list[int]:
    """The ends, and the points between which straight lines stay close to all the others."""
    kept = sorted({0, len(at) - 1})
    while (gaps := np.abs(logs - np.interp(at, at[kept], logs[kept]))).max() > _NEGLIGIBLE:
        kept = sorted([*kept, int(gaps.argmax())])
    return kept
