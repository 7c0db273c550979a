"""The steps of each of NCCL's algorithms, and how they drive the links."""

from collections.abc import Callable, Sequence
from functools import partial
from math import sqrt
from typing import NamedTuple

from sim.base.operations import ROOTED_OPS
from sim.collectives.algorithms.hierarchical import block_parts
from sim.collectives.algorithms.nccl import protocols
from sim.collectives.algorithms.nccl.communicator import Group
from sim.collectives.algorithms.nccl.protocols import Drive
from sim.collectives.algorithms.nccl.selector import CAPS
from sim.collectives.algorithms.nccl.stages import Stage, staged
from sim.collectives.algorithms.nccl.trees import uneven_trees, up_and_down
from sim.collectives.payload import Payload
from sim.collectives.schedule import Node, Request
from sim.collectives.templates import TEMPLATES
from sim.collectives.templates.channels import chains, ring_round
from sim.collectives.templates.chunked import Forest, pipelined
from sim.collectives.templates.double_tree import two_trees
from sim.collectives.templates.rounds import Rounds
from sim.collectives.templates.template import LineJob, rooted_rounds, rounds_of
from sim.groups.shape import Shape

_MOST_CHUNKS, _MOST_CHUNKS_PER_HOP = 32, 16
"""More chunks would save under a tenth of the time, and overlapping collectives are timed step by step."""
_HALVES = {"all_reduce": [True, False], "reduce_scatter": [True], "all_gather": [False]}


class Job(NamedTuple):
    request: Request
    shape: Shape
    group: Group
    algorithm: str
    protocol: str
    local_sums: bool
    """Whether the device charges for additions, which then follow each transfer."""

    @property
    def label(self) -> str:
        return f"{self.request.op} ({self.algorithm}/{self.protocol})"


class Plan(NamedTuple):
    body: Callable[[int], Node]
    """The steps for so many bytes of every block."""
    drive: Drive


def sliced(drive: Drive, step_bytes: float, slice_bytes: float, local: int, cards: int) -> Drive:
    """The drive of a step that streams so many bytes out of a rank, and out of a node over its cards."""
    slices = 1 + sqrt(step_bytes / slice_bytes)
    exposed = 1 / (1 + step_bytes / cards / protocols.WINDOW_BYTES)
    node_share = drive.node_share * (1 - protocols.RING_LOSS / max(local, 2))
    return Drive(drive.node_us * slices, drive.network_us * exposed, node_share, drive.network_share)


def ring(job: Job) -> Plan:
    request, shape, group = job[:3]
    op, ranks, local = request.op, shape.ranks, group.comm.ranks_per_node
    if op in ROOTED_OPS:
        return _chain(job)
    step_bytes, drive = request.size_bytes / ranks, protocols.RING[job.protocol]
    # A ring hides the network's latency behind the hops in a node, so it needs some of those.
    drive = drive._replace(network_us=max(drive.network_us, protocols.TREE[job.protocol].network_us / local))
    streamed = sliced(drive, step_bytes, protocols.SLICE_BYTES, local, group.rings.width)
    if job.protocol != "Simple":  # The flags travel with the data, so a slice needs no handshake.
        streamed = streamed._replace(node_us=drive.node_us)
    if group.is_mesh and local == ranks:  # Its rings together load every link as a direct exchange does.
        rounds = rounds_of(TEMPLATES["mesh"], op, ranks)
        return _flat(job, rounds, streamed._replace(node_us=streamed.node_us * (ranks - 1)))
    if group.rings.width == 1:
        return _flat(job, rounds_of(TEMPLATES["ring"], op, ranks), streamed)
    return _flat(job, [ring_round(group.rings, adds) for adds in _HALVES[op]], streamed)


def _chain(job: Job) -> Plan:
    request, shape, group = job[:3]
    local, nodes, ranks = group.comm.ranks_per_node, group.comm.nodes, shape.ranks
    drive = protocols.RING[job.protocol]
    drive = drive._replace(node_share=drive.node_share * (1 - protocols.RING_LOSS / max(local, 2)))
    if group.is_mesh and nodes == 1:
        rounds = rooted_rounds(TEMPLATES["mesh"], request.op, ranks, request.root, 1)
        return _flat(job, rounds, drive._replace(node_us=drive.node_us * (ranks - 1) / 2))
    return _forest(job, chains(group.rings, request.root), nodes - 1, drive)


def _forest(job: Job, forest: Forest, crossings: int, drive: Drive) -> Plan:
    """A pipeline through all the ranks, whose longest path has so many hops between nodes."""
    request, shape, depth = job.request, job.shape, forest.depth
    elements = request.size_bytes // request.element_bytes // shape.ranks
    chunks = max(min(_MOST_CHUNKS_PER_HOP * (depth - 1), request.size_bytes // forest.channels // 4096), 1)
    line = LineJob(request.op, shape, range(len(shape.axes)), shape.ranks, 0, 0, elements, chunks, 0)
    rounds = pipelined(forest, line)
    # Only the first chunk waits for the path's latency, so the steps, which all cost alike, share it.
    mean_us = (crossings * drive.network_us + (depth - crossings) * drive.node_us) / rounds[0].repeats
    node_us = drive.node_us * depth / rounds[0].repeats
    return _flat(job, rounds, drive._replace(node_us=node_us, network_us=mean_us))


def tree(job: Job) -> Plan:
    """Chains inside the nodes, one that ends at each rank, and two trees between the ranks of equal index."""
    group, drive = job.group, protocols.TREE[job.protocol]
    nodes = group.comm.nodes
    if job.shape.uneven and nodes > 1:
        return _forest(job, uneven_trees(group.rings), two_trees(nodes, None).depth, drive)
    return _inside_and_trees(job, *_chained(job, drive))


def _chained(job: Job, drive: Drive) -> tuple[str, Drive]:
    """The template and the drive of a node's chains."""
    if job.group.is_mesh:
        return "mesh", drive._replace(node_us=drive.node_us * (job.group.comm.ranks_per_node - 1))
    return "ring", drive


def nvls_tree(job: Job) -> Plan:
    return _inside_and_trees(job, "in_switch", _multicast(job))


def _inside_and_trees(job: Job, inside: str, drive: Drive) -> Plan:
    group, nodes = job.group, job.group.comm.nodes
    if nodes == 1:
        return _staged(job, _around(job, inside, []), 1, drive)
    depth = two_trees(nodes, None).depth
    chunks = _chunks(job, depth)
    up, down = up_and_down(nodes, chunks)
    between = [
        Stage(group.between, one, f"{way} {job.label}", depth) for way, one in (("up", up), ("down", down))
    ]
    return _staged(job, _around(job, inside, between), chunks, _first_chunk(drive, chunks))


def _first_chunk(drive: Drive, chunks: int) -> Drive:
    """In a node, later chunks follow the first without waiting for the whole path."""
    return drive._replace(node_us=drive.node_us / sqrt(chunks))


def nvls(job: Job) -> Plan:
    drive = _multicast(job)
    if job.group.comm.nodes > 1:
        return _inside_and_sharp(job, "in_switch", drive)
    slices = 1 + sqrt(job.request.size_bytes * job.shape.ranks / protocols.MULTICAST_SLICE_BYTES)
    rounds = rounds_of(TEMPLATES["in_switch"], job.request.op, job.shape.ranks)
    return _flat(job, rounds, drive._replace(node_us=drive.node_us * slices))


def _multicast(job: Job) -> Drive:
    comm, drive = job.group.comm, protocols.IN_SWITCH
    share = drive.node_share * CAPS[comm.gpu].nvls_efficiency / CAPS["hopper"].nvls_efficiency
    return drive._replace(node_share=share * min(8 / comm.ranks_per_node, 1) ** protocols.MULTICAST_FALL)


def collnet_chain(job: Job) -> Plan:
    return _inside_and_sharp(job, *_chained(job, protocols.TREE["Simple"]))


def collnet_direct(job: Job) -> Plan:
    return _inside_and_sharp(job, "mesh", protocols.TREE["Simple"])


def _inside_and_sharp(job: Job, inside: str, drive: Drive) -> Plan:
    between = _stages(job, "in_switch", job.request.op, job.group.between, job.group.comm.nodes)
    chunks = _chunks(job, 1)
    return _staged(job, _around(job, inside, between), chunks, _first_chunk(drive, chunks))


def pat(job: Job) -> Plan:
    """A binomial tree for every rank at once, which is Bruck's algorithm."""
    rounds = rounds_of(TEMPLATES["nb"], job.request.op, job.shape.ranks)
    return _flat(job, rounds, protocols.RING["Simple"]._replace(network_share=0.75))


PLANS = {
    "Ring": ring,
    "Tree": tree,
    "NVLS": nvls,
    "NVLSTree": nvls_tree,
    "CollNetChain": collnet_chain,
    "CollNetDirect": collnet_direct,
    "PAT": pat,
}


def _chunks(job: Job, depth: int) -> int:
    card_bytes = job.request.size_bytes / job.group.rings.width
    most = max(_MOST_CHUNKS, _MOST_CHUNKS_PER_HOP * depth)
    return max(min(round(sqrt(depth * card_bytes / protocols.CHUNK_BYTES)), most), 1)


def _stages(job: Job, template: str, op: str, axes: range, n: int) -> list[Stage]:
    where = "node" if axes == job.group.inside else "network"
    label = f"{where} {op} ({job.algorithm}/{job.protocol})"
    return [Stage(axes, one, label) for one in rounds_of(TEMPLATES[template], op, n)]


def _around(job: Job, template: str, between: list[Stage]) -> list[Stage]:
    """The stages between the nodes, after a reduce-scatter in each node and before an all-gather."""
    op, inside, local = job.request.op, job.group.inside, job.group.comm.ranks_per_node
    before = _stages(job, template, "reduce_scatter", inside, local) if op != "all_gather" else []
    after = _stages(job, template, "all_gather", inside, local) if op != "reduce_scatter" else []
    return [*before, *between, *after]


def _staged(job: Job, stages: Sequence[Stage], chunks: int, drive: Drive) -> Plan:
    return Plan(partial(staged, stages, job.shape.sizes, chunks, local_sums=job.local_sums), drive)


def _flat(job: Job, rounds: Rounds, drive: Drive) -> Plan:
    sizes = job.shape.sizes

    def body(block_bytes: int) -> Node:
        payload = Payload(block_bytes, 1, partial(block_parts, sizes, len(sizes), 0, block_bytes), True)
        return TEMPLATES["ring"].steps(rounds, range(len(sizes)), payload, job.label, not job.local_sums)

    return Plan(body, drive)
