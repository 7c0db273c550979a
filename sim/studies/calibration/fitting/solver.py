"""Fitting the continuous figures of one design to measured times, with little weight on spikes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from sim.base.types import Floats
from sim.studies.calibration.fitting.choices import Design
from sim.studies.calibration.fitting.parameters import Parameters
from sim.studies.calibration.fitting.series import Series
from sim.studies.calibration.fitting.terms import terms_of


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
