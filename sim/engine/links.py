"""Steps that overlap in time share their common links equally."""

from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
from simpy import Environment, Event

from sim.engine.clocks import ROUNDING
from sim.engine.lanes import Lane

Held = tuple[Lane, ...]
"""The lanes that one step holds at a moment."""


class _Step:
    __slots__ = ("done", "held", "lost_us", "waiting")

    def __init__(self, done: Event, lanes: int) -> None:
        self.done, self.waiting = done, lanes
        self.held: Held = ()
        self.lost_us = [0.0] * lanes


class _Flow:
    __slots__ = ("index", "lane", "left_us", "step")

    def __init__(self, step: _Step, index: int, lane: Lane, left_us: float) -> None:
        self.step, self.index, self.lane, self.left_us = step, index, lane, left_us


class Links:
    """A fluid model of lanes: one takes as much longer as its most pressed link is shared."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._flows: list[_Flow] = []
        self._steps: dict[Held, int] = {}
        self._stretches: dict[Lane, float] = {}
        self._settled_us = 0.0
        self._timer: Event | None = None
        self._touching: dict[tuple[Lane, Held], bool] = {}
        self._known: dict[tuple[object, ...], float] = {}

    def carry(self, lanes: Sequence[Lane], begins_us: Sequence[float], works_us: Sequence[float]) -> Event:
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

    def _touches(self, lane: Lane, held: Held) -> bool:
        if (touches := self._touching.get((lane, held))) is None:
            touches = lane in held or any(lane.links_shared_with(other) is not None for other in held)
            self._touching[lane, held] = touches
        return touches

    def _stretch(self, lane: Lane) -> float:
        near = [entry for entry in self._steps.items() if self._touches(lane, entry[0])]
        if (stretch := self._known.get(key := (lane, *near))) is None:
            on_all = sum(steps for held, steps in near if lane in held)
            on_some = [steps * _shared(lane, held) for held, steps in near if lane not in held]
            stretch = float((lane.listed.pressure * sum(on_some, on_all)).max()) if on_some else float(on_all)
            self._known[key] = stretch
        return stretch


def _shared(lane: Lane, held: Held) -> np.ndarray:
    """A step counts once on a link, however many of its lanes cross it."""
    return reduce(np.logical_or, [s for other in held if (s := lane.links_shared_with(other)) is not None])
