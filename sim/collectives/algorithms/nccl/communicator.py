"""A group as NCCL sees it: its nodes, its cards, and the channels that NCCL's search would find."""

import re
from functools import lru_cache
from math import prod
from typing import NamedTuple

from sim.collectives.algorithms.nccl.selector import Communicator, Graph
from sim.collectives.templates import TEMPLATES
from sim.collectives.templates.node_rings import Channels
from sim.groups.shape import Shape

_NAMES = {"volta": "V100", "ampere": "A[0-9]", "hopper": "G?H[0-9]|MI", "blackwell": "G?B[0-9]"}
_NVLINK_GB_PER_S = {"volta": 120, "ampere": 240, "hopper": 370.8, "blackwell": 721.8}
"""What NCCL plans with for all the links of one GPU."""
_PLANNED_SHARE = 370.8 / 450
_PCIE_GB_PER_S = 64

_OLDER = (
    (40, 30, 20, 18, 15, 12, 10, 9, 7, 6, 5, 4, 3),
    (48, 30, 28, 24, 20, 18, 15, 12, 10, 9, 7, 6, 5, 4, 3),
)
_SEVERAL_NODES = (42, 40, 30, 24, 22, 20, 17.5, 15, 12, 6, 3)
_CHANNEL_RATES: dict[str, tuple[tuple[float, ...], ...]] = {
    "volta": _OLDER,
    "ampere": _OLDER,
    "hopper": ((60, 50, 40, 30, 24, 20, 15, 12, 11, 6, 3), (48, 45, *_SEVERAL_NODES)),
    "blackwell": ((90, 80, 70, 60, 50, 45, 40, 30, 24, 20, 19, 18), (96, 86, 80, 48, 45.1, *_SEVERAL_NODES)),
}
"""The GB/s that the search tries for a channel: on one node, and on several."""


class Group(NamedTuple):
    comm: Communicator
    inside: range
    """The axes within a node. An uneven group has its one axis here if it lies in one node."""
    between: range
    """The axes between nodes."""
    rings: Channels
    is_mesh: bool
    """Whether the ranks of a node have a link for each pair, and no switch."""


@lru_cache(maxsize=256)
def group_of(shape: Shape) -> Group:
    machine, axes = shape.domains, shape.axes
    split = sum(axis.name in machine.inside for axis in axes)
    inside, between = range(split), range(split, len(axes))
    local, nodes = prod(shape.sizes[:split]), prod(shape.sizes[split:])
    rings = Channels.single(shape.ranks)
    if nodes > 1 and shape.uneven:
        rings = Channels.of_cards(shape.cards)
        nodes = sum(run.nodes for run in rings.runs)
        local = max(run.ranks for run in rings.runs)
    elif nodes > 1:
        rings = Channels.of_nodes(nodes, local, axes[split].cards)
    spanned = [axis for axis in axes[:split] if axis.size > 1]
    is_mesh = len(spanned) == 1 and spanned[0].topology == "mesh" and not shape.uneven
    if nodes > 1 and machine.has_mesh:
        rings = Channels(tuple(run._replace(zigzag=True) for run in rings.runs))

    def adds(line: range) -> bool:
        is_line = prod(shape.sizes[line.start : line.stop]) > 1
        return is_line and not TEMPLATES["in_switch"].why_not(shape, line)

    has_sharp = not shape.uneven and adds(between)
    comm = _communicator(shape, nodes, local, rings.width, adds(inside), has_sharp)
    return Group(comm, inside, between, rings, is_mesh)


def _generation(gpu: str | None, link_gb_per_s: float, has_nvls: bool) -> str:
    """By the GPU's name, or else by its links. Only Hopper and later have switches that add."""
    by_links = "blackwell" if link_gb_per_s > 675 else "hopper" if link_gb_per_s > 375 else "ampere"
    name = next((name for name, start in _NAMES.items() if re.match(start, gpu or "", re.I)), by_links)
    return "hopper" if has_nvls and name in ("volta", "ampere") else name


def _communicator(
    shape: Shape, nodes: int, local: int, cards: int, has_nvls: bool, has_sharp: bool
) -> Communicator:
    machine = shape.domains
    link, nic = machine.inside_bytes_per_s / 1e9, machine.card_bytes_per_s / 1e9
    gpu = _generation(machine.gpu, link, has_nvls)
    is_recent = gpu in ("hopper", "blackwell")
    total = min(_NVLINK_GB_PER_S[gpu], _PLANNED_SHARE * link if local > 1 else 1e9)
    rates = _CHANNEL_RATES[gpu][nodes > 1]

    def fitting(most: float) -> float:
        return next((rate for rate in rates if rate <= most * (1 + 1e-9)), most)

    def graph(channels: int, intra: float, inter: float) -> Graph:
        return Graph.model_construct(channels=channels, intra=intra, inter=inter)

    if nodes == 1:
        rate, nic = fitting(total), float("inf")
        count = int(total / rate + 1e-9)
    else:
        rate = fitting(min(nic, total))
        count = min(cards, 32, int(total / rate) + 1)
    if rate >= 25 and count <= 16 and not (is_recent and rate < 50 and count > 4):
        count, rate = 2 * count, rate / 2
    tree_rate = rate
    if nodes > 1 and local > 1:
        tree_rate = max(rate, fitting(min(2 * rate, total * local / (local - 1) / count)))
    heads = min(local if nodes == 1 else cards, 32)
    head_rate = fitting(min(total / (heads + 1), nic))
    channels = min(64, 2 * count)
    return Communicator.model_construct(
        gpu=gpu,
        cpu="arm" if re.match("G[HB]", machine.gpu or "", re.I) else "intel",
        nodes=nodes,
        ranks_per_node=local,
        nvlink=link > _PCIE_GB_PER_S or local == 1,
        nvswitch=all(axis.topology == "switch" for axis in shape.axes if axis.name in machine.inside),
        same_channels=count == 1 or nodes == 1,
        ring=graph(count, rate, rate),
        tree=graph(count, tree_rate, rate),
        nvls=graph(heads, head_rate, fitting(min(2 * head_rate, nic))) if has_nvls else None,
        collnet=graph(cards, fitting(min(2 * nic, total / cards)), fitting(nic)) if has_sharp else None,
        channels=channels * (2 if is_recent and nodes > 1 and rate > 45 and channels < 16 else 1),
    )
