"""A cluster's levels from a preset or a rank table, resized and overridden: all before they are validated."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import prod
from os import PathLike
from typing import Any

import numpy as np

from sim.base.errors import InputError, quoted, unknown, within
from sim.base.factors import factor_of, scaled, written_value
from sim.base.spec import Count, Spec, pick
from sim.cluster.grid import absent_places, node_sizes, refuse_too_many_ranks, resize, widened
from sim.cluster.level import Level
from sim.cluster.presets import PAIRS_IN_SERVER, PRESETS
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
    start = _shaped_by(table, preset) if table else preset
    changes, added = _changes(start["levels"], overrides, by_position=bool(table) and not preset)
    changes = _with_server_split(start["levels"], changes)
    if not table:
        start = _resized(_with_capacities(preset, changes), scale)
    levels = _overridden(start["levels"], changes)
    sizes = [level["size"] for level in start["levels"]]
    if start.get("absent") and [level["size"] for level in levels] != sizes:
        raise InputError("the nodes are uneven, so no level's size can be replaced", key="levels")
    if table:
        start["node_levels"], levels = _only_rated(levels, start["node_levels"])
    split = count_node_levels(scale.node_levels or start.get("node_levels"), len(levels))
    levels = _with_ports_stated(levels, len(levels) if not table else split)
    if added:
        start = start | _with_outer_levels(start, levels, added, split)
        levels = start["levels"]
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


def _with_server_split(levels: Sequence[Keys], changes: dict[str, Keys]) -> dict[str, Keys]:
    """A server's size alone counts its dies, or its boards, and not the pairs that they form."""
    pair = next((level["name"] for level in levels if level["name"] in PAIRS_IN_SERVER), None)
    if not pair or "size" not in changes.get("server", {}) or "size" in changes.get(pair, {}):
        return changes
    count = int(float(changes["server"]["size"]))
    width = 1 if count % 2 else 2
    sizes = {pair: width, "server": count // width}
    return changes | {name: changes.get(name, {}) | {"size": size} for name, size in sizes.items()}


def _with_capacities(preset: Keys, changes: Mapping[str, Keys]) -> Keys:
    """The preset with the changed capacities, which resizing must know."""
    capacities = {
        name: {"capacity": keys["capacity"]} for name, keys in changes.items() if "capacity" in keys
    }
    return preset | {"levels": [level | capacities.get(level["name"], {}) for level in preset["levels"]]}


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
        sizes = node_sizes([Level.parse(level) for level in known[:split]], inner[0].size)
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


def _changes(
    levels: Sequence[Keys], overrides: object, by_position: bool
) -> tuple[dict[str, Keys], list[Keys]]:
    """The new keys of each level by its name, and the levels that are added.

    `overrides` maps names to keys, or lists levels: by name, or else innermost first if `by_position`.
    """
    names = [level["name"] for level in levels]
    if isinstance(overrides, Mapping):
        entries = [(str(name), name, keys) for name, keys in overrides.items()]
    elif isinstance(overrides, list | tuple) and all(isinstance(keys, Mapping) for keys in overrides):
        unnamed = [at for at, keys in enumerate(overrides) if keys.get("name") not in names]
        by_position = by_position and any(at == 0 or not _is_whole(overrides[at]) for at in unnamed)
        entries = [
            (str(at), names[at] if by_position and at < len(names) else keys.get("name"), keys)
            for at, keys in enumerate(overrides)
        ]
    else:
        example = f"{{{names[-1]}: {{bandwidth: 25 GB/s}}}}"
        raise InputError(f"expected keys by level, like {example}, got {quoted(overrides)}", key="levels")
    changes: dict[str, Keys] = {}
    for key, name, keys in entries:
        if name not in names and not (isinstance(name, str) and _is_whole(keys)):
            message = f"{unknown('level', name, names)}. To add a level, give its name, size and topology"
            raise InputError(message, key=f"levels.{key}")
        if name in changes:
            raise InputError(f"level {name!r} is listed twice; keep one", key=f"levels.{key}")
        if not isinstance(keys, Mapping):
            raise InputError(f"expected keys with values, got {quoted(keys)}", key=f"levels.{key}")
        # Checked here, since a fault's place is this entry and not the level's position in the cluster.
        own = {"bandwidth": "1 GB/s", **levels[names.index(name)]} if name in names else {"name": name}
        keys = {**keys, **_multiplied(own, keys, key)} if name in names else keys
        _parsed_level({**_fitted_to(own, keys), **keys}, key)
        changes[name] = dict(keys)
    return changes, [{"name": name, **keys} for name, keys in changes.items() if name not in names]


def _multiplied(level: Keys, changes: Mapping[str, Any], place: str) -> Keys:
    """The changes that are factors, such as `bandwidth: 2x`, as values."""
    values = {}
    for key, value in changes.items():
        with within(f"levels.{place}.{key}"):
            if key != "name" and (factor := factor_of(value)) is not None:
                values[key] = scaled(written_value(Level.parse(level), key), factor)
    return values


def _is_whole(keys: object) -> bool:
    return isinstance(keys, Mapping) and "size" in keys and "topology" in keys


def _is_switch(level: Mapping[str, Any]) -> bool:
    return str(level.get("topology")).lower() in ("switch", "clos")


def _fitted_to(level: Keys, changes: Mapping[str, Any]) -> Keys:
    """The level without the keys of a switch, if the changes leave it none."""
    if _is_switch({**level, **changes}):
        return level
    return {key: value for key, value in level.items() if key not in ("shares_port", "switch_reduce")}


def _overridden(levels: Sequence[Keys], changes: Mapping[str, Keys]) -> list[Keys]:
    """The levels with their changes. A change to a port also holds on the tiers that had the same figure."""
    done: list[Keys] = []
    for index, level in enumerate(levels):
        own = changes.get(level["name"], {})
        level = _fitted_to(level, own)
        if level.get("shares_port") and own.get("shares_port", True):
            if done and _is_switch(done[-1]):
                same = (
                    key for key in ("bandwidth", "efficiency") if level.get(key) == levels[index - 1].get(key)
                )
                level = level | {key: done[-1][key] for key in same if key in done[-1]}
            else:
                level = level | {"shares_port": False}
        done.append(level | own)
    return done


def _with_ports_stated(levels: Sequence[Keys], first_network: int) -> list[Keys]:
    """The levels, with `shares_port` wherever a switch follows a switch.

    A rank table's levels from `first_network` on are one network if their rates are equal, and its sites are
    always reached through the network. Every other switch has a port of its own.
    """
    stated = list(levels)
    for index, (inner, level) in enumerate(pairwise(levels), start=1):
        if _is_switch(inner) and _is_switch(level) and level.get("shares_port") is None:
            rates = {Level.parse(each).bandwidth_bytes_per_s for each in (inner, level)}
            is_tier = index > first_network and (len(rates) == 1 or level["name"] == "cluster")
            stated[index] = level | {"shares_port": is_tier}
    return stated


def _with_outer_levels(start: Keys, levels: list[Keys], added: list[Keys], split: int) -> Keys:
    """Each added level holds `size` copies of all that is inside it."""
    places = prod(Level.parse(level).size for level in levels)
    copies = prod(Level.parse(level).size for level in added)
    refuse_too_many_ranks(places * copies, "levels")
    absent = [copy * places + place for place in start.get("absent", ()) for copy in range(copies)]
    return {"levels": [*levels, *added], "node_levels": split, "absent": tuple(sorted(absent))}


def _only_rated(levels: Sequence[Keys], node_levels: int) -> tuple[int, list[Keys]]:
    """Drop the levels of one member that nobody gave a rate for. Also count those left within a node."""
    kept = [at for at, level in enumerate(levels) if _is_rated(level) or level["size"] != 1] or [0]
    if missing := [levels[at]["name"] for at in kept if not _is_rated(levels[at])]:
        example = ", ".join(f"{name}: {{bandwidth: 25 GB/s}}" for name in missing)
        raise InputError(f"a rank table holds no rates; add a preset, or levels: {{{example}}}", key="levels")
    return max(sum(at < node_levels for at in kept), 1), [levels[at] for at in kept]


def _is_rated(level: Keys) -> bool:
    return "bandwidth" in level or bool(level.get("shares_port"))
