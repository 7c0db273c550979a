"""Keeps each fitted rate between what the rows need and what the hardware has."""

from collections.abc import Sequence
from math import exp, log

import numpy as np

from sim.base.types import Floats
from sim.calibration.figures import Figure, slowed
from sim.calibration.physics import Fit
from sim.calibration.series import Series
from sim.calibration.timing import Timing
from sim.cluster.cluster import Cluster

_TOLERATED = 0.05
"""How much faster than the hardware allows a row may be, through rounding and the model's own error."""
_STEP = 0.01


def within_limits(
    fit: Fit, series: Sequence[Series], rated: Sequence[Figure]
) -> tuple[Cluster, list[Figure]]:
    """The fitted cluster, and those `rated` figures that the rows show to be faster than the machine's.

    What the fit gained above a rated link's hardware becomes its efficiency, unless the rows need the rate.
    """
    is_rated = np.array([figure in rated for figure in fit.figures])
    capped = np.where(is_rated, np.maximum(fit.logs, 0), fit.logs)
    needed = _reaching(fit, capped, series)
    is_faster = is_rated & (needed < -_TOLERATED)
    logs = np.where(is_faster, np.minimum(needed, fit.logs), np.where(is_rated, needed.clip(min=0), needed))
    cluster = slowed(fit.machine, fit.figures, logs)
    for figure, surplus in zip(fit.figures, logs - fit.logs, strict=True):
        if surplus > 0:
            cluster = _more_efficient(cluster, figure, exp(surplus))
    return cluster, [figure for figure, faster in zip(fit.figures, is_faster, strict=True) if faster]


def _reaching(fit: Fit, logs: Floats, series: Sequence[Series]) -> Floats:
    """Rates at which full links carry each series' fastest row in time. A residual cannot go beyond that."""
    logs, timing = logs.copy(), Timing(slowed(fit.machine, fit.figures, logs))
    for one in sorted(series, key=lambda one: (one.nodes, one.ranks_per_node)):
        point, time_us = one.point(one.fastest), one.times_us[one.fastest]
        rates = [at for at, figure in enumerate(fit.figures) if figure.is_rate]
        for _ in range(2 * len(rates)):
            collective = timing.collective(point)
            if (wire_us := timing.wire_us(point, collective)) <= time_us * (1 + _STEP):
                break
            faster = {at: Timing(slowed(timing.cluster, [fit.figures[at]], [-_STEP])) for at in rates}
            busiest = min(reversed(rates), key=lambda at: faster[at].wire_us(point, collective))
            logs[busiest] -= log(wire_us / time_us)
            timing = Timing(slowed(fit.machine, fit.figures, logs))
    return logs


def _more_efficient(cluster: Cluster, figure: Figure, gain: float) -> Cluster:
    levels = list(cluster.levels)
    for index in figure.levels:
        curves = tuple(
            (op, tuple((size, min(round(share * gain, 3), 1.0)) for size, share in curve))
            for op, curve in levels[index].efficiency
        )
        levels[index] = levels[index].model_copy(update={"efficiency": curves})
    return cluster.model_copy(update={"levels": tuple(levels)})
