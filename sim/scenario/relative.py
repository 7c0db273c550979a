"""The present value of a key, which a relative setting or sweep value multiplies."""

from collections.abc import Mapping
from fractions import Fraction
from typing import Any

from sim.base.errors import InputError, quoted, within
from sim.base.factors import factor_of, scaled, written_value
from sim.base.spec import Spec, sections_in
from sim.cluster.cluster import Cluster
from sim.groups.parallel import Parallel
from sim.scenario.keys import EVERY_LEVEL, Key, assigned, entry_of, found
from sim.scenario.scenario import Scenario

_NUMERIC = ("size", "rate", "time", "float", "other")
_COUNTED = ("parallel", "training")
"""The sections whose counts depend on each other, so that they may be valid only once multiplied."""


def factor_for(key: Key, value: object) -> Fraction | None:
    """The factor, if the value is relative. A key that takes a name never has one."""
    factor = factor_of(value) if key.kind in _NUMERIC or key.short_name else None
    if factor is None and key.short_name:
        whole = ".".join(key.path).replace(EVERY_LEVEL, "NAME")
        message = f"alone, this key takes a factor on all levels, such as 2x, got {quoted(value)}"
        raise InputError(f"{message}; for a value, name the level: {whole}")
    return factor


def present_value(data: Mapping[str, Any], key: Key) -> Any:
    """The key's value in a scenario's raw data: as written, or else from its preset, file or default."""
    if key.kind == "other" and type(written := found(data, key.path)) is int and key.path[0] in _COUNTED:
        return written
    name, *inner = key.path
    if data.get(name) is None and name != "parallel":
        return None
    with within(name):
        holder = _section(data, name)
    if isinstance(holder, Cluster) and inner in (["nodes"], ["ranks_per_node"]):
        return found(data, key.path) or getattr(holder, inner[0])
    for depth, part in enumerate(inner[:-1], 1):
        holder = entry_of(holder, part, key.path[:depth])
    if not inner or not isinstance(holder, Spec):
        return found(data, key.path)
    return written_value(holder, inner[-1])


def with_factors_applied(data: dict[str, Any], factors: Mapping[Key, Fraction]) -> dict[str, Any]:
    """Each factor multiplies what its key would be without the others. Those on all levels come last."""
    presents = {key: present_value(data, key) for key in factors if not key.short_name}
    for key, present in presents.items():
        with within(str(key)):
            value = scaled(present, factors[key])
        data = assigned(data, key.path, value)
    for key, factor in factors.items():
        if key.short_name:
            data = data | {"cluster": _with_levels_scaled(data.get("cluster"), key.short_name, factor)}
    return data


def _with_levels_scaled(cluster: Any, key: str, factor: Fraction) -> dict[str, Any]:
    """The cluster written out, with the factor on this key of every level."""
    with within("cluster"):
        parsed = Cluster.parse(cluster)
    levels = [level.written() | {key: scaled(written_value(level, key), factor)} for level in parsed.levels]
    return parsed.written() | {"levels": levels}


def _section(data: Mapping[str, Any], name: str) -> Any:
    given = data.get(name)
    if name == "parallel" and isinstance(given, Mapping | None):
        return Parallel.filling(given or {}, Cluster.parse(data.get("cluster")).ranks)
    for section in sections_in(Scenario.keys_by_name()[name]):
        return [section.parse(entry) for entry in given] if isinstance(given, list) else section.parse(given)
    return given
