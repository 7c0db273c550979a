"""From gradient sizes and a strategy to HCCL's segments (CANN hcomm 8958adbf03).

HCCL computes in binary32, and its rounding decides where segments end. So every operation is rounded here.
"""

from collections.abc import Iterable, Sequence
from numbers import Integral, Real
from struct import Struct

import numpy as np

from sim.base.errors import InputError, quoted
from sim.base.units import MAX_SIZE_BYTES, MIB
from sim.budgets.call import DEFAULT_BUFFER_MIB
from sim.workloads.gradients.strategies import checked_indices, checked_percentages

_DEFAULT_FIRST_PERCENT = 96.54
_EPSILON = 1e-6
_BINARY32 = Struct("f")


def split_gradients(
    gradient_sizes: Iterable[int],
    by_index: Sequence[int] | None = None,
    by_size: Sequence[float] | None = None,
    *,
    force_size: bool = False,
    unknown_shape: bool = False,
    buffer_mib: int = DEFAULT_BUFFER_MIB,
) -> list[int]:
    """The index of each segment's last gradient. Sizes are bytes, in the order of the backward pass.

    `by_size` wins over `by_index`, which `force_size` rules out; with neither, HCCL's default applies. With
    `unknown_shape`, a segment by size stays 1 MiB below `buffer_mib` (HCCL_BUFFSIZE) where it can.
    """
    totals = _running_totals(gradient_sizes)
    last = len(totals) - 1
    if isinstance(buffer_mib, bool) or not isinstance(buffer_mib, Integral) or not 1 <= buffer_mib < 2**32:
        raise InputError(f"expected a whole number of MiB from 1, got {quoted(buffer_mib)}", key="buffer_mib")
    cap_bytes = _f32((buffer_mib - 1) * MIB) if unknown_shape else None
    indices = None if by_index is None else checked_indices(by_index)
    if indices and indices[-1] != last:
        raise InputError(
            f"the last index must be {last}, the last of the {last + 1} gradients; got {indices[-1]}",
            rule="last_index_mismatch",
        )
    if by_size is not None:
        return _split_by_size(totals, checked_percentages(by_size), cap_bytes)
    if indices and not force_size:
        return list(indices)
    first = _f32(_DEFAULT_FIRST_PERCENT)
    if unknown_shape:
        return _split_by_size(totals, [first, 100 - first], cap_bytes)
    return sorted({_locate(totals, _share_bytes(first, totals[-1]), round_down=False), last})


def _f32(value: float) -> float:
    rounded: float = _BINARY32.unpack(_BINARY32.pack(value))[0]
    return rounded


def _running_totals(gradient_sizes: Iterable[int]) -> list[float]:
    sizes = list(gradient_sizes)
    if not sizes:
        raise InputError("there are no gradients to split; give at least one", rule="no_gradients")
    for size in sizes:
        if isinstance(size, bool) or not isinstance(size, int | Real) or not 0 <= size <= MAX_SIZE_BYTES:
            raise InputError(f"a gradient's size is a number of bytes from 0 to 2⁵³, got {quoted(size)}")
    totals: list[float] = np.array(sizes, dtype=np.float32).cumsum(dtype=np.float32).tolist()
    return totals


def _share_bytes(percent: float, total_bytes: float) -> float:
    return _f32(_f32(_f32(percent) / 100) * total_bytes)


def _locate(totals: list[float], target: float, *, round_down: bool) -> int:
    """HCCL's bisection. It takes the nearer boundary only if its last probe lies above the target."""
    low, high, probe = 0, len(totals) - 1, 0
    while low <= high:
        probe = (low + high) // 2
        if abs(_f32(totals[probe] - target)) < _EPSILON:
            return probe
        low, high = (low, probe - 1) if totals[probe] > target else (probe + 1, high)
    if totals[probe] < target or probe == 0:
        return probe
    is_nearer_below = _f32(target - totals[probe - 1]) <= _f32(totals[probe] - target)
    return probe - 1 if round_down or is_nearer_below else probe


def _split_by_size(totals: list[float], percentages: Sequence[float], cap_bytes: float | None) -> list[int]:
    """Cut until each percentage is used up, and hand what is left of it, or overspent, to the next."""
    last = len(totals) - 1
    ends: list[int] = []
    placed = remainder = 0.0
    for percent in percentages:
        remainder = _f32(_share_bytes(percent, totals[-1]) + remainder)
        goal = _f32(remainder + placed)
        while True:
            wanted = remainder if cap_bytes is None else min(remainder, cap_bytes)
            located = _locate(totals, _f32(wanted + placed), round_down=cap_bytes is not None)
            end = max(located, ends[-1] + 1 if ends else 0)
            ends.append(end)
            if end == last:
                return ends
            placed = totals[end]
            remainder = _f32(goal - placed)
            if _f32(_f32(totals[end + 1] - placed) - remainder) > _EPSILON:
                break
    return [*ends, last]
