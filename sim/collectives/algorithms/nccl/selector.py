"""NCCL 2.30.7's choice of algorithm and protocol. Its estimates serve to choose, and predict no time."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from sim.base.errors import InputError
from sim.base.operations import ROOTED_OPS, parse_op
from sim.base.spec import Count, Index, Number, Spec, one_of

PROTOCOLS = ("LL", "LL128", "Simple")
CHOSEN_OPS = ("all_reduce", "all_gather", "reduce_scatter", *ROOTED_OPS)

Triple = tuple[float, float, float]


class Hops(NamedTuple):
    """Latencies in µs, each for LL, LL128 and Simple."""

    base: Triple
    nvlink: Triple
    pcie: Triple
    network: Triple


TREE_HOPS = Hops((6.8, 14, 8.4), (0.6, 1.25, 4), (1, 1.9, 4), (5, 8.5, 14))
RING_HOPS = Hops((6.6, 14, 8.4), (0.6, 1.9, 3.4), (1, 2.5, 5.7), (2.7, 4, 14))


class Caps(NamedTuple):
    """Rates in GB/s; all but `ll` are per channel. A triple is for one node, two nodes, and more."""

    ll: Triple
    ring_ll128: float
    tree: Triple
    tree_ll128: Triple
    nvls_tree: Triple = (0, 0, 0)
    nvls_efficiency: float = 0


CAPS = {
    "volta": Caps((39, 39, 20.4), 20, (26.5, 18.5, 10), (20, 20, 20)),
    "ampere": Caps((87.7, 22.5, 19), 20, (24, 23.6, 17.8), (20, 20, 20)),
    "hopper": Caps((141, 141, 141), 36.7, (38.7, 41.4, 36), (36.7, 36.7, 29), (0, 57.7, 45.5), 0.85),
    "blackwell": Caps((282, 282, 282), 40, (70, 42.8, 24), (55.6, 31.67, 20), (0, 96, 80), 0.74),
}

_TREE_TENTHS = (
    (10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10),
    (10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10),
    (9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9),
)
"""For each protocol, the share of a tree's rate that is left at 64 B, 128 B, and so on."""


class Graph(Spec):
    """The channels of one algorithm, and the GB/s of each inside a node and between nodes."""

    channels: Count
    intra: Number = Field(gt=0)
    inter: Number = Field(gt=0)


class Communicator(Spec):
    """What NCCL knows of a group. A node is an NVLink domain."""

    gpu: Annotated[str, one_of("GPU generation", CAPS)]
    cpu: Annotated[str, one_of("CPU", ("intel", "amd", "arm"))] = "intel"
    nodes: Count
    ranks_per_node: Count
    nvlink: bool = True
    nvswitch: bool = True
    plain_tree: bool = False
    same_channels: bool = False
    ring: Graph
    tree: Graph
    nvls: Graph | None = None
    collnet: Graph | None = None
    channels: Count


class _Question(Communicator):
    op: str
    size_bytes: Index = Field(alias="bytes")


class Selection(NamedTuple):
    times_us: Mapping[str, float]
    """The estimate of every available pair, such as `Ring/LL`."""
    choice: str


def select_nccl(**inputs: Any) -> Selection:
    """NCCL's estimates and its choice. docs/nccl.md lists the inputs."""
    question = _Question.parse(inputs)
    if (op := parse_op(question.op)) not in CHOSEN_OPS:
        raise InputError(f"NCCL chooses only for {', '.join(CHOSEN_OPS)}, got {op}", key="op")
    if question.nodes * question.ranks_per_node < 2:
        raise InputError("NCCL has nothing to choose for one rank; give two or more", key="ranks_per_node")
    times_us = estimates_us(question, op, question.size_bytes)
    return Selection(times_us, min(times_us, key=times_us.__getitem__))


def estimates_us(comm: Communicator, op: str, size_bytes: int) -> dict[str, float]:
    """The estimate of every available pair, in the order that breaks ties."""
    model = _Model(comm, op, size_bytes)
    offers = (*model.tree(), *model.ring(), *model.collnet(), *model.nvls(), *model.pat())
    return {pair: latency_us + size_bytes / (1000 * rate) for pair, latency_us, rate in offers if rate > 0}


Offers = Iterator[tuple[str, float, float]]
"""Pairs, each with its latency in µs and its rate in GB/s."""


class _Model:
    def __init__(self, comm: Communicator, op: str, size_bytes: int) -> None:
        self.comm, self.op, self.size_bytes = comm, op, size_bytes
        self.nodes, self.local = comm.nodes, comm.ranks_per_node
        self.ranks, self.depth = self.nodes * self.local, self.nodes.bit_length() - 1
        self.passes = 2 if op == "all_reduce" else 1
        self.steps = self.ranks if op in ROOTED_OPS else self.passes * (self.ranks - 1)
        self.caps, self.scale = CAPS[comm.gpu], min(self.nodes, 3) - 1
        by_cpu = CAPS["ampere" if comm.cpu == "amd" else "volta"]
        self.ll_cap = (by_cpu if self.nodes > 1 else self.caps).ll[self.scale]
        self.protocols = (0, 1, 2) if comm.nvlink else (0, 2)

    def _total(self, graph: Graph) -> float:
        return graph.channels * (graph.intra if self.nodes <= 2 else graph.inter)

    def _local_hops(self, hops: Hops) -> Triple:
        return hops.nvlink if self.comm.nvlink else hops.pcie

    def _network_us(self, own_us: float, protocol: int = 2) -> float:
        is_alone = self.local == 1 and self.op not in ROOTED_OPS
        return TREE_HOPS.network[protocol] if is_alone else own_us

    def _tree_share(self, tenths: tuple[int, ...]) -> float:
        index = self.size_bytes.bit_length() - 7
        return tenths[index] / 10 if 0 <= index < len(tenths) else 1.0

    def tree(self) -> Offers:
        if self.op != "all_reduce":
            return
        channels = self.comm.tree.channels
        bus = min(0.92 * self._total(self.comm.tree), channels * self.caps.tree[self.scale])
        ll128 = bus * (7 / 9 if self.nodes == 1 else 15 / 16)
        rates = min(bus / 3.8, self.ll_cap), min(ll128, channels * self.caps.tree_ll128[self.scale]), bus
        for p in self.protocols:
            path_us = (self.local - 1) * self._local_hops(TREE_HOPS)[p] + self.depth * TREE_HOPS.network[p]
            rate = rates[p] / 2 * self._tree_share(_TREE_TENTHS[p]) * (0.85 if self.comm.plain_tree else 1)
            yield f"Tree/{PROTOCOLS[p]}", TREE_HOPS.base[p] + 2 * path_us, rate

    def ring(self) -> Offers:
        bus, channels = self._total(self.comm.ring), self.comm.ring.channels
        rates = min(bus / 2, self.ll_cap), min(0.92 * bus, channels * self.caps.ring_ll128), bus
        latency_us = self._chain_us if self.op in ROOTED_OPS else self._ring_us
        for p in self.protocols:
            yield f"Ring/{PROTOCOLS[p]}", latency_us(p), rates[p] * self.ranks / self.steps

    def _chain_us(self, protocol: int) -> float:
        same = self.comm.same_channels
        hops = TREE_HOPS if protocol == 2 and not same else RING_HOPS
        hop_us = (self._local_hops(hops) if self.nodes == 1 else hops.network)[protocol]
        return RING_HOPS.base[protocol] + hop_us * (1 if same else self.ranks)

    def _ring_us(self, protocol: int) -> float:
        comm, hop_us = self.comm, self._local_hops(RING_HOPS)[protocol]
        if self.nodes > 1:
            hop_us = max(hop_us, (2 if comm.cpu == "amd" else 1) * (3 if protocol == 2 else 1))
        crossings = self.passes * (self.nodes - 1)
        latency_us = RING_HOPS.base[protocol] + (self.steps - crossings) * hop_us
        latency_us += crossings * self._network_us(RING_HOPS.network[protocol], protocol)
        is_large = self.size_bytes >= 64 * comm.channels * self.ranks
        if self.op == "all_reduce" and protocol == 2 and self.nodes > 1 and is_large:
            latency_us *= 1.9 if comm.gpu == "volta" else 1.4
        return latency_us

    def collnet(self) -> Offers:
        graph, local = self.comm.collnet, self.local
        if not graph or local > 8 or self.op in ROOTED_OPS:
            return
        bus = graph.channels * graph.intra
        if self.op == "all_reduce":
            rate = bus / (local / graph.channels + 1) * (0.85 if self.caps.nvls_efficiency else 1)
        else:
            rate = local * min(graph.intra, 0.9 * graph.inter) if local <= graph.channels else 0
        if self.comm.nvswitch:
            inside_us = 2 * (3.7 * min(1, local - 1) + 0.4 * (local - 1))
            yield "CollNetDirect/Simple", inside_us + self._network_us(31), rate
        if self.op == "all_reduce":
            yield "CollNetChain/Simple", 2 * (local - 1) * 2.8 + self._network_us(30), bus / 2

    def nvls(self) -> Offers:
        comm, graph, local = self.comm, self.comm.nvls, self.local
        if not graph or graph.channels < 2 or self.op in ROOTED_OPS:
            return
        channels, is_all_reduce = graph.channels, self.op == "all_reduce"
        each = graph.intra * self.caps.nvls_efficiency * (channels - 1) / channels
        each *= 2 if is_all_reduce else (local - 1) / local
        scale = channels * (self.ranks / self.steps if is_all_reduce else 1)
        heads = comm.collnet.channels if comm.collnet and self.nodes > 1 else 32
        if (self.nodes == 1 or comm.collnet) and (is_all_reduce or local <= min(heads, 32)):
            yield "NVLS/Simple", 25 + (self.nodes > 1) * self._network_us(18), scale * min(each, graph.inter)
        if is_all_reduce and self.nodes > 1:
            each = min(each, graph.inter * (2 if self.nodes == 2 else 1), self.caps.nvls_tree[self.scale])
            if comm.gpu == "blackwell" and comm.cpu != "arm":
                each *= self._tree_share((*_TREE_TENTHS[2], 9))
            yield "NVLSTree/Simple", 25 + 2 * self.depth * self._network_us(20.9), scale * each

    def pat(self) -> Offers:
        if self.local == 1 and self.op in ("all_gather", "reduce_scatter"):
            yield "PAT/Simple", 8 + 4 * self.depth + 2.8 * self.ranks, 0.75 * self._total(self.comm.tree)
