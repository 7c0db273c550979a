"""Steps that overlap in time share their common links equally."""

from collections.abc import Generator, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from simpy import Environment, Event

from sim.base.errors import refuse_past_limit
from sim.collectives.schedule import Exchange
from sim.engine import step_clocks
from sim.engine.clocks import ROUNDING, Clock
from sim.engine.contention.flows import FlowGroup, even_lane, lanes_of
from sim.engine.fabric.traffic import traffic_of
from sim.engine.step_timer import StepTimer

MAX_SHARED_STEPS = 2_000_000

Play = Generator[Event, Any, Clock]
_Even = tuple[tuple[FlowGroup, ...], float, float]
"""The lane, setup time and wire time of a step that is the same for every rank."""


Held = tuple[FlowGroup, ...]
"""The lanes that one step holds at a moment."""


class _Step:
    __slots__ = ("done", "held", "lost_us", "waiting")

    def __init__(self, done: Event, lanes: int) -> None:
        self.done, self.waiting = done, lanes
        self.held: Held = ()
        self.lost_us = [0.0] * lanes


class _Flow:
    __slots__ = ("index", "lane", "left_us", "step")

    def __init__(self, step: _Step, index: int, lane: FlowGroup, left_us: float) -> None:
        self.step, self.index, self.lane, self.left_us = step, index, lane, left_us


class FairShare:
    """A fluid model of lanes: one takes as much longer as its most pressed link is shared."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._flows: list[_Flow] = []
        self._steps: dict[Held, int] = {}
        self._stretches: dict[FlowGroup, float] = {}
        self._settled_us = 0.0
        self._timer: Event | None = None
        self._touching: dict[tuple[FlowGroup, Held], bool] = {}
        self._known: dict[tuple[object, ...], float] = {}

    def carry(
        self, lanes: Sequence[FlowGroup], begins_us: Sequence[float], works_us: Sequence[float]
    ) -> Event:
        """Hold each lane from its begin until its work is done. The event gives the time that each lost."""
        env = self._env
        step = _Step(env.event(), len(lanes))
        for index, lane in enumerate(lanes):
            begin = env.timeout(max(begins_us[index] - env.now, 0))
            begin.callbacks.append(partial(self._change, _Flow(step, index, lane, works_us[index])))
        return step.done

    def _wake(self, timer: Event) -> None:
        if timer is self._timer:
            self._change(None, timer)

    def _change(self, new: _Flow | None, _: Event) -> None:
        """Credit the flows with their progress, end those that are done, and wake when the next one ends."""
        now_us, stretches = self._env.now, self._stretches
        elapsed_us, self._settled_us = now_us - self._settled_us, now_us
        for flow in self._flows if elapsed_us else ():
            progress_us = elapsed_us / stretches[flow.lane]
            flow.left_us -= progress_us
            flow.step.lost_us[flow.index] += elapsed_us - progress_us
        changed: Held = ()
        if new:
            self._flows.append(new)
            self._hold(new.step, (*new.step.held, new.lane))
            changed = (new.lane,)
        for flow in [flow for flow in self._flows if flow.left_us <= ROUNDING * now_us]:
            self._end(flow)
            changed += (flow.lane,) * (flow.lane not in changed)
        self._timer = None
        if self._flows:
            for lane in {flow.lane for flow in self._flows}:
                if self._touches(lane, changed):
                    stretches[lane] = self._stretch(lane)
            self._timer = self._env.timeout(
                min([flow.left_us * stretches[flow.lane] for flow in self._flows])
            )
            self._timer.callbacks.append(self._wake)

    def _end(self, flow: _Flow) -> None:
        self._flows.remove(flow)
        step = flow.step
        self._hold(step, tuple(lane for lane in step.held if lane is not flow.lane))
        step.waiting -= 1
        if not step.waiting:
            step.done.succeed(step.lost_us)

    def _hold(self, step: _Step, held: Held) -> None:
        steps = self._steps
        if step.held:
            steps[step.held] -= 1
            if not steps[step.held]:
                del steps[step.held]
        if held:
            steps[held] = steps.get(held, 0) + 1
        step.held = held

    def _touches(self, lane: FlowGroup, held: Held) -> bool:
        if (touches := self._touching.get((lane, held))) is None:
            touches = lane in held or any(lane.links_shared_with(other) is not None for other in held)
            self._touching[lane, held] = touches
        return touches

    def _stretch(self, lane: FlowGroup) -> float:
        near = [entry for entry in self._steps.items() if self._touches(lane, entry[0])]
        if (stretch := self._known.get(key := (lane, *near))) is None:
            on_all = sum(steps for held, steps in near if lane in held)
            on_some = [steps * _shared(lane, held) for held, steps in near if lane not in held]
            stretch = float((lane.listed.pressure * sum(on_some, on_all)).max()) if on_some else float(on_all)
            self._known[key] = stretch
        return stretch


def _shared(lane: FlowGroup, held: Held) -> np.ndarray:
    """A step counts once on a link, however many of its lanes cross it."""
    return reduce(np.logical_or, [s for other in held if (s := lane.links_shared_with(other)) is not None])


class Sharing:
    def __init__(self, env: Environment) -> None:
        self._links, self._steps = FairShare(env), 0
        self._evens: dict[tuple[StepTimer, Exchange], _Even | None] = {}

    def exchange(self, timer: StepTimer, step: Exchange, clock: Clock, uncontended_until_us: float) -> Play:
        """What the step did before `uncontended_until_us`, it did with no competitor."""
        self._steps += 1
        remedy = "use fewer repeats, a larger buffer, or an algorithm with fewer steps"
        refuse_past_limit(self._steps, MAX_SHARED_STEPS, "steps that share links", remedy)
        if isinstance(clock, float) and (even := self._even(timer, step)):
            lanes, fixed_us, work_us = even
            begin_us = clock + fixed_us
            left_us = work_us - max(uncontended_until_us - begin_us, 0)
            (lost_us,) = yield self._links.carry(lanes, [begin_us], [left_us])
            return begin_us + work_us + float(lost_us)
        traffic = traffic_of(timer.span(step), step.pattern, folded=False)
        lanes = lanes_of(traffic, timer.network.us_per_byte)
        setup_us, wire_us = timer.cost(traffic).times_us(timer.sizes_bytes(step), step.writes)
        lines, starts_us = step_clocks.starts_of(traffic, clock)
        ends_us = (starts_us + (setup_us + wire_us)).ravel()
        wires_us = np.broadcast_to(wire_us, traffic.shape).ravel()
        members = [lane.listed.transfers for lane in lanes]
        last = [transfers[ends_us[transfers].argmax()] for transfers in members]
        works_us = wires_us[last]
        lefts_us = np.minimum(works_us, ends_us[last] - uncontended_until_us)
        losses_us = yield self._links.carry(lanes, (ends_us[last] - works_us).tolist(), lefts_us.tolist())
        for transfers, lost_us, work_us in zip(members, losses_us, works_us, strict=True):
            if lost_us:
                ends_us[transfers] += wires_us[transfers] * (lost_us / work_us)
        return step_clocks.after_listed(traffic, lines, ends_us)

    def _even(self, timer: StepTimer, step: Exchange) -> _Even | None:
        if (key := (timer, step)) not in self._evens:
            cost = timer.even_cost(step)
            times_us: Any = cost and cost.times_us(step.size_bytes, step.writes)
            lanes = times_us and even_lane(timer.span(step), step.pattern, timer.network.us_per_byte)
            self._evens[key] = (lanes, times_us[0], times_us[1]) if lanes and times_us else None
        return self._evens[key]
