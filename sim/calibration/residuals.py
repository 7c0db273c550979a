"""The second layer: what the library took over what the fitted physics gives, at each measured scale."""

from math import log

import numpy as np

from sim.base.types import Floats, Ints
from sim.base.units import KIB
from sim.calibration.measurements.readings import Point
from sim.calibration.series import Series
from sim.calibration.timing import Timing
from sim.cluster.residual import MAX_FACTOR, Residual

POINTS_PER_DOUBLING = 2
SHAPE_SHARE = 0.0
_NEGLIGIBLE = 0.004
"""A point of the residual is left out if its neighbours give its logarithm this closely."""
_FILLS_A_LINK_BYTES = 256 * KIB


def residual_of(timing: Timing, series: Series) -> Residual:
    series = _thinned(series)
    sizes_bytes = _with_doublings(series.sizes_bytes)
    points = [series.point(0)._replace(size_bytes=size) for size in sizes_bytes.tolist()]
    simulated_us = np.array([timing.time_us(point) for point in points])
    wanted_us = _between_rows(series, sizes_bytes, simulated_us)
    factors = np.array([_factor(timing, *row) for row in zip(points, wanted_us, simulated_us, strict=True)])
    kept = _corners(np.log(sizes_bytes), np.log(factors))
    return Residual.parse(
        {
            "op": series.op,
            "nodes": series.nodes,
            "ranks_per_node": series.ranks_per_node,
            "level": timing.shape(points[0]).spanned_axes[-1].name,
            "factors": {
                int(sizes_bytes[at]): float(f"{factors[at]:.3g}" if factors[at] < 1 else f"{factors[at]:.4g}")
                for at in kept
            },
        }
    )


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


def _between_rows(series: Series, sizes_bytes: Ints, simulated_us: Floats) -> Floats:
    measured = np.searchsorted(sizes_bytes, series.sizes_bytes)
    line_us = np.interp(sizes_bytes, series.sizes_bytes, series.times_us)
    bend = simulated_us / np.interp(sizes_bytes, series.sizes_bytes, simulated_us[measured])
    wanted_us: Floats = line_us * bend**SHAPE_SHARE
    return wanted_us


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
