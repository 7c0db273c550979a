"""The model that is fitted: its parameters, their priors, and each measured row's time as sums over them.

The parameters are places in one vector of logarithms. A prior is a spread in the logarithm: 0.1 says
"within about 10 %", and 1 says "within about a factor of e".
"""

from collections.abc import Iterator, Sequence
from math import log, prod
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sim.base.operations import ROOTED_OPS, SHARDED_OPS
from sim.base.types import Floats, Ints
from sim.base.units import MIB
from sim.calibration.design import INNER, OUTER, Design, Method, paths_of
from sim.calibration.series import Series, links_of, rank_bytes_per_us
from sim.cluster.migration import chain_overlap, ring_load
from sim.collectives.algorithm import Algorithm

KNOTS = np.arange(6, 33)
"""log₂ of the transfer sizes at which an efficiency curve has its points."""

ASSUMED_LATENCY_US = (1.0, 5.0)
ASSUMED_PORT_BYTES_PER_US = 25e3
ASSUMED_OVERHEAD_US, ASSUMED_OVERHEAD_AT_MOST_US = 30.0, 300.0
ASSUMED_NOTIFY_US = 0.03

_FIXED, _FREE = 0.01, 2.0
_SLOPE, _BEND = 0.6, 0.15
_OP_SLOPE, _OP_BEND = 0.3, 0.12
_TINY_BYTES = 128
"""Below this, a transfer's fixed cost counts as latency and no longer as lost efficiency."""
_SCALING_TREND = 0.4
"""How much of its gain from the last doubling of members a switch gains from the next."""


def knot_position(transfer_bytes: Floats) -> Floats:
    """Where sizes lie among the `KNOTS`, as indices with a fraction."""
    positions: Floats = np.clip(np.log2(transfer_bytes) - KNOTS[0], 0, len(KNOTS) - 1)
    return positions


class Parameters:
    """A transfer's time per byte is the product of `slowness`, both curves, `scaling` and `unaligned`.

    An array's indices are the level, the operation, and the knot or number of members, where it has them.
    """

    def __init__(self, series: Sequence[Series], design: Design) -> None:
        self.ops = sorted({one.op for one in series})
        widths = sorted({one.ranks_per_node for one in series} - {1}) or [2]
        nodes = sorted({one.nodes for one in series} - {1} | {2})
        self._has_trend = design.topology == "switch" and len(widths) > 1 and widths[-1] < 8
        self.members = (widths + [2 * widths[-1]] * self._has_trend, nodes + [4] * (nodes == [2]))
        """The measured numbers of members, and a next one where it is expected to differ."""

        self.count, ops = 0, len(self.ops)
        self.slowness, self.unaligned, self.latency = self._new(2), self._new(2), self._new(2)
        self.curve, self.op_curve = self._new(2, len(KNOTS)), self._new(2, ops, len(KNOTS))
        self.scaling = [self._new(ops, len(members)) for members in self.members]
        self.launch, self.floor, self.notify = self._new(ops), self._new(ops), self._new(1)
        self.has_notify = design.topology == "mesh" and len(widths) > 1
        """A cost for each peer shows only where their number varies."""

        self.expected = np.zeros(self.count)
        """Where the fit starts, and where a figure stays if the data says nothing of it."""
        self.precision = np.zeros((self.count, self.count))
        """Straying from `expected` by d costs d·precision·d."""
        self._expect_links(series, design)
        self._expect_smooth_curves()
        self._expect_even_scaling(design)
        self._expect_overheads(series)

    def _new(self, *shape: int) -> Ints:
        self.count += prod(shape)
        return np.arange(self.count - prod(shape), self.count).reshape(shape)

    def _believe(self, spread: float | Floats, places: Ints, weights: Sequence[float] = (1,)) -> None:
        """That each weighted sum of neighbours along the last axis strays by about `spread`."""
        if places.shape[-1] >= len(weights):
            windows = sliding_window_view(places, len(weights), axis=-1)
            terms = np.outer(weights, weights) / np.asarray(spread)[..., None, None] ** 2
            np.add.at(self.precision, (windows[..., :, None], windows[..., None, :]), terms)

    def _expect_links(self, series: Sequence[Series], design: Design) -> None:
        topology = design.topology
        within = [one.bus_bytes_per_us / links_of(topology, one.ranks) for one in series if one.nodes == 1]
        between = [
            one.bus_bytes_per_us / one.ranks_per_node / design.two_node_gain
            for one in series
            if one.nodes > 1
        ]
        unseen = rank_bytes_per_us(series) / links_of(topology, self.members[INNER][-1])
        rates = max(within, default=unseen), max(between, default=ASSUMED_PORT_BYTES_PER_US)
        self.expected[self.slowness] = -np.log(rates)
        self.expected[self.latency] = np.log(ASSUMED_LATENCY_US)
        self._believe(_FREE, self.slowness)
        self._believe(1.0, self.latency)
        self._believe(0.5, self.unaligned)
        seen = self.curve if within else self.curve[OUTER:]
        self.expected[seen] = np.log1p(design.half_rate_bytes / (2.0**KNOTS + _TINY_BYTES))
        if not within:  # Nothing tells the levels apart, so the network accounts for all that was seen.
            for places in (self.slowness[:1], self.curve[INNER], self.op_curve[INNER], self.scaling[INNER]):
                self._believe(_FIXED, places)
            # A rooted operation crosses a node's links twice, and not while it is on the network.
            self.expected[self.op_curve[INNER, [op in ROOTED_OPS for op in self.ops]]] = -log(4)

    def _expect_smooth_curves(self) -> None:
        levelling_off = np.interp(KNOTS[1:], [22, 28], [1.0, 0.1])
        for places, slope, bend in ((self.curve, _SLOPE, _BEND), (self.op_curve, _OP_SLOPE, _OP_BEND)):
            self._believe(slope * levelling_off, places, (1, -1))
            self._believe(bend, places, (1, -2, 1))
        self._believe(_FIXED, self.curve[:, -1:])
        # Operations that run round the same rings reach much the same rate.
        self._believe(
            np.array([[0.07 if op in SHARDED_OPS else 0.4] for op in self.ops]), self.op_curve[..., -1:]
        )

    def _expect_even_scaling(self, design: Design) -> None:
        for level, scaling in enumerate(self.scaling):
            self._believe(_FIXED, scaling[:, -1:])
            spreads = np.full((len(self.ops), scaling.shape[1] - 1), 0.15)
            if level == OUTER and "all_reduce" in self.ops:
                spreads[self.ops.index("all_reduce"), 0] = 0.5  # Libraries have a shortcut for two nodes.
                self.expected[scaling[self.ops.index("all_reduce"), 0]] = -log(design.two_node_gain)
            self._believe(spreads, scaling, (1, -1))
        if self._has_trend:
            self._believe(_FIXED, self.scaling[INNER][:, -3:], (_SCALING_TREND, -1 - _SCALING_TREND, 1))

    def _expect_overheads(self, series: Sequence[Series]) -> None:
        self.expected[self.notify] = log(ASSUMED_NOTIFY_US if self.has_notify else 1e-9)
        self._believe(3.0, self.notify)
        has_small_rows = any(one.sizes_bytes[0] <= MIB for one in series)
        at_most_us = ASSUMED_OVERHEAD_AT_MOST_US if has_small_rows else ASSUMED_OVERHEAD_US
        least_us = min(at_most_us, *(one.times_us.min() for one in series))
        for places, expected_us, spread in ((self.launch, least_us / 2, 1.5), (self.floor, least_us, 1.0)):
            self.expected[places] = log(expected_us)
            together_and_apart = spread**2 + 0.7**2 * np.eye(len(places))
            self.precision[np.ix_(places, places)] += np.linalg.inv(together_and_apart)


class Terms(NamedTuple):
    """An entry for each kind of step on each of a row's two paths."""

    path: Ints
    """Twice the row, plus one on its outer path."""
    level: Ints
    op: Ints
    """Among the parameters' operations."""
    steps: Floats
    notifies: Floats
    transfer_bytes: Floats
    load_bytes: Floats
    """All that passes through the busiest link in these steps."""
    ring_load: Floats
    scaling: Ints
    """The place of its scaling among the parameters."""
    places: Ints
    weights: Floats
    """The logarithm of the time per byte is the sum of these, times the parameters at `places`."""


def terms_of(series: Sequence[Series], design: Design, parameters: Parameters) -> Terms:
    parts, first_row = list[Terms](), 0
    for one in series:
        parts += _terms_of_series(one, first_row, design, parameters)
        first_row += len(one.times_us)
    return Terms(*map(np.concatenate, zip(*parts, strict=True)))


def _terms_of_series(one: Series, first_row: int, design: Design, parameters: Parameters) -> Iterator[Terms]:
    outer_load = ring_load(design.ring_traffic, one.op, one.nodes, one.ranks_per_node)
    chain_overlaps = np.array(
        [chain_overlap(one.op, n) if design.has_rings else 1 for n in (one.ranks_per_node, one.nodes)]
    )
    for algorithm, rows in _rows_by_algorithm(one, design.methods[one.op]):
        for side, path in enumerate(
            paths_of(algorithm, one.op, design.topology, one.nodes, one.ranks_per_node)
        ):
            level = np.tile(path.level.astype(np.int64), len(rows))
            transfer_bytes = np.outer(one.sizes_bytes[rows], path.fraction).ravel()
            yield Terms(
                np.repeat(2 * (first_row + rows) + side, len(path.level)),
                level,
                np.full(len(level), parameters.ops.index(one.op)),
                np.tile(path.steps, len(rows)),
                np.tile(path.notifies, len(rows)),
                transfer_bytes,
                np.tile(path.load, len(rows)) * transfer_bytes / chain_overlaps[level],
                np.where(level == OUTER, outer_load, 1.0),
                *_factors(one, level, transfer_bytes, design, parameters),
            )


def _rows_by_algorithm(one: Series, method: Method) -> list[tuple[Algorithm, Ints]]:
    rows = np.arange(len(one.sizes_bytes))
    if not method.overlap or one.nodes == 1 or one.ranks_per_node == 1:
        return [(method.usual, rows)]
    large = one.sizes_bytes >= method.overlap.min_bytes_per_rank * one.ranks
    parts = (method.usual, rows[~large]), (method.overlap.algorithm, rows[large])
    return [(algorithm, own) for algorithm, own in parts if len(own)]


def _factors(
    one: Series, level: Ints, transfer_bytes: Floats, design: Design, parameters: Parameters
) -> tuple[Ints, Ints, Floats]:
    op = parameters.ops.index(one.op)
    position = knot_position(transfer_bytes)
    knot = np.minimum(position.astype(np.int64), len(KNOTS) - 2)
    above, ones = position - knot, np.ones(len(level))
    by_level = [
        parameters.scaling[on][op, np.searchsorted(parameters.members[on], members)]
        for on, members in ((INNER, one.ranks_per_node), (OUTER, one.nodes))
    ]
    scaling = np.array(by_level)[level]
    unaligned = np.sign(transfer_bytes % design.alignment_bytes) if design.alignment_bytes else 0 * ones
    factors = [
        (parameters.slowness[level], ones),
        (parameters.curve[level, knot], 1 - above),
        (parameters.curve[level, knot + 1], above),
        (parameters.op_curve[level, op, knot], 1 - above),
        (parameters.op_curve[level, op, knot + 1], above),
        (scaling, ones),
        (parameters.unaligned[level], unaligned),
    ]
    places, weights = (np.stack(column, 1) for column in zip(*factors, strict=True))
    return scaling, places, weights
