"""The cluster that a published run had, from its accelerator and what its row says of the network."""

from typing import Any

from pydantic import Field

from sim.base.errors import within
from sim.base.integers import ceil_div
from sim.base.spec import Count, Number, Spec
from sim.cluster.cluster import Cluster
from sim.workloads.training.accelerator import Accelerator, accelerator_of
from sim.workloads.training.sheets import SHEETS

_PRESETS = {
    "A100": "dgx-a100",
    **dict.fromkeys(["H100", "H20"], "dgx-h100"),
    "H200": "dgx-h200",
    "B200": "dgx-b200",
    "GB200": "gb200-nvl72",
    "GB300": "gb300-nvl72",
    **dict.fromkeys(["MI300X", "MI355X"], "mi300x"),
    "TPU-v5p": "tpu-v5p",
    **dict.fromkeys(["310p", "910", "a2"], "atlas-a2"),
    "a3": "atlas-a3",
    "950": "atlas-950",
}
"""By accelerator, or else by its family."""

_RACK_TRAYS, _USUAL_TRAYS = 18, 16
_LARGEST_SERVER_RANKS = 8


class Machine(Spec):
    gpus: Count | None = None
    gpus_per_node: Count | None = None
    node_network_gbps: Number | None = Field(None, gt=0)

    def cluster(self, ranks: int, gpu: Accelerator) -> Cluster:
        """The preset nearest to the accelerator, with its own links and the row's network."""
        preset = _PRESETS.get(gpu.base) or _PRESETS[gpu.family]
        usual = Cluster.parse({"preset": preset})
        per_node = said_per_node = self.gpus_per_node or usual.ranks_per_node
        levels: dict[str, Any] = {}
        if preset.endswith("nvl72"):
            per_node = usual.ranks_per_node
            levels["rack"] = {"capacity": self._trays_in_a_rack(ceil_div(ranks, per_node), per_node)}
        own, theirs = SHEETS[gpu.base].link_gb_per_s, SHEETS[accelerator_of(usual).base].link_gb_per_s
        if own and own != theirs:
            server = usual.levels[0]
            links = server.size - 1 if server.topology == "mesh" else 1
            levels[server.name] = {"bandwidth": f"{own / links} GB/s"}
        if self.node_network_gbps:
            levels["network"] = {"bandwidth": f"{self.node_network_gbps / said_per_node:f} Gb/s"}
        nodes, width = ceil_div(ranks, per_node), min(per_node, ranks)
        keys = {"preset": preset, "nodes": nodes, "ranks_per_node": width, "levels": levels}
        with within("gpus"):
            return Cluster.parse(
                keys | ({"absent": list(range(ranks, nodes * width))} if ranks % width else {})
            )

    def _trays_in_a_rack(self, trays: int, tray_ranks: int) -> int:
        """A node larger than any server is the NVLink domain. Else groups of 2^n ranks use 16 trays of 18."""
        if self.gpus_per_node and self.gpus_per_node > _LARGEST_SERVER_RANKS:
            return ceil_div(self.gpus_per_node, tray_ranks)
        return _RACK_TRAYS if trays <= _RACK_TRAYS or trays % _USUAL_TRAYS else _USUAL_TRAYS
