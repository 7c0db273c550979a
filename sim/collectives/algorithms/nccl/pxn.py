"""All-to-all with PXN: a block moves inside its node to the receiver's rail, and then crosses the network."""

from functools import partial
from math import prod

import numpy as np

from sim.collectives.algorithms.nccl.communicator import Group
from sim.collectives.patterns import AllPairs, Shift
from sim.collectives.schedule import Exchange, Fork, Moves, Node, Replay, Serial


def waves_of(local: int) -> list[range]:
    """Blocks by how far their receiver's rail is ahead. One wave is sent while the next changes rail."""
    second = 1 + -(-local // 4)
    return [wave for wave in (range(1), range(1, min(second, local)), range(second, local)) if wave]


def all_to_all(group: Group, block_bytes: int) -> Node:
    nodes, local = group.comm.nodes, group.comm.ranks_per_node

    def step(wave: range, is_sent: bool) -> Node:
        axes, blocks = (group.between, len(wave)) if is_sent else (group.inside, nodes)
        pattern, label = (AllPairs(), "network") if is_sent else (Shift(tuple(wave)), "PXN")
        moves = partial(_moves, local, wave, is_sent)
        size_bytes, label = blocks * block_bytes, f"all_to_all ({label})"
        return Exchange(axes, pattern, size_bytes, 1, False, moves, label, True, pieces=blocks)

    waves = waves_of(local)
    overlapped: list[Node] = [
        Fork([step(wave, True), step(waves[at + 1], False)]) for at, wave in enumerate(waves[:-1])
    ]
    return Serial([*overlapped, step(waves[-1], True)])


def _moves(local: int, wave: range, is_sent: bool, replay: Replay) -> Moves:
    ranks = prod(replay.sizes)
    sender, ahead, far_node = (a.ravel() for a in np.meshgrid(range(ranks), wave, range(0, ranks, local)))
    rail = (sender + ahead) % local
    relay, receiver = sender // local * local + rail, far_node + rail
    source, target = (relay, receiver) if is_sent else (sender, relay)
    moving = source != target
    block = (sender * ranks + receiver)[moving]
    return Moves(source[moving], target[moving], block, 0 * block, replay.block_bytes[block])
