"""The least time that any algorithm needs on the nominal links: the bytes that cross a cut, over its rate.

A cut divides a grid into equal parts. Each part is a sub-grid that spans some of the axes, which are given
as a bit mask.
"""

from collections.abc import Iterator
from functools import lru_cache
from math import prod

import numpy as np

from sim.base.operations import EVEN_OPS, ROOTED_OPS
from sim.cluster.topologies import TOPOLOGIES
from sim.collectives.request import block_ends, true_block_bytes
from sim.collectives.schedule import Request
from sim.groups.shape import Shape, Units


def bound_us(request: Request, shape: Shape) -> float:
    """A lower bound, in µs, on any schedule of the request. Latency and the device's costs are left out."""
    if request.pairs or request.peer_bytes:
        return _listed_bound_us(request, shape)
    if request.rank_bytes:
        return _uneven_bound_us(request, shape)
    if request.op == "barrier":
        return 0.0
    if (key := (bound_us, request.op)) not in shape.derived:  # Quicker than to hash the shape.
        shape.derived[key] = _us_per_byte(request.op, shape)
    return float(request.size_bytes * shape.derived[key])


@lru_cache(maxsize=1024)
def _us_per_byte(op: str, shape: Shape) -> float:
    if shape.ranks == 1:
        return 0.0
    cuts = [(cut, shape.axes[0].switch_reduce) for cut in shape.cuts]
    if op in (*ROOTED_OPS, "send_recv", "scatter"):  # One part may be at work while the others are idle.
        cuts += [((Units(shape.ranks // ranks, ranks, rate),), False) for ranks, rate in _units(shape)]
    else:
        cuts += [_cut(shape, spanned) for spanned in _masks(op, shape)]
    return 1e6 * max(_s_per_byte(op, shape.ranks, *cut) for cut in cuts)


def _s_per_byte(op: str, ranks: int, cut: tuple[Units, ...], switch_reduces: bool) -> float:
    """The time, in seconds for each byte of the request, that the parts of a cut need."""
    parts = sum(some.units for some in cut)
    if parts == 1:
        return 0.0
    if op in ("all_gather", "reduce_scatter"):
        return max((1 - own / ranks) / rate for _, own, rate in cut)
    if op == "scatter":  # The root may be in any part.
        return min((1 - own / ranks) / rate for _, own, rate in cut)
    if op == "all_to_all":
        return max(own * (1 - own / ranks) / rate for _, own, rate in cut)
    once = 1 / min(some.bytes_per_s for some in cut)
    if op != "all_reduce" or switch_reduces:
        return once
    # If only ranks add, each element goes from part to part 2·(parts − 1) times, wherever it is summed.
    return max(once, 2 * (parts - 1) / sum(units * rate for units, _, rate in cut))


def _masks(op: str, shape: Shape) -> list[int]:
    """The cuts to try: all of them, or for an all-to-all those round a unit and those across one level."""
    bits = [1 << index for index, size in enumerate(shape.sizes) if size > 1]
    every, masks = sum(bits), [0]
    if op == "all_to_all":
        return [mask for bit in bits for mask in (every & bit - 1, every ^ bit)]
    for bit in bits:
        masks += [mask | bit for mask in masks]
    return masks[:-1]


def _cut(shape: Shape, spanned: int) -> tuple[tuple[Units], bool]:
    """The parts that span these axes, and whether a switch between them can add."""
    ranks = prod(size for index, size in enumerate(shape.sizes) if spanned >> index & 1)
    networks = list(_ways_out(shape, spanned))
    rate = ranks * sum(shape.axes[tiers[0]].inbound_bytes_per_s for tiers in networks)
    rate += 0 if spanned & 1 else ranks * _idle_detour_bytes_per_s(shape, networks)
    reduces = any(shape.axes[index].switch_reduce for tiers in networks for index in tiers)
    return (Units(shape.ranks // ranks, ranks, rate),), reduces


def _idle_detour_bytes_per_s(shape: Shape, ways: list[list[int]]) -> float:
    """The rate of a port that leads from rank to rank within a mesh, unless `ways` counts it already."""
    if not shape.detour_bytes_per_s or shape.sizes[0] == 1 or any(1 in tiers for tiers in ways):
        return 0.0
    return shape.detour_bytes_per_s


def _ways_out(shape: Shape, spanned: int) -> Iterator[list[int]]:
    """For each network that leads out of a part, the tiers that do. All of them use the first one's links."""
    sizes = shape.sizes
    lacking = next(index for index, size in enumerate(sizes) if size > 1 and not spanned >> index & 1)
    for tiers in shape.networks:
        axis = shape.axes[tiers[0]]
        # A switch reaches every rank of another unit, so it also leads round an inner level. Rails do not.
        on_own_rails = axis.rails and axis.nics == prod(sizes[: tiers[0]])
        goes_round = TOPOLOGIES[axis.topology].switched and lacking < tiers[0] and not on_own_rails
        for at, index in enumerate(tiers):
            if goes_round or not spanned >> index & 1:
                yield tiers[at:]
                break


def _units(shape: Shape) -> list[tuple[int, float]]:
    """The ranks of each unit of inner levels, from one rank up, and the greatest B/s into or out of it."""
    found = []
    for index, size in enumerate(shape.sizes):
        if size > 1:
            ranks, ways = prod(shape.sizes[:index]), list(_ways_out(shape, (1 << index) - 1))
            detour = 0 if index else _idle_detour_bytes_per_s(shape, ways)
            found.append((ranks, detour + sum(peak_bytes_per_s(shape, tiers[0], ranks) for tiers in ways)))
    return found


def peak_bytes_per_s(shape: Shape, index: int, ranks: int) -> float:
    """The greatest rate, in B/s, into `ranks` of one unit on an axis, while the unit's others are idle."""
    axis = shape.axes[index]
    sharers = prod(shape.sizes[:index]) if TOPOLOGIES[axis.topology].switched else ranks
    return axis.inbound_bytes_per_s * sharers


def _uneven_bound_us(request: Request, shape: Shape) -> float:
    """A unit's own blocks cross its edge one way, and all the others the other way."""
    sizes = true_block_bytes(request, shape.ranks)
    # Between equal parts, as many bytes cross a cut as with equal blocks.
    even_bytes = shape.ranks * int(sizes.min()) if shape.cuts else request.size_bytes
    times_us = [even_bytes * _us_per_byte(EVEN_OPS[request.op], shape)]
    for unit, rate in _units(shape):
        own_bytes = sizes.reshape(-1, unit).sum(axis=1)
        times_us.append(1e6 * int(max(own_bytes.max(), request.size_bytes - own_bytes.min())) / rate)
    return max(times_us)


def _listed_bound_us(request: Request, shape: Shape) -> float:
    sizes = true_block_bytes(request, shape.ranks)
    source, target = block_ends(request, shape.ranks)
    times = [0.0]
    for unit, rate in _units(shape):
        crossing = sizes * (source // unit != target // unit)
        times += [np.bincount(end // unit, crossing).max() / rate for end in (source, target)]
    return 1e6 * float(max(times))
