"""`nccl`: the algorithm and protocol that NCCL would choose, as a schedule."""

from dataclasses import replace

from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.loops import looped
from sim.collectives.algorithms.nccl import protocols, pxn
from sim.collectives.algorithms.nccl.communicator import group_of
from sim.collectives.algorithms.nccl.plans import PLANS, Job, Plan, sliced
from sim.collectives.algorithms.nccl.selector import CHOSEN_OPS, estimates_us
from sim.collectives.build import build_schedule, named
from sim.collectives.nccl_settings import allowed
from sim.collectives.schedule import Cost, Request, Schedule
from sim.groups.shape import Shape

_NEEDS = {
    "Tree": "an all_reduce",
    "NVLS": "all_reduce, all_gather or reduce_scatter, and `switch_reduce` in the node and on any network",
    "NVLSTree": "an all_reduce on equal nodes with several cards and `switch_reduce`",
    "CollNetChain": "an all_reduce on equal nodes of at most 8 ranks, and `switch_reduce` on the network",
    "CollNetDirect": "equal nodes of at most 8 ranks on a switch, and `switch_reduce` on the network",
    "PAT": "an all_gather or reduce_scatter with one rank in each node",
}
_MOST_AT_ONCE = 512
"""A larger uneven group takes its peers in turn, since all its pairs are too many to route in one step."""
_PEERS = 8
"""The ring's two neighbours, and three in each tree."""


def _choices_us(algorithm: Algorithm, request: Request, shape: Shape) -> dict[str, float]:
    """NCCL's estimate of every pair that the settings leave."""
    times_us = estimates_us(group_of(shape).comm, request.op, request.size_bytes)
    if algorithm.nccl_algo is None and algorithm.nccl_proto is None:
        return times_us
    names = allowed("nccl_algo", algorithm.nccl_algo, request.op)
    kinds = allowed("nccl_proto", algorithm.nccl_proto, request.op)
    pairs = {f"{name}/{kind}" for name in names for kind in kinds}
    return {pair: time_us for pair, time_us in times_us.items() if pair in pairs}


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    is_free = algorithm.nccl_algo is None and algorithm.nccl_proto is None
    if is_free or request.op not in CHOSEN_OPS or shape.ranks == 1 or _choices_us(algorithm, request, shape):
        return None
    available = _choices_us(named("nccl"), request, shape)
    names = allowed("nccl_algo", algorithm.nccl_algo, request.op)
    is_missing = len(names) == 1 and not any(pair.startswith(f"{names[0]}/") for pair in available)
    cause = (
        f"{names[0]} needs {_NEEDS[names[0]]}" if is_missing else "nccl_algo and nccl_proto leave no choice"
    )
    return f"{cause}; allow one of {', '.join(available)}, or pin one operation only, as in allreduce:Tree"


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    if shape.ranks == 1:
        return Schedule(request, shape, "nccl", (), 1, 0)
    if request.op == "barrier":  # NCCL has none, so frameworks all-reduce one element.
        return replace(
            build(named("nccl"), Request("all_reduce", 4, 4), shape, device, cost), request=request
        )
    if request.op not in CHOSEN_OPS:
        return _sends(request, shape, device, cost)
    times_us = _choices_us(algorithm, request, shape)
    choice = min(times_us, key=times_us.__getitem__)
    name, protocol = choice.split("/")
    job = Job(request, shape, group_of(shape), name, protocol, device.reduce_bytes_per_s is not None)
    body, drive = PLANS[name](job)
    if protocol == "LL":
        drive = drive._replace(
            network_share=drive.network_share / job.group.rings.width**protocols.HOST_SHARING
        )
    return _schedule(f"nccl {choice}", Plan(body, drive), request, shape, device)


def _schedule(name: str, plan: Plan, request: Request, shape: Shape, device: Device) -> Schedule:
    """One kernel runs all the channels, on the caller's stream."""
    notifies = 2 * min(shape.ranks - 1, _PEERS)
    schedule = looped(name, request, shape, device, lambda _, size: plan.body(size), 0, notifies)
    schedule.protocol = protocols.protocol_of(shape.domains, plan.drive)
    return schedule


def _sends(request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    """The operations that NCCL performs as a group of sends and receives."""
    group = group_of(shape)
    nodes, local = group.comm.nodes, group.comm.ranks_per_node
    drive = sliced(protocols.POINT_TO_POINT, request.size_bytes, protocols.SEND_SLICE_BYTES, local, local)
    if request.op == "all_to_all":
        peers = shape.ranks - local
        exposed = 1 / (1 + request.size_bytes / shape.ranks / protocols.WINDOW_BYTES)
        drive = drive._replace(
            network_us=protocols.POINT_TO_POINT.network_us + peers * protocols.PEER_US * exposed
        )
        if nodes > 1 and local > 1 and not (shape.uneven or request.peer_bytes):
            waves = len(pxn.waves_of(local))
            drive = drive._replace(node_us=drive.node_us / waves, network_us=drive.network_us / waves)
            return _schedule(
                "nccl PXN", Plan(lambda size: pxn.all_to_all(group, size), drive), request, shape, device
            )
    direct = named("flat", levels="mesh")
    if request.op == "all_to_all" and shape.uneven and shape.ranks > _MOST_AT_ONCE:
        direct = named("flat", levels="pairwise")
        drive = drive._replace(node_us=drive.node_us / shape.ranks, network_us=drive.network_us / shape.ranks)
    if request.op == "barrier":  # Programs use a tiny all-reduce for it.
        direct, drive = named("flat" if shape.uneven else "hierarchical", levels="nhr"), protocols.TREE["LL"]
    schedule = build_schedule(direct, request, shape, device, cost)
    schedule.algorithm, schedule.protocol = "nccl SendRecv", protocols.protocol_of(shape.domains, drive)
    return schedule
