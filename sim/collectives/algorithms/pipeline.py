"""`pipeline`: a ring between servers, while each server's mesh spreads the block that came last.

The server is the innermost level of more than one rank, and the ring spans all the levels outside it.
"""

from functools import partial

import numpy as np

from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.hierarchical import CHUNKED_OPS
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
from sim.groups.shape import Shape


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    if request.op not in CHUNKED_OPS:
        return f"it is for {', '.join(CHUNKED_OPS)}; use hierarchical"
    return "the group is not a grid of the cluster's levels; use flat" if shape.uneven else None


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    inner = next((index for index, size in enumerate(shape.sizes) if size > 1), 0)
    members = shape.sizes[inner]
    halves = {"all_gather": [False], "reduce_scatter": [True], "all_reduce": [True, False]}[request.op]

    def body(start_bytes: int, block_bytes: int) -> Node:
        return Serial([_half(shape, inner, block_bytes, adds) for adds in halves])

    lines = [(TEMPLATES["mesh"], members), (TEMPLATES["ring"], shape.ranks // members)]
    return looped("pipeline", request, shape, device, body, lines)


def _half(shape: Shape, inner: int, block_bytes: int, adds: bool) -> Node:
    """The all-gather, or the reduce-scatter, which is the same run backwards."""
    members = shape.sizes[inner]
    servers = shape.ranks // members
    op = "reduce_scatter" if adds else "all_gather"

    def step(in_server: bool, first_age: int) -> Node:
        moves = partial(_moves, members, servers, in_server, first_age, adds)
        if in_server:
            label, peers = f"{shape.axes[inner].name} {op} (mesh)", members - 1
            exchange = Exchange(range(inner, inner + 1), AllPairs(), block_bytes, 1, adds, moves, label)
        else:
            label, peers = f"between servers {op} (ring)", 1
            ring = Shift((-1 if adds else 1,))
            exchange = Exchange(range(inner + 1, len(shape.axes)), ring, block_bytes, 1, adds, moves, label)
        return Serial([exchange, Local(peers * block_bytes, peers, True, label)]) if adds else exchange

    alone = step(True, servers - 1)
    if servers == 1:
        return alone
    first_age = servers - 2 if adds else 0
    together: Node = Repeat(Fork([step(False, first_age), step(True, first_age)]), servers - 1)
    return Serial([alone, together] if adds else [together, alone])


def _moves(members: int, servers: int, in_server: bool, first_age: int, adds: bool, replay: Replay) -> Moves:
    """Every rank passes on the block of its counterpart `age` servers back; or, with `adds`, is sent it."""
    age = first_age - replay.round if adds else first_age + replay.round
    ranks = members * servers
    rank = np.arange(ranks)
    peer = (rank + members) % ranks
    if in_server:
        rank = np.repeat(rank, members - 1)
        peer = rank - rank % members + (rank + np.tile(np.arange(1, members), ranks)) % members
    block = (rank - age * members) % ranks
    source, target = (peer, rank) if adds else (rank, peer)
    return Moves(source, target, block, 0 * block, replay.block_bytes[block])
