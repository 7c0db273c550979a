"""Choosing a design: start from the usual one, and change only what the data clearly prefers."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from math import sqrt

import numpy as np

from sim.base.units import KIB, MIB
from sim.studies.calibration.fitting.choices import (
    Design,
    Method,
    algorithms_with,
    inner_templates,
    overlaps_with,
    usual_method,
)
from sim.studies.calibration.fitting.series import Series, rank_bytes_per_us, ring_traffic, two_node_gain
from sim.studies.calibration.fitting.solver import Fit

FASTEST_ASSUMED_MESH_BYTES_PER_US = 200e3
FASTEST_ASSUMED_LINK_BYTES_PER_US = 100e3
HALF_RATE_BYTES = 256 * KIB


_Margin = Callable[[float], float]
"""From the usual design's loss, how much of it another must save."""


def _clearly(loss: float) -> float:
    return 0.2 * loss


def _by_far(loss: float) -> float:
    return 0.6 * loss


def _beyond_chance(loss: float) -> float:
    """For how the levels overlap. The curves can mimic most of that, so the right choice saves little."""
    return min(_clearly(loss), sqrt(loss))


def best_fit(series: Sequence[Series], topology: str) -> Fit:
    # Switched nodes come with libraries that run rings through every rank, and meshes with hierarchies.
    hierarchy = Design(topology, False, HALF_RATE_BYTES, {})
    rings = hierarchy._replace(
        has_rings=True, ring_traffic=ring_traffic(series), two_node_gain=two_node_gain(series)
    )
    usual = [rings, hierarchy] if topology == "switch" else [hierarchy, rings]
    if len({(one.nodes, one.ranks_per_node) for one in series if one.nodes > 1}) < 2:
        del usual[1]  # At one scale, rings look like slower links.
    fit = _best((_with_best_methods(series, design) for design in usual), _beyond_chance)
    textbook = hierarchy._replace(half_rate_bytes=0)
    fit = _best([fit, _with_best_methods(series, textbook)], _by_far)
    designs = [
        fit.design._replace(alignment_bytes=alignment_bytes) for alignment_bytes in _alignments(series)
    ]
    return _best([fit, *(Fit(series, design) for design in designs)])


def measured_topology(series: Sequence[Series]) -> str | None:
    """On a mesh a rank's bandwidth grows with its peers, and on a switch it does not. `None` if untold."""
    growths = []
    for op in {one.op for one in series} - {"send_recv"}:
        own = [one for one in series if one.op == op and one.nodes == 1]
        if len(own) > 1 and (size_bytes := min(own[0].sizes_bytes[-1], own[-1].sizes_bytes[-1])) >= 4 * MIB:
            few, many = own[0].up_to(size_bytes), own[-1].up_to(size_bytes)
            gain = many.bus_bytes_per_us / few.bus_bytes_per_us
            growths.append(np.log(gain) / np.log((many.ranks - 1) / (few.ranks - 1)))
    return ("mesh" if np.median(growths) > 0.5 else "switch") if growths else None


def assumed_topology(series: Sequence[Series]) -> str:
    """A switch's port is faster than a mesh's link, and than all of a rank's links together."""
    peers = max(one.ranks_per_node for one in series) - 1
    fastest = min(FASTEST_ASSUMED_MESH_BYTES_PER_US, peers * FASTEST_ASSUMED_LINK_BYTES_PER_US)
    return "mesh" if rank_bytes_per_us(series) < fastest else "switch"


def _with_best_methods(series: Sequence[Series], design: Design) -> Fit:
    """Each operation's method is chosen on its own rows; then all share one set of links."""
    ops = sorted({one.op for one in series})
    methods = {op: _best_method([one for one in series if one.op == op], design) for op in ops}
    return Fit(series, design._replace(methods=methods))


def _best_method(series: Sequence[Series], design: Design) -> Method:
    """Three choices in turn: within nodes, the overlap of the levels, and between nodes."""
    op = series[0].op
    fit_of = cache(lambda method: Fit(series, design._replace(methods={op: method})))

    def best_of(methods: Sequence[Method], margin: _Margin = _clearly) -> Method:
        return _best(map(fit_of, methods), margin).design.methods[op] if methods[1:] else methods[0]

    inners = {usual_method(inner, op): inner for inner in inner_templates(op, design.topology)}
    method = best_of(list(inners) if any(one.nodes == 1 for one in series) else list(inners)[:1])
    if all(one.nodes == 1 for one in series):
        return method
    inner = inners[method]
    overlaps = overlaps_with(inner, op, design.has_rings)
    method = best_of([method._replace(overlap=overlap) for overlap in overlaps], _beyond_chance)
    return best_of([method._replace(usual=algorithm) for algorithm in algorithms_with(inner, op)])


def _best(fits: Iterable[Fit], margin: _Margin = _clearly) -> Fit:
    usual, *others = fits
    best = min(others, key=lambda fit: fit.state.loss, default=usual)
    saved = usual.state.loss - best.state.loss
    return best if saved > margin(usual.state.loss) else usual


def _alignments(series: Sequence[Series]) -> list[int]:
    """The powers of two that divide some large blocks of a series and not others, one for each split."""
    blocks = [np.unique(one.sizes_bytes[one.sizes_bytes >= MIB * one.ranks]) / one.ranks for one in series]
    by_split: dict[tuple[int, ...], int] = {}
    for alignment_bytes in (1 << power for power in range(7, 21)):
        unaligned = tuple(np.count_nonzero(own % alignment_bytes) for own in blocks)
        if any(2 <= count <= len(own) - 2 for count, own in zip(unaligned, blocks, strict=True)):
            by_split.setdefault(tuple(map(int, unaligned)), alignment_bytes)
    return list(by_split.values())
