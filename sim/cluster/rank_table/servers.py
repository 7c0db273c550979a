"""Rank tables 1.0 and 1.2: servers, and perhaps super-pods and clusters of them.

The servers are in a `server_list`, in HCCL's first `group_list`, or in MindIE's `server_group_list`.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from sim.base.errors import quoted
from sim.cluster.rank_table.entries import Entry, by_unique, in_rank_order
from sim.cluster.rank_table.table import RankTable, Tier, Units, nest, rank_table


class Member(NamedTuple):
    """The entries that give one rank's `server_id`, `device_id` and `rank_id`."""

    server: Entry
    device: Entry
    rank: Entry


def members_of(owner: Entry) -> list[Member]:
    """The ranks of a `server_list`."""
    servers = by_unique(owner.entries("server_list", counted_by="server_count"), "server_id")
    return [
        Member(server, device, device) for server in servers.values() for device in server.entries("device")
    ]


def read_servers(members: Sequence[Member], owners: Sequence[Entry]) -> RankTable:
    """The table of these ranks. `owners` are the entries that may hold a super-pod or cluster list."""
    ranks = in_rank_order([member.rank for member in members])
    members = sorted(members, key=lambda member: member.rank.index("rank_id"))
    devices = [member.device for member in members]
    in_server = Units("server", [member.server.text("server_id") for member in members])
    _check_unique_within(in_server, devices, "device_id")
    by_unique((device for device in devices if "device_ip" in device), "device_ip")
    groupings, outer_names = [in_server], ["network"]
    in_pod = _listed_units("super-pod", "super_pod", members, owners)
    # Without super device ids HCCL runs the cluster as plain servers.
    if in_pod and any("super_device_id" in device for device in devices):
        _check_unique_within(in_pod, devices, "super_device_id")
        groupings, outer_names = [in_server, in_pod], ["superpod", "network"]
    in_cluster = _listed_units("cluster", "cluster", members, owners)
    if in_cluster and len(set(in_cluster.of_rank)) > 1:
        groupings, outer_names = [*groupings, in_cluster], [*outer_names, "cluster"]
    sizes, places = nest(ranks, groupings)
    between_nodes = [Tier(name, size, "switch") for name, size in zip(outer_names, sizes[1:], strict=True)]
    return rank_table([Tier("server", sizes[0], None)], between_nodes, places)


def _listed_units(kind: str, stem: str, members: Sequence[Member], owners: Sequence[Entry]) -> Units | None:
    """Each rank's unit by the list `STEM_list`, whose entries have a `STEM_id` and a `server_list`."""
    key = f"{stem}_list"
    entries = [unit for owner in owners if owner.data.get(key) for unit in owner.entries(key)]
    if not entries:
        return None
    units = by_unique(entries, f"{stem}_id")
    named = [(unit_id, server) for unit_id, unit in units.items() for server in unit.entries("server_list")]
    listed = by_unique((server for _, server in named), "server_id")
    servers = {member.server.text("server_id"): member.server for member in members}
    for server_id, server in listed.items():
        if server_id not in servers:
            raise server.error(f"there is no server {quoted(server_id)} in server_list", "server_id")
    for server_id, server in servers.items():
        if server_id not in listed:
            raise server.error(f"server {quoted(server_id)} is in no {kind}; add it to {key}")
    unit_of_server = {server.text("server_id"): unit_id for unit_id, server in named}
    return Units(kind, [unit_of_server[member.server.text("server_id")] for member in members])


def _check_unique_within(units: Units, devices: Sequence[Entry], key: str) -> None:
    devices_by_unit = defaultdict(list)
    for device, unit in zip(devices, units.of_rank, strict=True):
        devices_by_unit[unit].append(device)
    for own in devices_by_unit.values():
        by_unique(own, key)


def read_instance_groups(root: Entry) -> RankTable:
    groups = root.entries("group_list", counted_by="group_count")
    members = [
        [
            member
            for instance in group.entries("instance_list", counted_by="instance_count")
            if instance.data.get("devices")
            for member in _members_of_instance(instance)
        ]
        for group in groups
        if group.data.get("instance_list")
    ]
    return read_servers(_joined(members, root, "group_list"), [root])


def read_server_groups(root: Entry) -> RankTable:
    """The table of a `server_group_list`. MindIE's coordinator and controller are groups without devices."""
    groups = [
        group
        for group in root.entries("server_group_list")
        if group.data.get("server_list")
        and any(server.data.get("device") for server in group.entries("server_list"))
    ]
    members = _joined([members_of(group) for group in groups], root, "server_group_list")
    return read_servers(members, [root, *groups])


def _members_of_instance(instance: Entry) -> list[Member]:
    devices = instance.entries("devices")
    is_one_rank = len(devices) == 1 and "rank_id" in instance
    if not is_one_rank and not any("rank_id" in device for device in devices):
        raise instance.error("the devices have no rank ids; give each a rank_id, or use a server_list")
    return [
        Member(instance, device, device if "rank_id" in device or not is_one_rank else instance)
        for device in devices
    ]


def _joined(groups: Sequence[Sequence[Member]], root: Entry, key: str) -> list[Member]:
    """The members of all groups, which are one job if their ranks are numbered through."""
    if not any(groups):
        raise root.error("no group has a device; use the table of a job that has started", key)
    if sum(any(member.rank.index("rank_id") == 0 for member in group) for group in groups) > 1:
        raise root.error("several groups have a rank 0, so they are separate jobs; keep one group", key)
    return [member for group in groups for member in group]
