"""Masked orthogonal groups: the ranks that agree on every axis of a grid outside a token."""

from collections.abc import Iterable, Sequence
from math import prod
from numbers import Integral

import numpy as np

from sim.base.errors import InputError, quoted, unknown
from sim.base.types import Ints
from sim.cluster.grid import MAX_RANKS


def orthogonal_groups(order: Sequence[str] | str, sizes: Iterable[int], token: Iterable[str] | str) -> Ints:
    """The groups whose members differ only on the token's axes, a group per row.

    The first axis of `order` varies fastest. Ranks ascend within a row, and rows by their first rank.
    Names come as a list or joined by hyphens, as in Megatron-LM: `"tp-dp"`.
    """
    names, inside = _names(order), _names(token)
    lengths = _checked_sizes(names, list(sizes))
    for name in inside:
        if name not in names:
            raise InputError(unknown("axis", name, names), rule="unknown_token")
    firsts = members = np.zeros(1, dtype=np.int64)
    stride = 1
    for name, size in zip(names, lengths, strict=True):
        offsets = np.arange(0, size * stride, stride)[:, None]
        if name in inside:
            members = (offsets + members).ravel()
        else:
            firsts = (offsets + firsts).ravel()
        stride *= size
    return firsts[:, None] + members


def _names(names: Iterable[str] | str) -> list[str]:
    return names.split("-") if isinstance(names, str) else list(names)


def _checked_sizes(names: list[str], sizes: list[int]) -> list[int]:
    if len(set(names)) < len(names):
        raise InputError(f"name each axis once, got {quoted(names)}")
    if len(sizes) != len(names):
        raise InputError(f"give one size for each of the {len(names)} axes, got {quoted(sizes)}")
    if any(isinstance(size, bool) or not isinstance(size, Integral) or size < 1 for size in sizes):
        raise InputError(f"an axis size is a whole number of at least 1, got {quoted(sizes)}")
    sizes = [int(size) for size in sizes]
    if prod(sizes) > MAX_RANKS:
        raise InputError(
            f"sizes {quoted(sizes)} are past the limit of {MAX_RANKS:,} ranks", rule="world_size"
        )
    return sizes
