"""A run's time as a linear function of a few numbers, so that a fit need not simulate at every step."""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

from sim.base.types import Floats
from sim.studies.training_accuracy.runs import PublishedRun

_STEP = 0.1
_SMALL_ERROR = 0.02
"""Errors beyond this count by their size and not its square, so that a noisy run does not pull."""


class Measured(NamedTuple):
    """A run whose time is known."""

    run: PublishedRun
    time_s: float
    dataset: str = "-"
    name: str = "a run"


def shares_of(bound_s: Callable[[Floats], float], numbers: Floats, used: Collection[int]) -> Floats:
    """The relative change of a time for a relative change of each number. Those not `used` have none."""
    start_s, shares = bound_s(numbers), np.zeros(len(numbers))
    for index in used:
        moved = numbers.copy()
        moved[index] *= 1 + _STEP
        shares[index] = (bound_s(moved) / start_s - 1) / _STEP
    return shares


class Linear(NamedTuple):
    """Runs' times near the numbers `at`, each of which is a cost: a time, or an efficiency's reciprocal."""

    at: Floats
    ratios: Floats
    """Each run's predicted over its measured time."""
    shares: Floats
    """A row of `shares_of` for each run."""

    def errors(self, numbers: Floats) -> Floats:
        errors: Floats = self.ratios * (1 + self.shares @ (numbers / self.at - 1)) - 1
        return errors

    def fit(
        self, weights: Floats, prior: Callable[[Floats], Floats], start: Floats, bounds: tuple[Floats, Floats]
    ) -> Floats:
        """The numbers with the least weighted error. `prior` adds residuals for what no run tells."""

        def residuals(logs: Floats) -> Floats:
            errors = np.log(np.maximum(1 + self.errors(np.exp(logs)), 1e-3))
            softened = np.sqrt(weights) * errors / (1 + (errors / _SMALL_ERROR) ** 2) ** 0.25
            return np.concatenate([softened, prior(np.exp(logs))])

        least, most = np.log(bounds)
        fits = [  # A number that few runs depend on may have two minima.
            least_squares(
                residuals, np.clip(logs, least + 0.01, most - 0.01), bounds=(least, most), ftol=1e-6
            )
            for logs in np.log([start, self.at])
        ]
        found: Floats = np.exp(min(fits, key=lambda fit: fit.cost).x)
        return found
