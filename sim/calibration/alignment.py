"""Finds links that are slower for transfers which are not a multiple of some size."""

from collections.abc import Sequence

import numpy as np

from sim.base.types import Floats
from sim.calibration.figures import with_level
from sim.calibration.series import Series
from sim.calibration.timing import Timing
from sim.cluster.calibration import LARGE_BYTES
from sim.cluster.cluster import Cluster

_ALIGNMENTS_BYTES = [1 << power for power in range(5, 17)]
_LEAST_ROWS = 3
_GREATEST_EFFICIENCY = 0.95


def with_alignment(cluster: Cluster, series: Sequence[Series]) -> Cluster:
    """The cluster, with an alignment on the outermost level of each series whose large rows show one."""
    for one in series:
        if found := _alignment(one.only(one.sizes_bytes >= LARGE_BYTES)):
            level = cluster.level_index(Timing(cluster).shape(one.point(0)).spanned_axes[-1].name)
            cluster = with_level(cluster, level, alignment_bytes=found[0], unaligned_efficiency=found[1])
    return cluster


def _alignment(series: Series) -> tuple[int, float] | None:
    """The alignment of a rank's share that halves the scatter of the bandwidths, and the loss without it."""
    logs = np.log(series.sizes_bytes / series.times_us)
    splits = []
    for alignment in _ALIGNMENTS_BYTES:
        is_aligned = series.sizes_bytes % (alignment * series.ranks) == 0
        aligned, others = logs[is_aligned], logs[~is_aligned]
        if min(len(aligned), len(others)) >= _LEAST_ROWS:
            efficiency = round(float(np.exp(np.median(others) - np.median(aligned))), 3)
            if 0 < efficiency < _GREATEST_EFFICIENCY:
                splits.append((_scatter(aligned) + _scatter(others), alignment, efficiency))
    return min(splits)[1:] if splits and min(splits)[0] < _scatter(logs) / 2 else None


def _scatter(logs: Floats) -> float:
    return float(np.square(logs - np.median(logs)).sum())
