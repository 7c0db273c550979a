"""The cluster that a published run had, from its accelerator and what its row says of the network."""

from typing import Any

from pydantic import Field

from sim.base.errors import within
from sim.base.integers import ceil_div
from sim.base.spec import Count, Number, Spec
from sim.cluster.cluster import Cluster
from sim.workloads.training.accelerator import Accelerator
from sim.workloads.training.sheets import SHEETS

_PRESETS = {"A100": "dgx-a100", "H100": "dgx-h100", "B200": "dgx-b200", "a3": "atlas-a3", "950": "ubx"}


class Machine(Spec):
    gpus: Count | None = None
    gpus_per_node: Count | None = None
    node_network_gbps: Number | None = Field(None, gt=0)

    def cluster(self, ranks: int, gpu: Accelerator) -> Cluster:
        """The preset nearest to the accelerator, with its own links and the row's network."""
        sheet = SHEETS[gpu.base]
        preset = _PRESETS.get(gpu.family, "dgx-h100" if sheet.link_gb_per_s else "atlas-a2")
        per_node = self.gpus_per_node or Cluster.parse({"preset": preset}).ranks_per_node
        levels: dict[str, Any] = (
            {"server": {"bandwidth": f"{sheet.link_gb_per_s} GB/s"}} if sheet.link_gb_per_s else {}
        )
        if self.node_network_gbps:
            levels["network"] = {"bandwidth": f"{self.node_network_gbps / per_node:f} Gb/s"}
        nodes, width = ceil_div(ranks, per_node), min(per_node, ranks)
        keys = {"preset": preset, "nodes": nodes, "ranks_per_node": width, "levels": levels}
        with within("gpus"):
            return Cluster.parse(
                keys | ({"absent": list(range(ranks, nodes * width))} if ranks % width else {})
            )
