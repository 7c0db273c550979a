"""Fitting the accelerators' numbers to published runs, and testing them on runs that were left out."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sim.base.errors import InputError
from sim.base.types import Floats
from sim.base.units import parse_time_us
from sim.studies.progress import SILENT, watched
from sim.studies.sweep.execute import Watcher
from sim.studies.training_accuracy.runs import PublishedRun
from sim.studies.training_accuracy.surrogate import Linear, Measured, shares_of
from sim.studies.training_accuracy.validate import (
    HELD_OUT,
    Table,
    datasets_of,
    errors_by_dataset,
    measured_s,
    read_runs,
    with_messages_placed,
)
from sim.workloads.training.accelerator import Accelerator
from sim.workloads.training.efficiency import built_in, unfitted

ALL = "all"
"""In place of a family, for a number that all accelerators share."""

_PULLS = {
    "matmul_efficiency": 0.02,
    "fp8_efficiency": 0.05,
    "attention_efficiency": 0.1,
    "memory_efficiency": 0.06,
    "kernel": 0.015,
    "routing_efficiency": 0.005,
    "softmax_share": 0.02,
    "flash2_efficiency": 0.04,
    "triton_efficiency": 0.01,
    "layer_launch": 0.01,
    "experts_launch": 0.01,
    "overlap_traffic": 0.01,
    "scale_loss": 0.01,
}
"""For each fitted key of `gpu`: the error that is worth as much as a factor of e from its unfitted value."""
_KEYS = tuple(_PULLS)
_OWN_KEYS = _KEYS[:5]
_TIMES = ("kernel", "layer_launch", "experts_launch")
_LEAST_KERNEL_US = 2.5
"""No kernel in the tables is launched faster."""
_MAX_FACTOR = 20


class Number(NamedTuple):
    family: str
    key: str


class Fitter:
    """Simulates each run once with the built-in numbers, and takes its slopes from its lower bound."""

    def __init__(self, rows: Sequence[Measured], watcher: Watcher = SILENT) -> None:
        self.rows, self._watcher = rows, watcher
        self._numbers = sorted({number for row in rows for number in _numbers_of(row.run)})
        self._places = [[self._numbers.index(number) for number in _numbers_of(row.run)] for row in rows]
        at, ratios = np.ones(len(self._numbers)), np.ones(len(rows))
        shares = np.zeros((len(rows), len(at)))
        for index, (row, places) in enumerate(zip(watched(rows, watcher), self._places, strict=True)):
            at[places] = own = _costs(built_in(row.run.gpu.family))
            ratios[index] = row.run.time_s(_gpu(row.run, own)) / row.time_s
            shares[index, places] = _shares(row.run, own)
        self._linear = Linear(at, ratios, shares)

    def numbers(self) -> dict[str, dict[str, Any]]:
        """The keys of `gpu` for each family and for `ALL`, fitted to every run."""
        found: dict[str, dict[str, Any]] = {}
        costs = dict(zip(self._numbers, self._fit([True] * len(self.rows)), strict=True))
        for number in sorted(costs, key=lambda one: (one.family == ALL, one.family, _KEYS.index(one.key))):
            found.setdefault(number.family, {})[number.key] = _written(number.key, costs[number])
        return found

    def left_out_s(self, folds: Sequence[Hashable]) -> list[float]:
        """Each row's time in seconds, with numbers that were fitted without any row of its fold.

        It is the row's simulated time, scaled as its lower bound changes with the numbers.
        """
        fits = {fold: self._fit([other != fold for other in folds]) for fold in set(folds)}
        at, times_s = self._linear.at, []
        for (run, time_s, *_), ratio, fold, places in zip(
            watched(self.rows, self._watcher), self._linear.ratios, folds, self._places, strict=True
        ):
            before_s, after_s = (run.bound_s(_gpu(run, costs[places])) for costs in (at, fits[fold]))
            times_s.append(float(ratio * time_s * after_s / before_s))
        return times_s

    def _fit(self, kept: Sequence[bool]) -> Floats:
        """Every data set has the same weight, however many rows it has."""
        sizes = Counter(row.dataset for row, is_kept in zip(self.rows, kept, strict=True) if is_kept)
        weights = np.array([one and 1 / sizes[row.dataset] for row, one in zip(self.rows, kept, strict=True)])
        usual = np.array([_cost(key, unfitted(family)[key]) for family, key in self._numbers])
        pulls = np.array([_PULLS[key] for _, key in self._numbers])
        least = np.array(
            [_LEAST_KERNEL_US if key == "kernel" else float(_is_share(key)) for _, key in self._numbers]
        )
        return self._linear.fit(
            weights,
            lambda costs: pulls * np.log(costs / usual),
            usual,
            (np.maximum(least, usual / _MAX_FACTOR), usual * _MAX_FACTOR),
        )


def measured_runs(table: Table) -> tuple[pd.DataFrame, list[Measured], list[str]]:
    """The rows that have a time and can be built, their runs, and why each other timed row cannot be."""
    frame, runs = read_runs(table)
    rows, places, notes = [], [], []
    for place, (run, time_s, dataset) in enumerate(
        zip(runs, measured_s(frame), datasets_of(frame), strict=True)
    ):
        if not time_s > 0:
            continue
        if isinstance(checked := with_messages_placed(run), PublishedRun):
            rows.append(Measured(checked, time_s, dataset, f"run {place + 1}"))
            places.append(place)
        else:
            notes.append(f"run {place + 1} cannot be built: {checked}")
    if notes and not rows:
        raise InputError(f"no run can be fitted to; {notes[0]}")
    if not rows:
        raise InputError("no row has a time to fit to; add one", key="iteration_time_s")
    return frame.iloc[places], rows, notes


def refit(table: Table, watcher: Watcher = SILENT) -> dict[str, Any]:
    """The fitted `numbers`, and the errors with each row's model, or its data set, left out of the fit."""
    frame, rows, _ = measured_runs(table)
    fitter, found = Fitter(rows, watcher), {}
    all_folds: list[list[Any]] = [[model_of(row.run) for row in rows], [row.dataset for row in rows]]
    for name, folds in zip(HELD_OUT, all_folds, strict=True):
        own, plain = (
            errors_by_dataset(frame.assign(predicted_s=times_s))
            for times_s in (fitter.left_out_s(folds), constant_mfu_s(rows, folds))
        )
        found[name] = [one | {"constant_mfu": other["mean"]} for one, other in zip(own, plain, strict=True)]
    return {"numbers": fitter.numbers()} | found


def model_of(run: PublishedRun) -> Hashable:
    """What tells models apart. A model that is cut to fewer layers, or has other positions, is the same."""
    model = run.job.model
    return model.hidden_size, model.mlp_width, model.num_attention_heads, model.num_experts


def constant_mfu_s(rows: Sequence[Measured], folds: Sequence[Hashable]) -> list[float]:
    """The baseline: each row's time in seconds at the median MFU of the other folds' runs.

    Those are the runs of its accelerator's family in 16 bits, or in fp8; failing that, all of them.
    """
    jobs = [row.run.job for row in rows]
    ideal_s = np.array([job.model_flops / job.parallel.world_size / job.gpu.tflops / 1e12 for job in jobs])
    mfus = ideal_s / [row.time_s for row in rows]
    kinds = [(job.gpu.family, job.recipe.precision == "fp8") for job in jobs]
    medians = {}
    for kind, fold in set(zip(kinds, folds, strict=True)):
        others = [at for at, other in enumerate(folds) if other != fold]
        alike = [at for at in others if kinds[at] == kind] or others
        medians[kind, fold] = np.median(mfus[alike]) if alike else np.nan
    return [
        float(own_s / medians[key])
        for own_s, key in zip(ideal_s, zip(kinds, folds, strict=True), strict=True)
    ]


def _numbers_of(run: PublishedRun) -> list[Number]:
    family = run.gpu.family
    own = (*_OWN_KEYS, "routing_efficiency") if run.gpu.is_ascend else _OWN_KEYS  # Its sorting is far slower.
    return [Number(family if key in own else ALL, key) for key in _KEYS]


def _shares(run: PublishedRun, costs: Floats) -> Floats:
    job = run.job
    kernel = job.recipe.attention_kernel or job.recipe.habits.attention_kernel
    has_use = {
        "fp8_efficiency": job.recipe.precision == "fp8",
        "attention_efficiency": job.flash,
        "flash2_efficiency": kernel != "native",
        "triton_efficiency": kernel == "triton",
        "routing_efficiency": job.model.has_experts,
        "experts_launch": job.model.has_experts,
        "overlap_traffic": job.tp > 1,
    }
    used = [index for index, key in enumerate(_KEYS) if has_use.get(key, True)]
    return shares_of(lambda moved: run.bound_s(_gpu(run, moved)), costs, used)


def _is_share(key: str) -> bool:
    return key.endswith("_efficiency")


def _cost(key: str, value: Any) -> float:
    """A key's value in the form that times are nearly linear in."""
    return parse_time_us(value) if key in _TIMES else 1 / float(value) if _is_share(key) else float(value)


def _costs(keys: dict[str, Any]) -> Floats:
    return np.array([_cost(key, keys[key]) for key in _KEYS])


def _written(key: str, cost: float) -> Any:
    rounded = float(f"{1 / cost if _is_share(key) else cost:.3g}")
    return f"{rounded:g} us" if key in _TIMES else rounded


def _gpu(run: PublishedRun, costs: Floats) -> Accelerator:
    pairs = zip(_KEYS, costs.tolist(), strict=True)
    return run.gpu.model_copy(
        update={
            f"{key}_us" if key in _TIMES else key: 1 / cost if _is_share(key) else cost for key, cost in pairs
        }
    )
