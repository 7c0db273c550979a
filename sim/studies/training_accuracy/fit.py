"""Fitting an accelerator's five numbers to published runs, and testing them on runs that were left out."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from sim.base.errors import InputError
from sim.base.types import Floats
from sim.base.units import parse_time_us
from sim.studies.progress import SILENT, watched
from sim.studies.sweep.execute import Watcher
from sim.studies.training_accuracy.runs import PublishedRun
from sim.studies.training_accuracy.validate import (
    HELD_OUT,
    Table,
    datasets_of,
    errors_by_dataset,
    measured_s,
    read_runs,
)
from sim.workloads.training.accelerator import UNFITTED, Accelerator

_START = np.array([parse_time_us(v) if key == "kernel" else 1 / float(v) for key, v in UNFITTED.items()])
"""Times are nearly linear in these: the reciprocal of each efficiency, and the cost of a kernel."""
_LEAST = np.array([1, 1, 1, 1, 3])
"""No efficiency is above 1, and no kernel measured on an H200 took under 3 us."""
_STEP = 0.2
_SMALL_ERROR = 0.02
"""Errors beyond this count by their size and not its square, so that a noisy run does not pull."""
_PULL = np.array([0.01, 0.02, 0.07, 0.07, 0.004])
"""The error that is worth as much as doubling each number. Runs tell least about the middle ones."""


class Measured(NamedTuple):
    """A run whose time is known."""

    run: PublishedRun
    time_s: float
    dataset: str


class Fitter:
    """Simulates each run once with the unfitted numbers, and takes its slopes from its lower bound."""

    def __init__(self, rows: Sequence[Measured], watcher: Watcher = SILENT) -> None:
        self.rows, self._watcher = rows, watcher
        self._ratios = np.array(
            [row.run.time_s(_gpu(row, _START)) / row.time_s for row in watched(rows, watcher)]
        )
        self._slopes = np.array([_slopes(row) for row in rows]) * self._ratios[:, None]

    def numbers(self) -> dict[str, dict[str, Any]]:
        """Each accelerator's numbers, fitted to all its rows."""
        families = sorted({row.run.gpu.family for row in self.rows})
        return {family: _as_keys(self._fit(family, [True] * len(self.rows))) for family in families}

    def left_out_s(self, folds: Sequence[Hashable]) -> list[float]:
        """Each row's time in seconds, with numbers that were fitted without any row of its fold."""
        fits = {
            (family, fold): self._fit(family, [other != fold for other in folds])
            for family, fold in {
                (row.run.gpu.family, fold) for row, fold in zip(self.rows, folds, strict=True)
            }
        }
        return [
            row.run.time_s(_gpu(row, fits[row.run.gpu.family, fold]))
            for row, fold in zip(watched(self.rows, self._watcher), folds, strict=True)
        ]

    def _fit(self, family: str, kept: Sequence[bool]) -> Floats:
        """One family's numbers. Every data set has the same weight, however many rows it has."""
        used = [index for index, row in enumerate(self.rows) if kept[index] and row.run.gpu.family == family]
        sizes = Counter(self.rows[index].dataset for index in used)
        weights = np.array([1 / sizes[self.rows[index].dataset] for index in used])

        def residuals(numbers: Floats) -> Floats:
            errors = self._ratios[used] - 1 + self._slopes[used] @ (numbers - _START)
            softened = errors / (1 + (errors / _SMALL_ERROR) ** 2) ** 0.25
            return np.concatenate([np.sqrt(weights) * softened, _PULL * (numbers / _START - 1)])

        fitted: Floats = least_squares(residuals, _START, bounds=(_LEAST, 100)).x
        return fitted


def refit(table: Table, watcher: Watcher = SILENT) -> dict[str, Any]:
    """The fitted `numbers`, and the errors with each row's model, or its data set, left out of the fit."""
    frame, runs = read_runs(table)
    times_s = measured_s(frame)
    times_s = times_s.where(np.array([isinstance(run, PublishedRun) for run in runs]))
    rows = [
        Measured(run, time_s, dataset)
        for run, time_s, dataset in zip(runs, times_s, datasets_of(frame), strict=True)
        if isinstance(run, PublishedRun) and time_s > 0
    ]
    if not rows:
        raise InputError("no row has a time to fit to; add one", key="iteration_time_s")
    fitter, timed = Fitter(rows, watcher), frame[times_s.notna()]
    folds: list[list[Any]] = [[row.run.job.model for row in rows], [row.dataset for row in rows]]
    return {"numbers": fitter.numbers()} | {
        name: errors_by_dataset(timed.assign(predicted_s=fitter.left_out_s(fold)))
        for name, fold in zip(HELD_OUT, folds, strict=True)
    }


def _slopes(row: Measured) -> list[float]:
    """The relative change of the row's time for a unit change of each number."""
    start_s = row.run.bound_s(_gpu(row, _START))
    return [
        (row.run.bound_s(_gpu(row, _START + step)) / start_s - 1) / step.sum()
        for step in np.diag(_STEP * _START)
    ]


def _as_keys(numbers: Floats) -> dict[str, Any]:
    return {
        key: f"{number:.1f} us" if key == "kernel" else round(1 / number, 3)
        for key, number in zip(UNFITTED, numbers.tolist(), strict=True)
    }


def _gpu(row: Measured, numbers: Floats) -> Accelerator:
    return Accelerator.parse(row.run.gpu.written() | _as_keys(numbers))
