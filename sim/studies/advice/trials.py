"""Simulating one point under other settings, exactly as `--set` would give them."""

from collections.abc import Callable, Mapping
from typing import Any

from sim.base.documents import as_text
from sim.base.errors import InputError, OverBudgetError
from sim.base.types import Row
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.studies.point import measure

Settings = Mapping[str, Any]
"""Values by dotted key."""


class Trials:
    def __init__(self, written: Mapping[str, Any]) -> None:
        self._written = written
        self._outcomes: dict[str, Row | InputError | OverBudgetError] = {}
        self.original = self.scenario({})

    def scenario(self, settings: Settings) -> Scenario:
        return Study(self._written, settings).scenario(0)

    def outcome(self, settings: Settings) -> Row | InputError | OverBudgetError:
        """The figures of a run, or why there is none."""
        if (key := as_text(settings)) not in self._outcomes:
            try:
                self._outcomes[key] = measure(self.scenario(settings))
            except (InputError, OverBudgetError) as error:
                self._outcomes[key] = error
        return self._outcomes[key]

    def time_us(self, settings: Settings) -> float:
        """The simulated time in µs, or infinity if the point cannot run."""
        outcome = self.outcome(settings)
        return float("inf") if isinstance(outcome, Exception) else float(outcome["time_us"])


def least(too_few: int, guess: int, is_enough: Callable[[int], bool]) -> int:
    """The least amount that is enough. `guess` is often the answer, and some amount must be enough."""
    while not is_enough(guess):
        too_few, guess = guess, 2 * guess
    trial = guess - 1
    while guess - too_few > 1:
        too_few, guess = (too_few, trial) if is_enough(trial) else (trial, guess)
        trial = (too_few + guess) // 2
    return guess
