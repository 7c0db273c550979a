"""Runs programs on SimPy's clock, which follows each stream's slowest rank.

Work that has no competitor for its links sleeps to its end in one event. If a competitor appears, the work
is woken, catches up with the present, and goes on step by step, sharing links.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

from simpy import Environment, Interrupt

from sim.collectives.schedule import Exchange, Fork, Local, Repeat, Serial, Step
from sim.engine.clocks import Clock, later, latest
from sim.engine.contention.conflicts import ConflictIndex, Footprint
from sim.engine.contention.sharing import Play, Sharing
from sim.engine.graph import Collective, Compute, Operation, Program, parts_of
from sim.engine.network import Network
from sim.engine.step_cost import fork_notifies
from sim.engine.step_timer import StepTimer
from sim.engine.uncontended import UncontendedTimer

_LEAVES = (Exchange, Local, Compute)


class Observation(NamedTuple):
    """One finished step, or one stretch of compute."""

    operation: Operation
    collective: Collective | None
    step_timer: StepTimer | None
    leaf: Step | Compute
    branch: tuple[int, ...]
    """Which part it is in, of each fork around it."""
    start: Clock
    end: Clock
    """These broadcast over the placement's grid; for compute, over the cohort's slots."""


Observer = Callable[[Observation], None]


@dataclass(slots=True)
class _Context:
    operation: Operation
    programs: UncontendedTimer
    collective: Collective | None = None
    step_timer: StepTimer | None = None
    branch: tuple[int, ...] = ()
    uncontended_until_us: float = 0.0
    """Before this time the work had no competitor, so what it did then is simply recomputed."""

    def within(self, collective: Collective | None, step_timer: StepTimer | None, *branch: int) -> "_Context":
        return _Context(
            self.operation,
            self.programs,
            collective,
            step_timer,
            self.branch + branch,
            self.uncontended_until_us,
        )


class Executor:
    def __init__(self, env: Environment, network: Network, observer: Observer | None) -> None:
        self._env, self._notify_us, self._observer = env, network.device.notify_us, observer
        self._claims, self._sharing = ConflictIndex(network.fabric), Sharing(env)
        self._footprints: dict[Program, Footprint | None] = {}

    def play(self, operation: Operation, programs: UncontendedTimer, clock: Clock) -> Play:
        """Return the cohort's clocks at the operation's end. SimPy's clock may then still be behind them."""
        return self._perform(operation.program, clock, _Context(operation, programs))

    def _perform(self, node: Any, clock: Clock, context: _Context) -> Play:
        env, claims, timer = self._env, self._claims, context.step_timer or context.programs
        if self._observer and type(node) not in _LEAVES:
            return (yield from self._step_through(node, clock, context))
        footprint = self._footprint(context.collective or node)
        if not footprint or type(node) is Local:
            return self._observed(node, clock, timer.end_if_uncontended(node, clock), context)
        start_us = latest(clock)
        if start_us < context.uncontended_until_us:
            if latest(end := timer.end_if_uncontended(node, clock)) <= context.uncontended_until_us:
                return self._observed(node, clock, end, context)
        elif not context.step_timer and start_us > env.now:
            yield env.timeout(start_us - env.now)
        if not claims.competitors(footprint, context.operation):
            end = timer.end_if_uncontended(node, clock)
            claim = claims.add(footprint, context.operation, env.active_process)
            try:
                yield env.timeout(max(latest(end) - env.now, 0))
                return self._observed(node, clock, end, context)
            except Interrupt:
                context.uncontended_until_us = env.now
            finally:
                claims.drop(claim)
        return (yield from self._step_through(node, clock, context))

    def _step_through(self, node: Any, clock: Clock, context: _Context) -> Play:
        if isinstance(node, Exchange) and context.step_timer:
            end = yield from self._sharing.exchange(
                context.step_timer, node, clock, context.uncontended_until_us
            )
            return self._observed(node, clock, end, context)
        if isinstance(node, Serial):
            for part in node.parts:
                clock = yield from self._perform(part, clock, context)
            return clock
        if isinstance(node, Repeat):
            return (yield from self._repeat(node, clock, context))
        if isinstance(node, Fork):
            return (yield from self._fork(node, clock, context))
        return (yield from self._collective(node, clock, context))

    def _fork(self, node: Fork[Any], clock: Clock, context: _Context) -> Play:
        notifies_us = self._notify_us * fork_notifies(len(node.parts))
        clock = clock + notifies_us
        contexts = [context.within(context.collective, context.step_timer, i) for i in range(len(node.parts))]
        for branch in [*map(self._env.process, map(self._perform, node.parts, repeat(clock), contexts))]:
            clock = later(clock, (yield branch))
        return clock + notifies_us

    def _repeat(self, node: Repeat[Any], clock: Clock, context: _Context) -> Play:
        footprint = None if self._observer else self._footprint(context.collective or node)
        for done in range(node.count):
            caught_up = done and latest(clock) >= context.uncontended_until_us
            if footprint and caught_up and not self._claims.competitors(footprint, context.operation):
                return (yield from self._perform(Repeat(node.body, node.count - done), clock, context))
            clock = yield from self._perform(node.body, clock, context)
        return clock

    def _collective(self, collective: Collective, clock: Clock, context: _Context) -> Play:
        programs, footprint = context.programs, self._claims.footprint(frozenset([collective.placement]))
        for competitor in self._claims.competitors(footprint, context.operation):
            if competitor.sleeper:
                competitor.sleeper.interrupt()
                competitor.sleeper = None
        claim = self._claims.add(footprint, context.operation)
        inner = context.within(collective, programs.step_timer(collective))
        start = programs.enter(collective, clock)
        end = yield from self._step_through(collective.schedule.tree, start, inner)
        self._claims.drop(claim)
        return programs.leave(collective, clock, end)

    def _observed(self, leaf: Any, start: Clock, end: Clock, context: _Context) -> Clock:
        if self._observer:
            where = context.operation, context.collective, context.step_timer
            self._observer(Observation(*where, leaf, context.branch, start, end))
        return end

    def _footprint(self, program: Program) -> Footprint | None:
        try:
            return self._footprints[program]
        except KeyError:
            parts = filter(None, map(self._footprint, parts_of(program)))
            own = [program.placement] if isinstance(program, Collective) else []
            placements = frozenset(own).union(*(part.placements for part in parts))
            return self._footprints.setdefault(
                program, self._claims.footprint(placements) if placements else None
            )
