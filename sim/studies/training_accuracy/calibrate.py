"""Fits the factors of a software stack to its own training runs."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from sim.base.errors import InputError
from sim.base.files import collecting_inputs
from sim.base.outputs import Kind, guard, head_of
from sim.base.types import Floats
from sim.studies.progress import SILENT, watched
from sim.studies.sweep.execute import Watcher
from sim.studies.training_accuracy.fit import measured_runs
from sim.studies.training_accuracy.runs import PublishedRun
from sim.studies.training_accuracy.surrogate import Linear, Measured, shares_of
from sim.studies.training_accuracy.validate import Table
from sim.workloads.training.calibration import FACTORS, FORMAT, MAX_FACTOR, Calibration

_HEADING = "# Written by `omnipipe calibrate` from training runs. Use it as `training.calibration`.\n"

_PULLS = np.array([0.2, 0.15, 0.18, 0.18, 0.08, 0.1])
"""For each factor: one run's error that is worth as much as a factor of e from the common level."""
_LEVEL_PULL = 0.01
_LEAST = np.array([1 if name == "messages" else 1 / MAX_FACTOR for name in FACTORS])
_MOST = np.full(len(FACTORS), float(MAX_FACTOR))
_MAX_ROUNDS = 4
_SETTLED = 0.005
"""A round is the last if the simulation is this close, in the mean, to what the linear model foresaw."""
_MAX_LEFT_OUT = 50
_MAX_RATIO = 10


def _is_calibration(path: Path) -> bool:
    text = head_of(path)
    return text.startswith(_HEADING.encode()) and b"\ntraining:" not in text


CALIBRATION_FILE = Kind("a calibration that `omnipipe calibrate` wrote from training runs", _is_calibration)


def calibrate_iterations(
    table: Table, out: str | PathLike[str] | None = None, *, force: bool = False, watcher: Watcher = SILENT
) -> dict[str, Any]:
    """Fit a software stack to its runs, which are in the form that `validate_iterations` reads.

    The result is what `training.calibration` takes, and is also written to `out`. Runs with no time are
    left out. A timed run that cannot be built is left out too, and named under `fitted_to.notes`.
    """
    with collecting_inputs() as inputs:
        _, rows, notes = measured_runs(table)
    output = None if out is None else guard(out, CALIBRATION_FILE, inputs, force=force)
    factors = np.ones(len(FACTORS))
    ratios = before = _ratios(rows, factors, watcher)
    _refuse_implausible(rows, ratios)
    for _ in range(_MAX_ROUNDS):
        linear = Linear(factors, ratios, np.array([_shares(row.run, factors) for row in rows]))
        factors = fit_factors(linear, np.ones(len(rows))).round(3)
        ratios = _ratios(rows, factors, watcher)
        if np.abs(linear.errors(factors) + 1 - ratios).mean() < _SETTLED:
            break
    fitted_to = {
        "runs": len(rows),
        "gpus": sorted({row.run.gpu.base for row in rows}),
        "frameworks": sorted({row.run.job.recipe.framework for row in rows}),
        "error_before": _mean_error(before - 1),
        "mean_error": _mean_error(ratios - 1),
        **({"left_out_error": _left_out_error(linear)} if rows[1:] else {}),
        **({"notes": notes} if notes else {}),
    }
    keys = _keys(factors) | {"fitted_to": fitted_to}
    if output:
        output.write(_HEADING + yaml.safe_dump(keys, sort_keys=False, allow_unicode=True, width=110))
    return keys


def fit_factors(linear: Linear, weights: Floats) -> Floats:
    """Factors that the runs cannot tell apart stay near one common level, which is almost free."""

    def prior(factors: Floats) -> Floats:
        logs = np.log(factors)
        level = np.average(logs[:-1], weights=_PULLS[:-1] ** 2)
        return np.append(_PULLS * (logs - np.maximum(level, np.log(_LEAST))), _LEVEL_PULL * level)

    return linear.fit(weights, prior, linear.at / np.median(linear.ratios[weights > 0]), (_LEAST, _MOST))


def _keys(factors: Floats) -> dict[str, Any]:
    return {"format": FORMAT, **dict(zip(FACTORS, factors.tolist(), strict=True))}


def _with(run: PublishedRun, factors: Floats) -> PublishedRun:
    return run.calibrated(Calibration.model_construct(**_keys(factors)))


def _ratios(rows: Sequence[Measured], factors: Floats, watcher: Watcher) -> Floats:
    return np.array([_with(row.run, factors).time_s() / row.time_s for row in watched(rows, watcher)])


def _shares(run: PublishedRun, factors: Floats) -> Floats:
    near = _with(run, factors)
    return shares_of(lambda moved: _with(near, moved).bound_s(run.gpu), factors, range(len(FACTORS)))


def _refuse_implausible(rows: Sequence[Measured], ratios: Floats) -> None:
    """A time in another unit, or of another batch, would otherwise become a stack."""
    for row in rows:
        job = row.run.job
        peak_flops = job.parallel.world_size * job.gpu.peak_tflops(job.recipe.precision) * 1e12 * row.time_s
        if job.model_flops > peak_flops:
            message = f"{row.name} took {row.time_s:g} s, which is faster than the peak of its GPUs allows"
            raise InputError(f"{message}; check its unit, gpu and global_batch", key="iteration_time_s")
    if (ratio := 1 / np.median(ratios)) > _MAX_RATIO:
        message = f"the runs take {ratio:,.0f} times as long as predicted, which no stack explains"
        raise InputError(f"{message}; check that these are seconds for one iteration", key="iteration_time_s")


def _left_out_error(linear: Linear) -> float:
    """The mean error of runs that the fit did not see, by the linear model."""
    folds = np.arange(len(linear.ratios)) % _MAX_LEFT_OUT
    errors = [linear.errors(fit_factors(linear, 1.0 * (folds != fold)))[folds == fold] for fold in set(folds)]
    return _mean_error(np.concatenate(errors))


def _mean_error(errors: Floats) -> float:
    return round(float(np.abs(errors).mean()), 4)
