"""HCCL's rank tables, in all their versions and forms, as the shape of a cluster."""

from pathlib import Path

from sim.base.errors import quoted
from sim.cluster.rank_table.entries import read_json
from sim.cluster.rank_table.layers import read_layers
from sim.cluster.rank_table.servers import members_of, read_instance_groups, read_server_groups, read_servers
from sim.cluster.rank_table.table import RankTable

__all__ = ["RankTable", "read_rank_table"]

_READER_OF_GROUPS = {"server_group_list": read_server_groups, "group_list": read_instance_groups}


def read_rank_table(path: Path | str, topology_file: Path | str | None = None) -> RankTable:
    """The shape that a rank table describes.

    Version 2.0 takes the wiring of its lowest layer from `topology_file`, by default `NAME.topo.json` beside
    `NAME.json` if there is one.
    """
    path = Path(path)
    root = read_json(path)
    if "peer_list" in root:
        raise root.error("this is a topology file; give it as topology_file, beside its rank_table")
    if "status" in root and root.text("status").lower() != "completed":
        status = quoted(root.text("status"))
        raise root.error(f"the table is {status}; use it once it is 'completed'", "status")
    form = next((key for key in ("server_list", *_READER_OF_GROUPS) if root.data.get(key)), "server_list")
    version = "1.0" if form in _READER_OF_GROUPS and "version" not in root else root.text("version")
    if version in ("2.0", "2"):
        beside = path.with_suffix(".topo.json")
        topology_file = topology_file or (beside if beside.exists() else None)
        return read_layers(root, read_json(Path(topology_file)) if topology_file else None)
    if version not in ("1.0", "1", "1.2"):
        raise root.error(f"unknown version {quoted(version)}; 1.0, 1.2 and 2.0 can be read", "version")
    if topology_file:
        raise root.error(f"only version 2.0 has a topology file, and this is {version}; remove topology_file")
    if form in _READER_OF_GROUPS:
        return _READER_OF_GROUPS[form](root)
    return read_servers(members_of(root), [root])
