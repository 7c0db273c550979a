"""`pipeline`: a ring between servers, while each server's mesh spreads the block that came last.

The server is the innermost level of more than one rank, and the ring spans all the levels outside it.
"""

from functools import partial

import numpy as np

from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.loops import looped
from sim.collectives.patterns import AllPairs, Shift
from sim.collectives.schedule import (
    Cost,
    Exchange,
    Fork,
    Local,
    Moves,
    Node,
    Repeat,
    Replay,
    Request,
    Schedule,
    Serial,
)
from sim.collectives.templates import TEMPLATES
from sim.collectives.templates.rounds import check_steps
from sim.groups.shape import Shape


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    return "sizes per peer go straight from rank to rank; use flat" if request.peer_bytes else None


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    inner = next((index for index, size in enumerate(shape.sizes) if size > 1), 0)
    members = shape.sizes[inner]

    def body(start_bytes: int, block_bytes: int) -> Node:
        if request.op == "all_to_all":
            return _all_to_all(shape, inner, block_bytes)
        halves = {"all_gather": [False], "reduce_scatter": [True], "all_reduce": [True, False]}[request.op]
        return Serial([_half(shape, inner, block_bytes, adds) for adds in halves])

    mesh, servers = TEMPLATES["mesh"], shape.ranks // members
    ring = TEMPLATES["pairwise" if request.op == "all_to_all" else "ring"]
    streams = mesh.streams(members) + ring.streams(servers)
    notifies = mesh.notifies(members) + ring.notifies(servers)
    return looped("pipeline", request, shape, device, body, streams, notifies)


def _all_to_all(shape: Shape, inner: int, block_bytes: int) -> Node:
    """A rank sends each other server's blocks to its counterpart there, while it hands out the last ones."""
    members = shape.sizes[inner]
    servers = shape.ranks // members
    check_steps(2 * servers, f"an all_to_all pipeline of {servers:,} servers")

    def step(in_server: bool, distance: int) -> Exchange:
        moves = partial(_all_to_all_moves, members, servers, in_server, distance)
        if in_server:
            label = f"{shape.axes[inner].name} all_to_all (mesh)"
            return Exchange(range(inner, inner + 1), AllPairs(), block_bytes, 1, False, moves, label, True)
        axes, label = range(inner + 1, len(shape.axes)), "between servers all_to_all (pairwise)"
        size_bytes = members * block_bytes
        return Exchange(axes, Shift((distance,)), size_bytes, 1, False, moves, label, True, pieces=members)

    forks: list[Node] = [Fork([step(False, d), step(True, d - 1)]) for d in range(1, servers)]
    return Serial([*forks, step(True, servers - 1)])


def _all_to_all_moves(members: int, servers: int, in_server: bool, distance: int, replay: Replay) -> Moves:
    """The blocks for the server `distance` ahead of their sender's: to the counterpart, or on from it."""
    ranks = members * servers
    sender, place = np.divmod(np.arange(ranks * members), members)
    counterpart = (sender + distance * members) % ranks
    receiver = counterpart - counterpart % members + place
    source, target = (counterpart, receiver) if in_server else (sender, counterpart)
    source, target, block = (
        column[source != target] for column in (source, target, sender * ranks + receiver)
    )
    return Moves(source, target, block, 0 * block, replay.block_bytes[block])


def _half(shape: Shape, inner: int, block_bytes: int, adds: bool) -> Node:
    """The all-gather, or the reduce-scatter, which is the same run backwards."""
    members = shape.sizes[inner]
    servers = shape.ranks // members
    op = "reduce_scatter" if adds else "all_gather"

    mesh = range(inner, inner + 1), AllPairs(), f"{shape.axes[inner].name} {op} (mesh)"
    ring = range(inner + 1, len(shape.axes)), Shift((1,)), f"between servers {op} (ring)"

    def exchange(in_server: bool, first_age: int) -> Node:
        axes, pattern, label = mesh if in_server else ring
        moves = partial(_moves, members, servers, in_server, first_age, adds)
        return Exchange(axes, pattern, block_bytes, 1, adds, moves, label, adds_after_join=adds)

    def summed(steps: Node, arrivals: int) -> Node:
        """Mesh and ring bring terms of the same block, so they are added once both are through."""
        return (
            Serial([steps, Local(arrivals * block_bytes, arrivals, True, f"pipeline {op}")])
            if adds
            else steps
        )

    alone = summed(exchange(True, servers - 1), members - 1)
    if servers == 1:
        return alone
    first_age = servers - 2 if adds else 0
    both: Node = Fork([exchange(False, first_age), exchange(True, first_age)])
    together: Node = Repeat(summed(both, members), servers - 1)
    return Serial([alone, together] if adds else [together, alone])


def _moves(members: int, servers: int, in_server: bool, first_age: int, adds: bool, replay: Replay) -> Moves:
    """Every rank passes on the block of its counterpart `age` servers back; or, with `adds`, is sent it."""
    age = first_age - replay.round if adds else first_age + replay.round
    ranks = members * servers
    rank = np.arange(ranks)
    onward = -members if adds else members  # Sums flow against the copies, and the ring goes one way.
    peer = (rank + onward) % ranks
    if in_server:
        rank = np.repeat(rank, members - 1)
        peer = rank - rank % members + (rank + np.tile(np.arange(1, members), ranks)) % members
    block = (rank - age * onward) % ranks
    source, target = (peer, rank) if adds else (rank, peer)
    return Moves(source, target, block, 0 * block, replay.block_bytes[block])
