"""Runs programs on SimPy's clock, which follows each stream's slowest rank.

Work that has no rival for its links sleeps to its end in one event. If a rival appears meanwhile it is woken,
catches up with the present, and goes on step by step, sharing links.
"""

from collections.abc import Callable, Generator
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from simpy import Environment, Event, Interrupt

from sim.base.errors import InputError
from sim.collectives.schedule import Exchange, Fork, Local, Repeat, Serial, Step
from sim.engine import meeting
from sim.engine.claims import Claims
from sim.engine.clocks import Clock, later, latest
from sim.engine.graph import Collective, Compute, Operation, Program, parts_of
from sim.engine.lanes import Lane, lanes_of
from sim.engine.links import Links
from sim.engine.network import Network
from sim.engine.programs import Programs, tree_of
from sim.engine.site import Site
from sim.engine.traffic import traffic_of

MAX_SHARED_STEPS = 2_000_000

Play = Generator[Event, Any, Clock]


class Observation(NamedTuple):
    """One finished step, or one stretch of compute."""

    operation: Operation
    collective: Collective | None
    site: Site | None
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
    programs: Programs
    collective: Collective | None = None
    site: Site | None = None
    branch: tuple[int, ...] = ()
    quiet_until_us: float = 0.0
    """Before this time the work had no rival, so what it did then is simply recomputed."""

    def within(self, collective: Collective | None, site: Site | None, *branch: int) -> "_Context":
        return _Context(
            self.operation, self.programs, collective, site, self.branch + branch, self.quiet_until_us
        )


class Player:
    def __init__(self, env: Environment, network: Network, observer: Observer | None) -> None:
        self._env, self._network, self._observer = env, network, observer
        self._claims, self._links = Claims(network.wiring), Links(env)
        self._masks: dict[Program, int] = {}
        self._shared_steps = 0

    def play(self, operation: Operation, programs: Programs, clock: Clock) -> Play:
        """Return the cohort's clocks at the operation's end."""
        return self._perform(operation.program, clock, _Context(operation, programs))

    def _perform(self, node: Any, clock: Clock, context: _Context) -> Play:
        env, claims, walker = self._env, self._claims, context.site or context.programs
        start_us, is_leaf = latest(clock), isinstance(node, Exchange | Local | Compute)
        mask = self._mask(context.collective or node)
        if not mask or isinstance(node, Local):
            if is_leaf or not self._observer:
                return self._observe(node, clock, walker.alone(node, clock), context)
        elif start_us > env.now and not context.site:
            yield env.timeout(start_us - env.now)
        if is_leaf or not self._observer:
            if (
                start_us < context.quiet_until_us
                and latest(end := walker.alone(node, clock)) <= context.quiet_until_us
            ):
                return self._observe(node, clock, end, context)
            if not claims.rivals(context.operation, mask):
                end = walker.alone(node, clock)
                claim = claims.add(context.operation, mask, env.active_process)
                try:
                    yield env.timeout(max(latest(end) - env.now, 0))
                    return self._observe(node, clock, end, context)
                except Interrupt:
                    context.quiet_until_us = env.now
                finally:
                    claims.drop(claim)
        return (yield from self._step_through(node, clock, context))

    def _step_through(self, node: Any, clock: Clock, context: _Context) -> Play:
        if isinstance(node, Exchange) and context.site:
            return self._observe(
                node, clock, (yield from self._share(node, clock, context.site, context)), context
            )
        if isinstance(node, Serial):
            for part in node.parts:
                clock = yield from self._perform(part, clock, context)
        elif isinstance(node, Repeat):
            clock = yield from self._repeat(node, clock, context)
        elif isinstance(node, Fork):
            notifies_us = self._network.device.notify_us * len(node.parts)
            clock = clock + notifies_us
            branches = [
                self._env.process(
                    self._perform(part, clock, context.within(context.collective, context.site, index))
                )
                for index, part in enumerate(node.parts)
            ]
            for branch in branches:
                clock = later(clock, (yield branch))
            clock = clock + notifies_us
        else:
            clock = yield from self._collective(node, clock, context)
        return clock

    def _repeat(self, node: Repeat[Any], clock: Clock, context: _Context) -> Play:
        mask = self._mask(context.collective or node)
        for done in range(node.count):
            caught_up = latest(clock) >= context.quiet_until_us
            if done and caught_up and not self._observer and not self._claims.rivals(context.operation, mask):
                return (yield from self._perform(Repeat(node.body, node.count - done), clock, context))
            clock = yield from self._perform(node.body, clock, context)
        return clock

    def _collective(self, collective: Collective, clock: Clock, context: _Context) -> Play:
        programs, mask = context.programs, self._mask(collective)
        for rival in self._claims.rivals(context.operation, mask):
            if rival.sleeper:
                rival.sleeper.interrupt()
                rival.sleeper = None
        claim = self._claims.add(context.operation, mask)
        inner = context.within(collective, programs.site(collective))
        end = yield from self._step_through(
            tree_of(collective.schedule), programs.enter(collective, clock), inner
        )
        self._claims.drop(claim)
        return programs.leave(collective, clock, end)

    def _share(self, step: Exchange, clock: Clock, site: Site, context: _Context) -> Play:
        """Time a step as if alone, then add what each lane loses while it holds its links."""
        self._count_step()
        traffic = traffic_of(site.span(step), step.pattern, folded=False)
        lanes = lanes_of(traffic, self._network.us_per_byte)
        setup_us, wire_us = site.setup_us(traffic, step.writes), site.wire_us(traffic, step)
        if (
            traffic.even
            and isinstance(clock, float)
            and isinstance(setup_us, float)
            and isinstance(wire_us, float)
        ):
            (lost_us,) = yield self._carry(lanes, [clock + setup_us], [wire_us], context)
            return clock + (setup_us + wire_us) + float(lost_us)
        lines, starts_us = meeting.starts_of(traffic, clock)
        ends_us, wires_us = (
            (starts_us + (setup_us + wire_us)).ravel(),
            np.broadcast_to(wire_us, traffic.shape).ravel(),
        )
        critical = [lane.transfers[ends_us[lane.transfers].argmax()] for lane in lanes]
        works_us = wires_us[critical].tolist()
        losses_us = yield self._carry(lanes, (ends_us[critical] - works_us).tolist(), works_us, context)
        for lane, lost_us, work_us in zip(lanes, losses_us, works_us, strict=True):
            if lost_us:
                ends_us[lane.transfers] += wires_us[lane.transfers] * (lost_us / work_us)
        return meeting.after_listed(traffic, lines, ends_us)

    def _carry(
        self, lanes: tuple[Lane, ...], begins_us: list[float], works_us: list[float], context: _Context
    ) -> Event:
        quiet_us = context.quiet_until_us
        works_us = [work - max(quiet_us - begin, 0) for begin, work in zip(begins_us, works_us, strict=True)]
        return self._links.carry(lanes, begins_us, works_us)

    def _count_step(self) -> None:
        self._shared_steps += 1
        if self._shared_steps > MAX_SHARED_STEPS:
            raise InputError(
                f"concurrent operations share links for more than the limit of {MAX_SHARED_STEPS:,} steps; "
                "use fewer repeats, a larger buffer, or an algorithm with fewer steps"
            )

    def _observe(self, leaf: Any, start: Clock, end: Clock, context: _Context) -> Clock:
        if self._observer:
            self._observer(
                Observation(
                    context.operation, context.collective, context.site, leaf, context.branch, start, end
                )
            )
        return end

    def _mask(self, program: Program) -> int:
        """The placements that the program uses."""
        if isinstance(program, Compute):
            return 0
        if (mask := self._masks.get(program)) is None:
            if isinstance(program, Collective):
                mask = self._claims.bit(program.placement)
            else:
                mask = reduce(or_, map(self._mask, parts_of(program)), 0)
            self._masks[program] = mask
        return mask
