"""Lets a long list of different collectives be timed without keeping the steps of them all."""

from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import cached_property
from typing import Any

from sim.collectives.schedule import Loop, Schedule
from sim.engine.executor import time_fork
from sim.engine.graph import Collective, Summary
from sim.engine.network import Network
from sim.engine.resources import demand_of
from sim.engine.uncontended import UncontendedTimer

_OUTLINE = [each.name for each in fields(Schedule) if each.init and each.name != "loops"]


class _RebuiltLoops(Sequence[Loop]):
    def __init__(self, build: Callable[[], Schedule]) -> None:
        self._build = build

    @cached_property
    def _loops(self) -> Sequence[Loop]:
        return self._build().loops

    def __getitem__(self, index: Any) -> Any:
        return self._loops[index]

    def __len__(self) -> int:
        return len(self._loops)


def summarised(collective: Collective, network: Network, build: Callable[[], Schedule]) -> Collective:
    """The same collective, timed now. `build` makes its steps again if it meets skew or a competitor."""
    whole, placement = collective.schedule, collective.placement
    if not placement.tables or network.fabric.is_faulty(placement.levels):
        return collective
    timer = UncontendedTimer(network, placement.cohort, time_fork).step_timer(collective)
    steps_us = timer.end_if_uncontended(whole.tree, 0.0)
    if not isinstance(steps_us, float) or timer.steps_may_overlap:
        return collective
    schedule = Schedule(**{name: getattr(whole, name) for name in _OUTLINE}, loops=_RebuiltLoops(build))
    return Collective(
        schedule, placement, collective.label, Summary(steps_us, timer.used, demand_of(collective, {}))
    )
