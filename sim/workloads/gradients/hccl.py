"""HCCL's gradient split: the strategies that it accepts, and the segments it makes (CANN hcomm 8958adbf03).

HCCL computes in binary32, and its rounding decides where segments end. So every operation is rounded here.
"""

import warnings
from collections.abc import Iterable, Sequence
from fractions import Fraction
from itertools import pairwise
from math import inf
from numbers import Integral, Real
from struct import Struct

import numpy as np

from sim.base.errors import InputError, quoted
from sim.base.units import MAX_SIZE_BYTES, MIB
from sim.budgets.call import DEFAULT_BUFFER_MIB
from sim.groups.named import WORLD_GROUP, WORLD_NAMES, check_name

DOCUMENTED_SEGMENTS = 8
"""The most that HCCL's manual allows. The library does not enforce it."""

_MAX_INDEX = 2**32 - 1
_SUM_TOLERANCE = Fraction(1, 10**6)


class SplitStrategies:
    """At most one strategy by index and one by size for each group. A later call replaces an earlier one.

    A refusal is an `InputError` whose rule names the reason. The group need not exist.
    """

    def __init__(self) -> None:
        self._by_index: dict[str, tuple[int, ...]] = {}
        self._by_size: dict[str, tuple[float, ...]] = {}

    def set_split_strategy_by_idx(self, idxList: list[int], group: str = WORLD_GROUP) -> None:
        """End a segment at each of these gradients. The last must be the model's last."""
        key = _checked_group(group)
        self._by_index[key] = checked_indices(_list_only(idxList))
        _warn_if_long(idxList)

    def set_split_strategy_by_size(self, dataSizeList: list[float], group: str = WORLD_GROUP) -> None:
        """Give each segment this percentage of the bytes. It wins over a strategy by index."""
        key = _checked_group(group)
        self._by_size[key] = checked_percentages(_list_only(dataSizeList))
        _warn_if_long(dataSizeList)

    @property
    def groups(self) -> list[str]:
        """The groups that have a strategy."""
        return sorted({*self._by_index, *self._by_size})

    def by_index(self, group: str = WORLD_GROUP) -> tuple[int, ...] | None:
        return self._by_index.get(_checked_group(group))

    def by_size(self, group: str = WORLD_GROUP) -> tuple[float, ...] | None:
        return self._by_size.get(_checked_group(group))

    def __repr__(self) -> str:
        return f"SplitStrategies(by_index={self._by_index}, by_size={self._by_size})"


def checked_indices(values: object) -> tuple[int, ...]:
    """End indices: whole numbers that rise strictly."""
    indices = []
    for value in _entries(values, "[20, 100, 159]"):
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise InputError(f"an index is a whole number, got {quoted(value)}", rule="element_type")
        if not 0 <= int(value) <= _MAX_INDEX:
            raise InputError(f"an index is from 0 to {_MAX_INDEX}, got {quoted(value)}", rule="element_range")
        indices.append(int(value))
    for earlier, later in pairwise(indices):
        if later <= earlier:
            message = f"the indices must rise, but {later} follows {earlier}; sort them and drop repeats"
            raise InputError(message, rule="not_ascending")
    return tuple(indices)


def checked_percentages(values: object) -> tuple[float, ...]:
    """Percentages that add up to 100, within a millionth."""
    shares: list[Fraction] = []
    for value in _entries(values, "[60, 20, 20]"):
        if isinstance(value, bool) or not isinstance(value, Real):
            raise InputError(f"a percentage is a bare number, got {quoted(value)}", rule="element_type")
        if value < 0 or not value < inf:
            message = f"a percentage is finite and not negative, got {quoted(value)}"
            raise InputError(message, rule="element_range")
        shares.append(Fraction(int(value) if isinstance(value, Integral) else float(value)))
    exact_total = sum(shares, Fraction())
    if abs(exact_total - 100) > _SUM_TOLERANCE:
        total = float(min(exact_total, Fraction(1e300)))
        message = f"the percentages must add up to 100, but {quoted(values)} add up to {total:.10g}"
        raise InputError(message, rule="sum_not_100")
    return tuple(map(float, shares))


def _entries(values: object, example: str) -> Sequence[object]:
    if not isinstance(values, list | tuple):
        raise InputError(f"expected a list like {example}, got {quoted(values)}", rule="not_a_list")
    if not values:
        raise InputError(f"the list is empty; write it like {example}", rule="empty")
    return values


def _list_only(values: object) -> object:
    if isinstance(values, tuple):
        raise InputError(f"HCCL takes a list, not the tuple {quoted(values)}", rule="not_a_list")
    return values


def _checked_group(group: object) -> str:
    if not isinstance(group, str):
        raise InputError(f"a group's name is text, got {quoted(group)}", rule="group_type")
    check_name(group, "group_length")
    return WORLD_GROUP if group in WORLD_NAMES else group


def too_many_segments(count: int) -> str:
    """The warning that so many segments deserve, if any."""
    if count <= DOCUMENTED_SEGMENTS:
        return ""
    return f"{count} segments is more than the {DOCUMENTED_SEGMENTS} that HCCL's manual allows"


def _warn_if_long(values: Sequence[object]) -> None:
    if message := too_many_segments(len(values)):
        warnings.warn(message, stacklevel=3)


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
