"""A cluster's levels from a preset or a rank table, resized and overridden: all before they are validated."""

from collections.abc import Mapping, Sequence
from math import prod
from os import PathLike
from typing import Any

import numpy as np

from sim.base.errors import InputError, quoted, unknown, within
from sim.base.spec import Count, Spec, pick
from sim.cluster.grid import absent_places, resize, spread, widened
from sim.cluster.level import Level
from sim.cluster.presets import PRESETS
from sim.cluster.rank_table import RankTable, read_rank_table
from sim.cluster.rank_table.table import Tier

SOURCE_KEYS = {"preset": str, "rank_table": str, "topology_file": str, "nodes": int, "ranks_per_node": int}

Keys = dict[str, Any]


class _Scale(Spec):
    nodes: Count | None = None
    ranks_per_node: Count | None = None
    node_levels: Count | None = None


def count_node_levels(node_levels: int | None, levels: int) -> int:
    """How many of the innermost levels lie within a node: by default all but the outermost."""
    if node_levels and node_levels > levels:
        raise InputError(f"there are only {levels} levels, got {node_levels}", key="node_levels")
    return node_levels or max(levels - 1, 1)


def expand(given: Mapping[str, Any]) -> Keys:
    """The same cluster with its levels listed, and none of the `SOURCE_KEYS`."""
    data = {key: value for key, value in given.items() if key not in SOURCE_KEYS}
    scale = _Scale.parse({key: given.get(key) for key in _Scale.model_fields})
    preset, table = _preset(given.get("preset")), _rank_table(given)
    if table and (scale.nodes or scale.ranks_per_node):
        key = "nodes" if scale.nodes else "ranks_per_node"
        raise InputError("the rank table gives the cluster's shape; remove this key or the table", key=key)
    if not preset and not table:
        return _resized(data, scale)
    overrides = data.pop("levels", None) or {}
    start = _shaped_by(table, preset) if table else _resized(preset, scale)
    levels = _overridden(start["levels"], overrides, by_position=bool(table) and not preset)
    sizes = [level["size"] for level in start["levels"]]
    if start.get("absent") and [level["size"] for level in levels] != sizes:
        raise InputError("the nodes are uneven, so no level's size can be replaced", key="levels")
    if table:
        start["node_levels"], levels = _only_rated(levels, start["node_levels"])
    if isinstance(device := data.get("device"), Mapping) and "base" not in device and preset:
        own = preset["device"]
        data["device"] = {**(own if isinstance(own, Mapping) else {"base": own}), **device}
    return {**start, "levels": levels, **data}


def _preset(name: object) -> Keys:
    with within("preset"):
        return {} if name is None else PRESETS[pick("preset", name, PRESETS)]


def _rank_table(given: Mapping[str, Any]) -> RankTable | None:
    table, topology_file = given.get("rank_table"), given.get("topology_file")
    if isinstance(table, str | PathLike) and isinstance(topology_file, str | PathLike | None):
        return read_rank_table(str(table), str(topology_file) if topology_file else None)
    if topology_file is not None:
        raise InputError("expected a path, beside the path of a rank_table", key="topology_file")
    if table is not None and not isinstance(table, RankTable):
        raise InputError(f"expected the path of a rank table, got {quoted(table)}", key="rank_table")
    return table


def _resized(data: Keys, scale: _Scale) -> Keys:
    if not scale.nodes and not scale.ranks_per_node:
        return data
    if not isinstance(data.get("levels"), list | tuple) or not data["levels"]:
        raise InputError("there are no levels to resize; add a preset, or a list of levels", key="levels")
    if data.get("absent"):
        raise InputError("a cluster with absent places cannot be resized; remove them", key="absent")
    levels = [_parsed_level(level, str(index)) for index, level in enumerate(data["levels"])]
    split = count_node_levels(scale.node_levels or data.get("node_levels"), len(levels))
    sizes, absent = resize(levels[:split], levels[split:], scale.nodes, scale.ranks_per_node)
    resized = [
        {**given, "size": size} if isinstance(given, Mapping) else given.model_copy(update={"size": size})
        for given, size in zip(data["levels"], sizes, strict=True)
    ]
    return {**data, "levels": resized, "absent": absent}


def _parsed_level(level: object, key: str) -> Level:
    with within(f"levels.{key}"):
        return Level.parse(level)


def _shaped_by(table: RankTable, preset: Keys) -> Keys:
    """The table's levels, each with the figures of the preset's level that is most like it."""
    known = preset.get("levels", [])
    split = count_node_levels(preset.get("node_levels"), len(known))
    inner, absent = table.within_node, table.absent
    if preset and inner[0].topology is None:
        # The table tells only how many ranks a node has, and the preset how they are wired.
        sizes = spread(inner[0].size, [level["size"] for level in known[:split]])
        if prod(sizes) > inner[0].size:
            outer_sizes = [tier.size for tier in table.between_nodes]
            present = np.delete(np.arange(inner[0].size * prod(outer_sizes)), list(absent))
            absent = absent_places(widened(present, inner[0].size, prod(sizes)), sizes + outer_sizes)
        inner = tuple(Tier(like["name"], n, like["topology"]) for like, n in zip(known, sizes, strict=False))
    levels = [_level_for(tier, known[:split]) for tier in inner]
    levels += [_level_for(tier, known[split:]) for tier in table.between_nodes]
    return {**preset, "levels": levels, "absent": absent, "node_levels": len(inner)}


def _level_for(tier: Tier, known: Sequence[Keys]) -> Keys:
    like: Keys = max(
        reversed(known),
        key=lambda level: (level["topology"] == tier.topology, level["name"] == tier.name),
        default={},
    )
    return {**like, "name": tier.name, "size": tier.size, "topology": tier.topology or "mesh"}


def _overridden(levels: Sequence[Keys], overrides: object, by_position: bool) -> list[Keys]:
    """`overrides` maps names to keys, or lists levels: by name, or else innermost first if `by_position`."""
    names = [level["name"] for level in levels]
    if isinstance(overrides, Mapping):
        entries = [(str(name), name, keys) for name, keys in overrides.items()]
    elif isinstance(overrides, list | tuple) and all(isinstance(keys, Mapping) for keys in overrides):
        by_position = by_position and any(keys.get("name") not in names for keys in overrides)
        if by_position and len(overrides) > len(names):
            raise InputError(f"the rank table has only the levels {', '.join(names)}", key="levels")
        entries = [
            (str(at), names[at] if by_position else keys.get("name"), keys)
            for at, keys in enumerate(overrides)
        ]
    else:
        example = f"{{{names[-1]}: {{bandwidth: 25 GB/s}}}}"
        raise InputError(f"expected keys by level, like {example}, got {quoted(overrides)}", key="levels")
    changes: dict[object, Mapping[str, Any]] = {}
    for key, name, keys in entries:
        if name not in names:
            raise InputError(unknown("level", name, names), key=f"levels.{key}")
        if name in changes:
            raise InputError(f"level {name!r} is listed twice; keep one", key=f"levels.{key}")
        if not isinstance(keys, Mapping):
            raise InputError(f"expected keys with values, got {quoted(keys)}", key=f"levels.{key}")
        # Checked here, since a fault's place is this entry and not the level's position in the cluster.
        _parsed_level({"bandwidth": "1 GB/s", **levels[names.index(name)], **keys}, key)
        changes[name] = keys
    return [{**level, **changes.get(level["name"], {})} for level in levels]


def _only_rated(levels: Sequence[Keys], node_levels: int) -> tuple[int, list[Keys]]:
    """Drop the levels of one member that nobody gave a rate for. Also count those left within a node."""
    kept = [at for at, level in enumerate(levels) if "bandwidth" in level or level["size"] != 1] or [0]
    if missing := [levels[at]["name"] for at in kept if "bandwidth" not in levels[at]]:
        example = ", ".join(f"{name}: {{bandwidth: 25 GB/s}}" for name in missing)
        raise InputError(f"a rank table holds no rates; add a preset, or levels: {{{example}}}", key="levels")
    return max(sum(at < node_levels for at in kept), 1), [levels[at] for at in kept]
