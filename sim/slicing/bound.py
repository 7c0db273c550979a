"""The least time in which a grid of ranks can all-gather, whatever the plan."""

from collections.abc import Sequence

import numpy as np


def least_time_per_byte(sizes: Sequence[int], inbound_rates: Sequence[float]) -> float:
    """The least time per byte of output, given a rank's total inbound rate on each level larger than 1.

    The ranks that some of the levels span must take in all other ranks' blocks over the remaining levels.
    """
    spanned, rate = np.ones(1), np.zeros(1)
    for size, inbound in zip(sizes, inbound_rates, strict=True):  # Every subset, the whole set last.
        spanned = np.concatenate((spanned, spanned * size))
        rate = np.concatenate((rate + inbound, rate))
    ranks, spanned = spanned[-1], spanned[:-1]
    return float(((ranks - spanned) / (ranks * spanned * rate[:-1])).max())
