"""The first layer: a machine's rates, latencies and launch, fitted through its library's schedules.

A time is nearly a weighted sum of what each figure costs. The engine gives the weights, by timing each
schedule again with one figure changed. The sum is solved, the library chooses anew, and so on.
"""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

import numpy as np

from sim.base.types import Floats
from sim.base.units import GIB, KIB, MIB
from sim.calibration.figures import Figure, figures_of, slowed
from sim.calibration.measurements.readings import Point
from sim.calibration.series import Series
from sim.calibration.timing import Timing, request_of
from sim.cluster.calibration import LARGE_BYTES
from sim.cluster.cluster import Cluster
from sim.collectives.bounds import bound_us

# A spread is one of logarithms: 0.1 says "within about 10 %", and 1 says "within about a factor of e".
ROW_SPREADS = {MIB: 0.3, 16 * MIB: 0.15, 256 * MIB: 0.05}
"""How closely the physics alone can follow a row, by its size."""
NODE_RATE_SPREAD, NETWORK_RATE_SPREAD, OVERHEAD_SPREAD = 0.1, 0.7, 1.0
"""How far the machines of one kind lie from their preset."""
PAIR_DOUBT = 3.0

_SAMPLED_SIZES = (1024 * GIB, 32 * MIB, 8 * KIB, 256 * MIB, MIB, 4 * MIB, GIB, 128 * KIB, 64 * MIB, 256)
"""In the order in which they are taken from each series."""
_LEAST_PER_SERIES = 3
_STEP = 0.002
_SETTLED = 0.02
_MOST_LOG = 12.0
_USUAL_SHARE = 0.85
"""Of a link's rate that large transfers reach. It only places the start."""


class Sample(NamedTuple):
    """The rows that the physics is fitted to."""

    points: list[Point]
    times_us: Floats
    spreads: Floats


def sample_of(series: Sequence[Series], most_rows: int) -> Sample:
    """Rows spread evenly over the series, and over the sizes within each."""
    count = min(len(series), most_rows // _LEAST_PER_SERIES)
    by_scale = sorted(series, key=lambda one: (one.nodes, one.ranks_per_node))
    points, times_us = [], []
    for at in np.linspace(0, len(series) - 1, count).round().astype(int):
        one = by_scale[at]
        nearest = [int(np.abs(np.log(one.sizes_bytes / size)).argmin()) for size in _SAMPLED_SIZES]
        for index in list(dict.fromkeys(nearest))[: most_rows // count]:
            points.append(one.point(index))
            times_us.append(one.times_us[index])
    sizes = np.log([point.size_bytes for point in points])
    spreads = np.interp(sizes, np.log([*ROW_SPREADS]), [*ROW_SPREADS.values()])
    return Sample(points, np.array(times_us), spreads)


def _doubts(machine: Cluster, points: Sequence[Point]) -> Floats:
    """Factors on the rows' spreads. The two dies of a chip are a case apart, and count for less."""
    first = machine.levels[0]
    has_pairs = machine.levels_in_node > 1 and (first.topology, first.size) == ("mesh", 2)
    return np.array(
        [PAIR_DOUBT if has_pairs and point.ranks_per_node == point.ranks == 2 else 1.0 for point in points]
    )


class Fit:
    """A machine's figures, as logarithms of their cost relative to the machine's own."""

    def __init__(
        self, machine: Cluster, sample: Sample, known_rates: bool, start: Floats | None = None
    ) -> None:
        """With `known_rates`, the links within a node are believed to be near the machine's own."""
        self.machine, self.figures = machine, figures_of(machine)
        self.sample = sample._replace(spreads=sample.spreads * _doubts(machine, sample.points))
        self._spreads = np.array([self._spread(figure, known_rates) for figure in self.figures])
        self.logs = self._start() if start is None else start
        self._timing = Timing(self.cluster)
        self.errors = self._errors(self._timing)
        """The logarithm of the simulated over the measured time, for each row."""
        self.shares = np.zeros((len(sample.points), len(self.figures)))
        """The share of each row's time that each figure accounts for."""
        self._is_settled = False

    @property
    def cluster(self) -> Cluster:
        return slowed(self.machine, self.figures, self.logs)

    @property
    def loss(self) -> float:
        """The negative logarithm of how likely the rows and the figures are, but for a constant."""
        return self._loss(self.errors, self.logs)

    def improve(self, rounds: int) -> "Fit":
        for _ in range(rounds):
            if not self._is_settled:
                self._is_settled = not self._step()
        return self

    def uncertainties(self) -> Floats:
        """The spread of each figure that the rows leave, if nothing were known of it before."""
        weighted = self.shares / self.sample.spreads[:, None]
        vague = np.eye(len(self.figures)) / np.maximum(self._spreads, OVERHEAD_SPREAD) ** 2
        spreads: Floats = np.sqrt(np.diag(np.linalg.inv(weighted.T @ weighted + vague)))
        return spreads

    def _spread(self, figure: Figure, known_rates: bool) -> float:
        if not figure.is_rate:
            return OVERHEAD_SPREAD
        return NODE_RATE_SPREAD if known_rates and self._is_in_node(figure) else NETWORK_RATE_SPREAD

    def _is_in_node(self, figure: Figure) -> bool:
        return figure.levels[0] < self.machine.levels_in_node

    def _start(self) -> Floats:
        """The network starts as slow as the rows allow. A faster one could hide behind the node's links."""
        logs = np.zeros(len(self.figures))
        rates = [figure for figure in self.figures if figure.is_rate]
        large = [row for row in zip(*self.sample[:2], strict=True) if row[0].size_bytes >= LARGE_BYTES]
        for at, figure in enumerate(rates):
            alone = Timing(slowed(self.machine, rates, [-_MOST_LOG * (other != figure) for other in rates]))
            busy = [
                bound_us(request_of(point), alone.shape(point)) / time_us
                for point, time_us in large
                if alone.spans(point, figure.levels)
            ]
            if busy:
                slowest = log(_USUAL_SHARE / max(busy))
                logs[at] = min(slowest, 0) if self._is_in_node(figure) else slowest
        return logs.clip(-_MOST_LOG, _MOST_LOG)

    def _errors(self, timing: Timing) -> Floats:
        errors: Floats = np.log(
            [timing.time_us(point) for point in self.sample.points] / self.sample.times_us
        )
        return errors

    def _loss(self, errors: Floats, logs: Floats) -> float:
        """Cauchy's, so that a spike or a library's habit at one size counts for little."""
        rows = np.log1p((errors / self.sample.spreads) ** 2).sum()
        return float(rows + 4 * np.log1p((logs / self._spreads) ** 2 / 7).sum())

    def _step(self) -> bool:
        """Move to better figures. The result says whether they are still moving."""
        self.shares = self._shares()
        change = self._solve() - self.logs
        for logs in (self.logs + change, self.logs + change / 2):
            if np.abs(self.shares @ (logs - self.logs)).max() < _SETTLED / 10:
                break
            timing = Timing(slowed(self.machine, self.figures, logs))
            errors = self._errors(timing)
            if (gain := self.loss - self._loss(errors, logs)) > 0:
                self.logs, self._timing, self.errors = logs, timing, errors
                return gain > _SETTLED * len(errors)
        return False

    def _shares(self) -> Floats:
        points, timing = self.sample.points, self._timing
        times_us = np.exp(self.errors) * self.sample.times_us
        shares = np.zeros_like(self.shares)
        for at, figure in enumerate(self.figures):
            faster = Timing(slowed(timing.cluster, [figure], [-_STEP]))
            for row, point in enumerate(points):
                if not figure.levels or timing.spans(point, figure.levels):
                    shares[row, at] = (
                        log(times_us[row] / faster.time_us(point, timing.collective(point))) / _STEP
                    )
        shares = shares.clip(0, 1)
        shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
        return shares

    def _solve(self) -> Floats:
        """The best figures if the shares held: Gauss-Newton steps, with the loss as weights."""
        logs, rest = self.logs, 1 - self.shares.sum(axis=1)
        for step in range(40):
            parts = self.shares * np.exp(logs - self.logs)
            totals = parts.sum(axis=1) + rest
            errors, slopes = self.errors + np.log(totals), parts / totals[:, None]
            # Wide spreads at first let all rows pull, so that the fit does not settle on the nearest few.
            weights = 1 / (self.sample.spreads**2 + errors**2 * min(step / 10, 1))
            prior = 4 / (7 * self._spreads**2 + logs**2)
            curvature = slopes.T @ (weights[:, None] * slopes) + np.diag(prior)
            change = np.linalg.solve(curvature, slopes.T @ (weights * errors) + prior * logs)
            logs = (logs - change / max(np.abs(change).max(), 1)).clip(-_MOST_LOG, _MOST_LOG)
            if step > 10 and np.abs(change).max() < 1e-3:
                break
        return logs
