"""Clusters that release 0.1.0 wrote, in today's keys.

Their levels held one library's habits. Those become the protocols of the cluster's rules.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

from pydantic import Field

from sim.base.errors import within
from sim.base.operations import OPS, ROOTED_OPS, SHARDED_OPS
from sim.base.spec import Share, Spec
from sim.base.units import format_exact_size, format_exact_time
from sim.cluster.calibration import FORMAT, Calibration
from sim.cluster.defaults import Rule, as_rules
from sim.cluster.device import Device
from sim.cluster.efficiency import curve_for, efficiency_at
from sim.cluster.level import REMOVED_KEYS, Level
from sim.cluster.migration.chains import chain_rules

Keys = dict[str, Any]

_MEMBERS = (2, 3, 4, 8, 16, 64)
"""Where a habit's factor is sampled. It is within 2 % of its limit from the last on."""
_BY_OP_KEYS = ("launch_by_op", "floor_by_op")


class _Habits(Spec):
    chained: bool = False
    ring_traffic: Share = Field(0.0, le=1)


class _OldLevel(NamedTuple):
    figures: Level
    habits: _Habits


def _ring_load(ring_traffic: float, op: str, members: int, ranks_per_member: int) -> float:
    """The bytes that enter a member over the fewest that must.

    A ring through N ranks carries (N − 1)/N of the data into each of M members, where (M − 1)/M would do.
    """
    if op not in SHARDED_OPS or members == 1:
        return 1.0
    return 1 + ring_traffic * (1 - 1 / ranks_per_member) / (members - 1)


def _chain_overlap(op: str, members: int) -> float:
    """A scatter and an all-gather pass 2·(M − 1)/M of the data in turn, and a chain passes it once."""
    return 2 * (members - 1) / members if op in ROOTED_OPS and members > 1 else 1.0


def is_format_1(cluster: Mapping[str, Any]) -> bool:
    record = cluster.get("calibration")
    return isinstance(record, Mapping) and record.get("format") == 1


def has_habits(cluster: Any) -> bool:
    return any(key in level for level in _listed_levels(cluster) for key in REMOVED_KEYS)


def from_format_1(cluster: Mapping[str, Any]) -> Keys:
    """A calibrated cluster. Its figures by operation were fitted to the library, so they move as well."""
    if not (given := _listed_levels(cluster)):
        return dict(cluster)
    levels = _old_levels(given)
    with within("device"):
        device = Device.parse(cluster.get("device", {}))
    physics = [_without_curves_by_op(level.figures) for level in levels]
    return {
        **cluster,
        "levels": _with_own_ports(physics),
        "device": {key: value for key, value in device.written().items() if key not in _BY_OP_KEYS},
        "algorithm": _rules(cluster, levels, device),
    } | _raised_format(cluster)


def from_stored(cluster: Any) -> Any:
    """The cluster of a scenario in a result. It keeps every figure that today's levels can hold."""
    if not (given := _listed_levels(cluster)):
        return cluster
    levels = [{key: value for key, value in level.items() if key not in REMOVED_KEYS} for level in given]
    rules = {"algorithm": _rules(cluster, _old_levels(given), None)} if has_habits(cluster) else {}
    return {**cluster, "levels": _with_own_ports(levels), **rules} | _raised_format(cluster)


def _listed_levels(cluster: Any) -> Sequence[Mapping[str, Any]]:
    """The levels, if the cluster lists them whole."""
    if not isinstance(cluster, Mapping) or "preset" in cluster or "rank_table" in cluster:
        return ()
    levels = cluster.get("levels")
    is_listed = isinstance(levels, list | tuple) and all(isinstance(level, Mapping) for level in levels)
    return cluster["levels"] if is_listed else ()


def _old_levels(given: Sequence[Mapping[str, Any]]) -> list[_OldLevel]:
    levels = []
    for index, keys in enumerate(given):
        with within(f"levels.{index}"):
            figures = Level.parse({key: value for key, value in keys.items() if key not in REMOVED_KEYS})
            habits = _Habits.parse({key: keys[key] for key in REMOVED_KEYS if key in keys})
        levels.append(_OldLevel(figures, habits))
    return levels


def _without_curves_by_op(level: Level) -> Keys:
    defaults = {
        key: tuple(entry for entry in getattr(level, key) if entry[0] == "default")
        for key in ("efficiency", "scaling")
    }
    written = level.model_copy(update=defaults).written()
    return written | ({"unaligned_efficiency": level.unaligned_efficiency} if level.alignment_bytes else {})


def _with_own_ports(levels: list[Keys]) -> list[Keys]:
    """Every level had a port of its own."""
    for inner, level in pairwise(levels):
        if {str(each.get("topology")).lower() for each in (inner, level)} <= {"switch", "clos"}:
            level.setdefault("shares_port", False)
    return levels


def _raised_format(cluster: Mapping[str, Any]) -> Keys:
    if not is_format_1(cluster):
        return {}
    record = {**cluster["calibration"], "format": FORMAT}
    if isinstance(assumed := record.get("assumed"), list | tuple):
        record["assumed"] = _renamed_keys(assumed)
    return {"calibration": record}


def _renamed_keys(keys: Sequence[Any]) -> list[str]:
    """Dotted keys, with those of the habits replaced by `algorithm`."""
    return sorted({"algorithm" if key.rpartition(".")[2] in REMOVED_KEYS else key for key in map(str, keys)})


def _rules(cluster: Mapping[str, Any], levels: Sequence[_OldLevel], device: Device | None) -> list[Keys]:
    """Each rule, split by the protocols of its operations. With a `device`, figures by operation move."""
    with within("algorithm"):
        rules = [Rule.parse(rule) for rule in as_rules(cluster.get("algorithm"))]
    plain = [rule for rule in rules if _is_plain(rule)]
    if left := [op for op in OPS if not any(op in (rule.ops or OPS) for rule in plain)]:
        rules += [Rule.parse({"op": left, "use": name}) for name in ("omnipipe", "hierarchical", "flat")]
    widths = _widths(levels, cluster.get("calibration"))
    migrated: list[Keys] = []
    for rule in rules:
        alike: list[tuple[list[Keys], list[str]]] = []
        for op in rule.ops or OPS:
            variants = list(_variants(rule, op, levels, widths, device))
            if not (same := [ops for known, ops in alike if known == variants]):
                alike.append((variants, [op]))
            else:
                same[0].append(op)
        migrated += [{"op": ops} | variant for variants, ops in alike for variant in variants]
    return migrated


def _widths(levels: Sequence[_OldLevel], record: Any) -> list[int]:
    """The numbers of ranks in a node that get a protocol each, largest first."""
    widest = prod(level.figures.size for level in levels[:-1])
    with within("calibration"):
        measured = Calibration.parse(record).measured.values() if record else ()
    ends = {width for ranges in measured for width in ranges.ranks_per_node}
    between = {width for width in (2, 4, 8) if min(ends, default=widest) < width < widest}
    return sorted({widest, 1} | ends | between, reverse=True)


def _variants(
    rule: Rule, op: str, levels: Sequence[_OldLevel], widths: Sequence[int], device: Device | None
) -> Iterator[Keys]:
    """The rules that take the place of one for a single operation, without their `op`."""
    keys = {key: value for key, value in rule.written().items() if key != "op"}
    if rule.protocol:
        yield keys
        return
    if op in ROOTED_OPS and _runs_a_chain(rule, levels):
        server, network = (level.figures for level in levels)
        node_counts = sorted({*_MEMBERS, 32, max(network.size, 2)})
        for chain in chain_rules(rule, op, server, network, widths, node_counts):
            yield chain | {"protocol": _overheads(op, device) | chain["protocol"]}
    if op not in SHARDED_OPS or not any(level.habits.ring_traffic for level in levels):
        widths = widths[:1]
    elif rule.min_levels >= len(levels):  # With one rank in a node, a group spans too few levels.
        widths = widths[:-1] or widths
    for width in widths:
        least = min(width, 2) if widths[-1] == 1 and width in widths[-2:] else width
        narrowed = {} if width == widths[-1] else {"min_ranks_per_node": least}
        protocol = _protocol(op, levels, width, device)
        yield narrowed | keys | ({"protocol": protocol} if protocol else {})


def _protocol(op: str, levels: Sequence[_OldLevel], width: int, device: Device | None) -> Keys:
    by_level = {}
    for index, (level, habits) in enumerate(levels):
        keys: Keys = {}
        if device and op in dict(level.efficiency):
            keys["efficiency"] = {
                format_exact_size(at): share for at, share in curve_for(level.efficiency, op)
            }
        scaling = curve_for(level.scaling, op)
        factors = {
            members: (_chain_overlap(op, members) if habits.chained else 1)
            / _ring_load(habits.ring_traffic, op, members, width if index else 1)
            for members in sorted({*_MEMBERS, max(level.size, 2), *dict(scaling)})
        }
        if set(factors.values()) != {1}:
            keys["scaling"] = {n: round(f * efficiency_at(scaling, n), 4) for n, f in factors.items()}
        elif device and op in dict(level.scaling):
            keys["scaling"] = dict(scaling)
        if keys:
            by_level[level.name] = keys
    return _overheads(op, device) | ({"levels": by_level} if by_level else {})


def _overheads(op: str, device: Device | None) -> Keys:
    times_us = {"launch": dict(device.launch_by_op), "floor": dict(device.floor_by_op)} if device else {}
    return {key: format_exact_time(by_op[op]) for key, by_op in times_us.items() if op in by_op}


def _runs_a_chain(rule: Rule, levels: Sequence[_OldLevel]) -> bool:
    """Whether the rule is one for all sizes, on chained switches within and between nodes."""
    name = rule.use.get("name") if isinstance(rule.use, dict) else rule.use
    is_chained = all(habits.chained and level.topology == "switch" for level, habits in levels)
    return name == "hierarchical" and _is_plain(rule) and is_chained and len(levels) == 2


def _is_plain(rule: Rule) -> bool:
    return not (rule.min_levels or rule.min_size_per_rank_bytes)
