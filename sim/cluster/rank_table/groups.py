"""Rank tables that list groups: HCCL's first `group_list`, and MindIE's `server_group_list`."""

from collections.abc import Sequence

from sim.cluster.rank_table.entries import Entry
from sim.cluster.rank_table.servers import Member, members_of, read_servers
from sim.cluster.rank_table.table import RankTable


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
    """MindIE's coordinator and controller are groups too, but they have no devices."""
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
    """The groups are one job if their ranks are numbered through."""
    if not any(groups):
        raise root.error("no group has a device; use the table of a job that has started", key)
    if sum(any(member.rank.index("rank_id") == 0 for member in group) for group in groups) > 1:
        raise root.error("several groups have a rank 0, so they are separate jobs; keep one group", key)
    return [member for group in groups for member in group]
