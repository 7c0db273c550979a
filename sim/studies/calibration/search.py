"""Choosing a design: start from the usual one, and change only what the data clearly prefers."""

from collections.abc import Iterable, Sequence

import numpy as np

from sim.base.units import KIB, MIB
from sim.cluster.level import RING_OPS
from sim.studies.calibration.choices import Design, Method, inner_templates, methods_with
from sim.studies.calibration.series import Series, rank_bytes_per_us
from sim.studies.calibration.solver import Fit

FASTEST_ASSUMED_MESH_BYTES_PER_US = 200e3
HALF_RATE_BYTES = 256 * KIB

_CLEARLY_BETTER, _FAR_BETTER = 0.8, 0.4
"""The share of the usual design's loss that another must get below."""


def best_fit(series: Sequence[Series], topology: str) -> Fit:
    # Switched nodes come with libraries that run rings through every rank, and meshes with hierarchies.
    traffics = [_ring_traffic(series), 0.0] if topology == "switch" else [0.0, _ring_traffic(series)]
    if len({one.nodes for one in series} - {1}) < 2:  # On one node count, rings look like slower links.
        del traffics[1]
    usual = [Design(topology, traffic, HALF_RATE_BYTES, {}) for traffic in dict.fromkeys(traffics)]
    fit = _clearly_best(_with_best_methods(series, design) for design in usual)
    fit = _clearly_best([fit, _with_best_methods(series, Design(topology, 0.0, 0, {}))], _FAR_BETTER)
    designs = [
        fit.design._replace(alignment_bytes=alignment_bytes) for alignment_bytes in _alignments(series)
    ]
    return _clearly_best([fit, *(Fit(series, design) for design in designs)])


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
    """Switches within a node are faster than meshes."""
    return "mesh" if rank_bytes_per_us(series) < FASTEST_ASSUMED_MESH_BYTES_PER_US else "switch"


def _ring_traffic(series: Sequence[Series]) -> float:
    """That with which `pipeline` takes as long as a ring. Its step within the node makes up the rest."""
    across = [one for one in series if one.op in RING_OPS and one.nodes > 1]
    if not across:
        return 0.0
    most_ranks = max(one.ranks for one in across)
    bus_bytes_per_us = min(one.bus_bytes_per_us for one in across if one.ranks == most_ranks)
    return round(max(1 - bus_bytes_per_us / rank_bytes_per_us(series), 0.0), 2)


def _with_best_methods(series: Sequence[Series], design: Design) -> Fit:
    """Each operation's method is chosen on its own rows; then all share one set of links."""
    ops = sorted({one.op for one in series})
    methods = {op: _best_method([one for one in series if one.op == op], design) for op in ops}
    return Fit(series, design._replace(methods=methods))


def _best_method(series: Sequence[Series], design: Design) -> Method:
    op, has_rings = series[0].op, design.ring_traffic > 0

    def best_of(methods: Sequence[Method], is_measured: bool) -> int:
        if len(methods) == 1 or not is_measured:
            return 0
        fit = _clearly_best(Fit(series, design._replace(methods={op: method})) for method in methods)
        return methods.index(fit.design.methods[op])

    by_inner = [methods_with(inner, op, has_rings) for inner in inner_templates(op, design.topology)]
    methods = by_inner[best_of([own[0] for own in by_inner], any(one.nodes == 1 for one in series))]
    return methods[best_of(methods, any(one.nodes > 1 for one in series))]


def _clearly_best(fits: Iterable[Fit], share: float = _CLEARLY_BETTER) -> Fit:
    usual, *others = fits
    best = min(others, key=lambda fit: fit.state.loss, default=usual)
    return best if best.state.loss < share * usual.state.loss else usual


def _alignments(series: Sequence[Series]) -> list[int]:
    """The powers of two that divide some large blocks of a series and not others, one for each split."""
    blocks = [np.unique(one.sizes_bytes[one.sizes_bytes >= MIB * one.ranks]) / one.ranks for one in series]
    by_split: dict[tuple[int, ...], int] = {}
    for alignment_bytes in (1 << power for power in range(7, 21)):
        unaligned = tuple(np.count_nonzero(own % alignment_bytes) for own in blocks)
        if any(2 <= count <= len(own) - 2 for count, own in zip(unaligned, blocks, strict=True)):
            by_split.setdefault(tuple(map(int, unaligned)), alignment_bytes)
    return list(by_split.values())
