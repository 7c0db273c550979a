"""Rank tables 1.0 and 1.2: servers, and perhaps super-pods of them."""

from collections import defaultdict
from collections.abc import Mapping

from sim.base.errors import quoted
from sim.cluster.rank_table.entries import Entry, by_unique, in_rank_order
from sim.cluster.rank_table.table import RankTable, Tier, Units, nest, rank_table


def read_servers(root: Entry) -> RankTable:
    servers = by_unique(root.entries("server_list", counted_by="server_count"), "server_id")
    devices, server_of_rank = [], {}
    for server_id, server in servers.items():
        for device in by_unique(server.entries("device"), "device_id").values():
            devices.append(device)
            server_of_rank[device.index("rank_id")] = server_id
    by_unique((device for device in devices if "device_ip" in device), "device_ip")
    ranks = in_rank_order(devices)
    in_server = Units("server", [server_of_rank[rank] for rank in range(len(ranks))])
    groupings, outer_names = [in_server], ["network"]
    if root.data.get("super_pod_list"):
        pod_of_server = _super_pods(root, servers)
        in_pod = Units("super-pod", [pod_of_server[server_id] for server_id in in_server.of_rank])
        # Without super device ids HCCL runs the cluster as plain servers.
        if any("super_device_id" in device for device in ranks):
            _check_super_device_ids(ranks, in_pod)
            groupings, outer_names = [in_server, in_pod], ["superpod", "network"]
    sizes, places = nest(ranks, groupings)
    between_nodes = [Tier(name, size, "switch") for name, size in zip(outer_names, sizes[1:], strict=True)]
    return rank_table([Tier("server", sizes[0], None)], between_nodes, places)


def _super_pods(root: Entry, servers: Mapping[str, Entry]) -> dict[str, str]:
    """The super-pod of each server."""
    pods = by_unique(root.entries("super_pod_list"), "super_pod_id")
    members = [(pod_id, member) for pod_id, pod in pods.items() for member in pod.entries("server_list")]
    listed = by_unique((member for _, member in members), "server_id")
    for server_id, member in listed.items():
        if server_id not in servers:
            raise member.error(f"there is no server {quoted(server_id)} in server_list", "server_id")
    for server_id, server in servers.items():
        if server_id not in listed:
            raise server.error(f"server {quoted(server_id)} is in no super-pod; add it to super_pod_list")
    return {member.text("server_id"): pod_id for pod_id, member in members}


def _check_super_device_ids(ranks: list[Entry], in_pod: Units) -> None:
    devices_by_pod = defaultdict(list)
    for device, pod_id in zip(ranks, in_pod.of_rank, strict=True):
        devices_by_pod[pod_id].append(device)
    for devices in devices_by_pod.values():
        by_unique(devices, "super_device_id")
