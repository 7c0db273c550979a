"""Runs operations on SimPy's clock, which follows each stream's slowest rank.

An operation that has no competitor is one SimPy timeout. Any other is handed to `Contention`.
"""

from collections.abc import Generator, Sequence
from functools import cached_property, partial
from math import inf
from typing import Any

from simpy import Environment, Event

from sim.collectives.schedule import Fork
from sim.engine.clocks import Clock, latest
from sim.engine.contention.branches import Contention, Observer
from sim.engine.contention.conflicts import ConflictIndex
from sim.engine.graph import Operation
from sim.engine.network import Network
from sim.engine.step_timer import StepTimer
from sim.engine.uncontended import UncontendedTimer


class Executor:
    def __init__(
        self,
        env: Environment,
        network: Network,
        observer: Observer | None,
        operations: Sequence[Operation],
        streams: int,
    ) -> None:
        self._env, self._observer, self._is_alone = env, observer, streams == 1
        self._conflicts = ConflictIndex(network)
        self._contention: Contention | None = None
        self._alarm_us, self._operations = inf, operations

    @cached_property
    def _numbers(self) -> dict[Operation, int]:
        return {operation: number for number, operation in enumerate(self._operations)}

    def play(
        self, operation: Operation, timer: UncontendedTimer, clock: Clock
    ) -> Generator[Event, Any, Clock]:
        """Return the cohort's clocks at the operation's end. SimPy's clock may then still be behind them."""
        env, conflicts, program = self._env, self._conflicts, operation.program
        handed: list[Event] = []
        if not self._observer:
            if self._is_alone or not (footprint := conflicts.footprint_of(program)):
                return timer.end_if_uncontended(program, clock)
            if not conflicts.has_competitor(footprint, operation):
                end = timer.end_if_uncontended(program, clock)
                wake = partial(self._hand_over, operation, timer, clock, env.now, handed)
                claim = conflicts.add(footprint, operation, wake)
                yield env.timeout(max(latest(end) - env.now, 0))
                if not handed:
                    conflicts.drop(claim)
                    return end
        if not handed:
            self._hand_over(operation, timer, clock, env.now, handed)
            self._set_alarm(env.now)
        contended_end: Clock = yield handed[0]
        return contended_end

    def _hand_over(
        self,
        operation: Operation,
        timer: UncontendedTimer,
        clock: Clock,
        since_us: float,
        handed: list[Event],
    ) -> None:
        """Let `Contention` run the operation from `since_us`. `handed` gets the event of its end."""
        env = self._env
        contention = self._contention or Contention(self._conflicts, self._observer, env.peek)
        self._contention, agenda, done = contention, contention.agenda, env.event()
        handed.append(done)

        def on_end(end: Clock) -> None:
            env.timeout(max(agenda.now_us - env.now, 0), end).callbacks.append(done.trigger)

        branch = contention.start(operation.program, clock, since_us, on_end)
        branch.operation, branch.timer, branch.uncontended_until_us = operation, timer, agenda.now_us
        branch.order = (self._numbers[operation],)

    def _set_alarm(self, time_us: float) -> None:
        if time_us < self._alarm_us:
            self._alarm_us = time_us
            self._env.timeout(max(time_us - self._env.now, 0)).callbacks.append(partial(self._run, time_us))

    def _run(self, alarm_us: float, _: Event) -> None:
        """Contention runs ahead of SimPy's clock, as far as SimPy's next event."""
        if self._contention and alarm_us == self._alarm_us:
            agenda, peek = self._contention.agenda, self._env.peek
            agenda.run(peek, alarm_us)
            self._alarm_us = inf
            if agenda.entries:
                self._set_alarm(agenda.entries[0][0])


def time_fork(timer: StepTimer | UncontendedTimer, fork: Fork[Any], clock: Clock) -> Clock:
    """The clocks after a fork whose branches may meet, while no other operation wants their links."""
    contention = Contention(None if isinstance(timer, StepTimer) else ConflictIndex(timer.network))
    ends: list[Clock] = []
    branch = contention.start(fork, clock, 0.0, ends.append, opened=True)
    if isinstance(timer, StepTimer):
        branch.step_timer = timer
    else:
        branch.timer = timer
    contention.agenda.run()
    return ends[0]
