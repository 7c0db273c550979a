"""What a library took, over what the cluster's physics gives for its schedule."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import exp, log, log2
from typing import Annotated, Any, NamedTuple

from pydantic import PlainSerializer, PlainValidator, WithJsonSchema

from sim.base.errors import InputError, quoted
from sim.base.operations import ROOTED_OPS, Op
from sim.base.spec import Count, Spec
from sim.base.units import MIB, format_exact_size
from sim.cluster.efficiency import Curve, efficiency_at, parse_curve

MAX_FACTOR = 1e6

FADE_DOUBLINGS = 5.0
"""How many doublings of the scale, or of the size, lie between the whole residual and none."""
LEVELS_OFF_BYTES = 128 * MIB
"""From this size on, a residual is one of rates, and holds for all larger sizes."""
BORROWED_SHARE = 0.5
"""How much of the logarithm of a residual carries over to an operation that was not measured."""
SIZE_SHIFT = 0.5
"""Twice the ranks meet the same residual at 2 to this power times the size."""

_TWINS = (("all_gather", "reduce_scatter"), ROOTED_OPS)
"""Operations that run the same schedule in opposite directions."""
_RULE = f"a factor is above 0 and at most {MAX_FACTOR:g}; write it by size, like {{1 KiB: 1.2, 1 GiB: 0.98}}"


class Scale(NamedTuple):
    """Where a group lies on the cluster."""

    nodes: int
    ranks_per_node: int
    level: str
    """The outermost level that it spans."""

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node


def _parse_factors(value: object) -> Curve:
    if not isinstance(value, Mapping):
        raise InputError(f"{_RULE}, got {quoted(value)}")
    return parse_curve(tuple(zip(map(str, value), map(str, value.values()), strict=True)), MAX_FACTOR, _RULE)


@lru_cache(maxsize=1024)
def _format_sizes(curve: Curve) -> dict[str, Any]:
    return {format_exact_size(size_bytes): factor for size_bytes, factor in curve}


class Residual(Spec):
    """The measured time over the simulated one, by size, for one operation at one scale."""

    op: Op
    nodes: Count
    ranks_per_node: Count
    level: str
    factors: Annotated[
        Curve,
        PlainValidator(_parse_factors),
        PlainSerializer(lambda curve: dict(_format_sizes(curve))),
        WithJsonSchema({"type": "object"}),
    ]

    def log_at(self, size_bytes: float, ranks: int) -> float:
        """The logarithm of the factor, for a group of that many ranks."""
        size_bytes = max(size_bytes, 1) * (self.nodes * self.ranks_per_node / ranks) ** SIZE_SHIFT
        beyond = log2(min(size_bytes, LEVELS_OFF_BYTES) / self.factors[-1][0])
        return log(efficiency_at(self.factors, size_bytes)) * _fade(beyond)


def residual_factor(residuals: Sequence[Residual], op: str, size_bytes: int, scale: Scale) -> float:
    """The factor on the time of one collective.

    Only groups that end on the same level lend each other a residual, since a library runs another schedule
    as soon as a group spans one more level. The two dies of a chip thus say nothing of a whole server.
    """
    lenders, share = _lenders([one for one in residuals if one.level == scale.level], op)
    if not lenders:
        return 1.0
    distances = [
        abs(log2(one.nodes / scale.nodes)) + abs(log2(one.ranks_per_node / scale.ranks_per_node))
        for one in lenders
    ]
    weights = [distance**-4 if min(distances) else float(not distance) for distance in distances]
    mean = sum(
        weight * one.log_at(size_bytes, scale.ranks)
        for weight, one in zip(weights, lenders, strict=True)
        if weight
    ) / sum(weights)
    nodes, widths = [one.nodes for one in lenders], [one.ranks_per_node for one in lenders]
    beyond = doublings_beyond(scale.nodes, nodes) + doublings_beyond(scale.ranks_per_node, widths)
    return exp(mean * share * _fade(beyond))


def doublings_beyond(value: float, measured: Sequence[int]) -> float:
    """How far a value lies outside the range of the measured ones; 0 within it."""
    return max(log2(max(value, 1) / max(*measured, 1)), log2(max(min(measured), 1) / max(value, 1)), 0.0)


def _lenders(residuals: Sequence[Residual], op: str) -> tuple[list[Residual], float]:
    """The residuals that speak for an operation, and the share of them that holds for it."""
    twins = next((pair for pair in _TWINS if op in pair), ())
    for ops, share in (((op,), 1.0), (twins, 1.0), (("all_reduce", *_TWINS[0]), BORROWED_SHARE)):
        if found := [one for one in residuals if one.op in ops]:
            return found, share
    return [], 0.0


def _fade(doublings: float) -> float:
    return 1 - min(max(doublings, 0) / FADE_DOUBLINGS, 1) ** 2
