"""Finds links that are slower for transfers which are not a multiple of some size."""

from collections.abc import Sequence

import numpy as np

from sim.calibration.figures import with_level
from sim.calibration.series import Series
from sim.calibration.timing import Timing
from sim.cluster.calibration import LARGE_BYTES
from sim.cluster.cluster import Cluster

_ALIGNMENTS_BYTES = [1 << power for power in range(5, 17)]
_LEAST_ROWS = 2
_NEAR = 0.1
"""Rows are compared if the logarithms of their sizes differ by less."""
_GREATEST_EFFICIENCY = 0.92


def with_alignment(cluster: Cluster, series: Sequence[Series]) -> Cluster:
    """The cluster, with an alignment on the outermost level of each series whose large rows show one."""
    for one in series:
        if found := _alignment(one.only(one.sizes_bytes >= LARGE_BYTES)):
            level = cluster.level_index(Timing(cluster).shape(one.point(0)).spanned_axes[-1].name)
            cluster = with_level(cluster, level, alignment_bytes=found[0], unaligned_efficiency=found[1])
    return cluster


def _alignment(series: Series) -> tuple[int, float] | None:
    """The least alignment of a rank's share whose rows beat their neighbours, and what those reach."""
    at, rates = np.log(series.sizes_bytes), series.sizes_bytes / series.times_us
    for alignment in _ALIGNMENTS_BYTES:
        is_aligned = series.sizes_bytes % (alignment * series.ranks) == 0
        if np.count_nonzero(~is_aligned) < _LEAST_ROWS:
            continue
        others = at[~is_aligned]
        is_compared = is_aligned & (others.searchsorted(at + _NEAR) > others.searchsorted(at - _NEAR))
        shares = np.interp(at[is_compared], others, rates[~is_aligned]) / rates[is_compared]
        if len(shares) >= _LEAST_ROWS and np.quantile(shares, 0.9) < _GREATEST_EFFICIENCY:
            return alignment, max(round(float(np.median(shares)), 3), 0.001)
    return None
