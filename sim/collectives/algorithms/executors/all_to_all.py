"""The all-to-all of the 950, in which every rank sends straight to every other."""

from dataclasses import replace
from functools import partial

from sim.base.integers import ceil_div
from sim.cluster.device import Device
from sim.cluster.engines import ENGINES
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.all_to_all import all_to_all
from sim.collectives.algorithms.loops import looped
from sim.collectives.schedule import Node, Request, Schedule, map_exchanges
from sim.collectives.templates import TEMPLATES
from sim.collectives.templates.ascend950 import MOST_STEPS_IN_TURN
from sim.collectives.templates.detour import detoured
from sim.collectives.templates.template import Line
from sim.groups.shape import Shape

_MOST_PEERS_AT_ONCE = 512
"""Assumed: as many as the largest mesh that HCCL's vector cores serve. Further peers take turns."""


def direct_all_to_all(
    algorithm: Algorithm,
    request: Request,
    shape: Shape,
    device: Device,
    line: Line,
    weights: tuple[int, int] | None,
) -> Schedule:
    """`weights` divides each block between the mesh and the switch above it."""
    streams = max(min(line.template.streams(line.n), _MOST_PEERS_AT_ONCE), 1)
    turns = ceil_div(line.n - 1, streams)
    template = TEMPLATES["mesh"]
    if line.template.in_turn and line.n <= MOST_STEPS_IN_TURN:
        template, turns = TEMPLATES["pairwise"], 1
    direct = partial(all_to_all, request, shape, [line._replace(template=template)])

    def body(start_bytes: int, block_bytes: int) -> Node:
        steps = map_exchanges(direct(start_bytes, block_bytes), lambda one: replace(one, turns=turns))
        return detoured(steps, weights[0], sum(weights)) if weights else steps

    stages = ENGINES[algorithm.engine].stages
    streams, peers = (count * (2 if weights else 1) for count in (streams, line.n - 1))
    return looped(algorithm.name, request, shape, device, body, streams, 2 * (streams + peers), stages)
