"""Finds the design and the parameters that best explain measured times, with little weight on spikes.

The search starts from the usual design, and changes only what the data clearly prefers.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from math import sqrt
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from sim.base.types import Floats
from sim.base.units import KIB, MIB
from sim.calibration.design import (
    Design,
    Method,
    algorithms_with,
    inner_templates,
    overlaps_with,
    usual_method,
)
from sim.calibration.model import Parameters, terms_of
from sim.calibration.series import Series, rank_bytes_per_us, ring_traffic, two_node_gain


class _Stage(NamedTuple):
    noise: float
    """Relative errors well above this count as spikes."""
    sharpness: float
    """Of the soft maximum, through which a path that is not yet the longest still has a gradient."""
    iterations: int


_STAGES = (_Stage(0.3, 6, 5), _Stage(0.1, 16, 5), _Stage(0.04, 100, 15))


class State(NamedTuple):
    """The rows' predictions under some values of the parameters."""

    values: Floats
    loss: float
    errors: Floats
    """The logarithm of predicted over measured, by row."""
    wire_shares: Floats
    latency_shares: Floats
    notify_shares: Floats
    """The part of its row's time that each term spends on the wire, in latency, and on notifies."""
    launch_shares: Floats
    floor_shares: Floats
    """By row."""


class Fit:
    """The best figures for a design. Designs are compared by their `state.loss`."""

    def __init__(self, series: Sequence[Series], design: Design) -> None:
        self.series, self.design = series, design
        self.parameters = Parameters(series, design)
        # Sparse throughout: threaded dense algebra on matrices this small crawls on a busy machine.
        self._precision = sparse.csc_array(self.parameters.precision)
        self._damped_precision = sparse.csc_array(self.parameters.precision + np.eye(self.parameters.count))
        self.terms = terms_of(series, design, self.parameters)
        self._log_times = np.log(np.concatenate([one.times_us for one in series]))
        ops = [self.parameters.ops.index(one.op) for one in series]
        self._ops = np.repeat(ops, [len(one.times_us) for one in series])
        values = self.parameters.expected
        for stage in _STAGES:
            self.state = self._descend(values, stage)
            values = self.state.values

    def spreads(self) -> Floats:
        """How far each parameter could stray and still fit the data, as a standard deviation."""
        curvature, _ = self._normal_equations(self.state, _STAGES[-1])
        covariance = _factored(curvature + self._precision).solve(np.eye(self.parameters.count))
        spreads: Floats = np.sqrt(np.diag(covariance))
        return spreads

    def _descend(self, values: Floats, stage: _Stage) -> State:
        """Gauss-Newton steps on reweighted errors, each shortened until it lowers the loss."""
        state = self._evaluate(values, stage)
        for _ in range(stage.iterations):
            curvature, gradient = self._normal_equations(state, stage)
            step = _factored(curvature + self._damped_precision).solve(gradient)
            step /= max(np.abs(step).max() / 2, 1)
            trials = (self._evaluate(state.values - step / 3**shortened, stage) for shortened in range(4))
            before, state = state, next((trial for trial in trials if trial.loss < state.loss), state)
            if state.loss > 0.998 * before.loss:
                break
        return state

    def _evaluate(self, values: Floats, stage: _Stage) -> State:
        parameters, terms = self.parameters, self.terms
        us_per_byte = np.exp((values[terms.places] * terms.weights).sum(axis=1))
        wire_us = terms.load_bytes * terms.ring_load * us_per_byte
        latency_us = terms.steps * np.exp(values[parameters.latency])[terms.level]
        notify_us = terms.notifies * np.exp(values[parameters.notify])
        paths_us = np.bincount(terms.path, wire_us + latency_us + notify_us).reshape(-1, 2)
        launch_us = np.exp(values[parameters.launch])[self._ops]
        rivals_us = np.column_stack(
            [paths_us + launch_us[:, None], np.exp(values[parameters.floor])[self._ops]]
        )
        shares = (rivals_us / rivals_us.max(axis=1, keepdims=True)) ** stage.sharpness
        shares /= shares.sum(axis=1, keepdims=True)
        errors = (shares * np.log(rivals_us)).sum(axis=1) - self._log_times
        strayed = values - parameters.expected
        loss = 2 * np.log1p((errors / stage.noise) ** 2 / 2).sum() + strayed @ (self._precision @ strayed)
        path_per_us = (shares / rivals_us)[:, :2]
        term_per_us = path_per_us.ravel()[terms.path]
        term_shares = term_per_us * wire_us, term_per_us * latency_us, term_per_us * notify_us
        return State(values, loss, errors, *term_shares, path_per_us.sum(axis=1) * launch_us, shares[:, 2])

    def _normal_equations(self, state: State, stage: _Stage) -> tuple[Any, Floats]:
        """The curvature of the rows' part of the loss, and the gradient of all of it."""
        parameters, terms = self.parameters, self.terms
        term_rows, rows = terms.path // 2, np.arange(len(state.errors))
        entries = [
            (
                term_rows.repeat(terms.places.shape[1]),
                terms.places,
                state.wire_shares[:, None] * terms.weights,
            ),
            (term_rows, parameters.latency[terms.level], state.latency_shares),
            (term_rows, parameters.notify.repeat(len(term_rows)), state.notify_shares),
            (rows, parameters.launch[self._ops], state.launch_shares),
            (rows, parameters.floor[self._ops], state.floor_shares),
        ]
        at, places, slopes = (np.concatenate(parts, axis=None) for parts in zip(*entries, strict=True))
        weights = (stage.noise**2 + state.errors**2 / 2) ** -0.5
        jacobian = sparse.csr_array((slopes * weights[at], (at, places)), shape=(len(rows), parameters.count))
        transposed = jacobian.T
        pull = self._precision @ (state.values - parameters.expected)
        return transposed @ jacobian, transposed @ (weights * state.errors) + pull


def _factored(curvature: Any) -> Any:
    return splu(
        curvature.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )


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
