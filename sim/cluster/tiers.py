"""Switch levels that are tiers of one network, and so share the ports of its innermost tier."""

from collections.abc import Sequence

from sim.base.errors import InputError, within
from sim.cluster.level import Level
from sim.cluster.topologies import TOPOLOGIES

_PORT_FIGURES = ("bandwidth_bytes_per_s", "efficiency", "alignment_bytes", "unaligned_efficiency")


def completed_tiers(levels: Sequence[Level]) -> tuple[Level, ...]:
    """The levels, checked. Each tier gets the figures of the port that it has left out."""
    done: list[Level] = []
    for index, level in enumerate(levels):
        inner = done[-1] if done and TOPOLOGIES[done[-1].topology].switched else None
        if level.shares_port:
            with within(str(index)):
                level = _as_tier_of(inner, done[port_level(done, index - 1)] if inner else None, level)
        elif inner and level.shares_port is None and _looks_like_a_tier(level, inner):
            raise InputError(
                f"{level.name!r} and {inner.name!r} are switches of equal bandwidth. Are they one network? "
                "Write `shares_port: true` if a rank reaches both by one port, and `false` if it has two",
                key=f"{index}.shares_port",
            )
        done.append(level)
    return tuple(done)


def port_level(levels: Sequence[Level], index: int) -> int:
    """The level whose links a transfer on this level leaves by: itself, unless it is a higher tier."""
    while levels[index].shares_port:
        index -= 1
    return index


def same_port_figures(level: Level, other: Level) -> bool:
    return all(getattr(level, name) == getattr(other, name) for name in _PORT_FIGURES)


def _looks_like_a_tier(level: Level, inner: Level) -> bool:
    return TOPOLOGIES[level.topology].switched and level.bandwidth_bytes_per_s == inner.bandwidth_bytes_per_s


def _as_tier_of(inner: Level | None, first: Level | None, level: Level) -> Level:
    if inner is None or first is None:
        raise InputError("there is no switch just inside this level to share a port with", key="shares_port")
    for key in ("nics", "rails"):
        if getattr(level, key) and getattr(level, key) != getattr(first, key):
            raise InputError(f"the ports belong to {first.name!r}; set this key there", key=key)
    left_out = {name: getattr(inner, name) for name in _PORT_FIGURES if name not in level.model_fields_set}
    given = {name: value for name, value in left_out.items() if value != getattr(level, name)}
    return level.model_copy(update=given) if given else level
