"""HCCL's two ways to ask for a gradient split, and what it accepts (CANN hcomm 8958adbf03)."""

import warnings
from collections.abc import Sequence
from fractions import Fraction
from itertools import pairwise
from math import inf
from numbers import Integral, Real

from sim.base.errors import InputError, quoted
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
        """Those that have a strategy."""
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
