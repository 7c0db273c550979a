"""The CSV file of NCCL's example tuner plug-in."""

from collections.abc import Collection, Sequence

from sim.base.outputs import Kind
from sim.cluster.cluster import Cluster
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.nccl.communicator import group_of
from sim.collectives.algorithms.nccl.selector import CHOSEN_OPS, estimates_us
from sim.collectives.build import named
from sim.collectives.schedule import Request
from sim.groups.shape import Shape
from sim.studies.tune.export.library import Calls, Choice, Library, Rule

_MARK = "# NCCL tuner rules, written by omnipipe tune."
_FIELDS = "# collective, least bytes, most bytes, algorithm, protocol, channels, nodes, ranks"
# The plug-in reads any other spelling as `ring`, without a word.
_ALGORITHMS = {
    "Ring": "ring",
    "Tree": "tree",
    "CollNetDirect": "collnet_direct",
    "CollNetChain": "collnet_chain",
    "NVLS": "nvls",
    "NVLSTree": "nvls_tree",
    "PAT": "pat",
}
_NCCLS_CHANNELS = 0
"""It leaves the number of channels to NCCL. With −1, the plug-in would force a single channel."""


class NcclTuner(Library):
    name = "NCCL"
    ops = CHOSEN_OPS
    kind = Kind.starting_with("a file of NCCL tuner rules that omnipipe wrote", _MARK)
    usage = "set NCCL_TUNER_CONFIG_FILE={}, and NCCL_TUNER_PLUGIN to NCCL's example tuner"

    def choices(self, request: Request, shape: Shape, own: Algorithm | None) -> list[Choice]:
        pairs = (
            pair.split("/") for pair in estimates_us(group_of(shape).comm, request.op, request.size_bytes)
        )
        return [
            Choice((_ALGORITHMS[name], protocol.lower()), named("nccl", nccl_algo=name, nccl_proto=protocol))
            for name, protocol in pairs
        ]

    def untuned(self, named_algorithm: Algorithm | None, cluster: Cluster) -> Algorithm:
        return named("nccl")

    def why_not(self, cluster: Cluster) -> str | None:
        if (device := cluster.device.base) != "ideal":
            return f"NCCL does not run on the Ascend {device}; use a GPU preset, or hccl-tuner on a 950"
        return None

    def calls(self, request: Request, shape: Shape, dtype: str) -> Calls:
        return Calls(request.op, shape.ranks, (("nodes", group_of(shape).comm.nodes),))

    def text(self, rules: Sequence[Rule], searched: Collection[Calls]) -> str:
        lines = [_MARK, _FIELDS]
        for (op, ranks, traits), min_bytes, max_bytes, choice in rules:
            call = op.replace("_", ""), min_bytes, max_bytes
            lines.append(
                ",".join(map(str, (*call, *choice.names, _NCCLS_CHANNELS, dict(traits)["nodes"], ranks)))
            )
        return "\n".join(lines) + "\n"
