"""Steps that overlap in time share their common links equally."""

from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
from numpy.typing import NDArray
from simpy import Environment, Event

from sim.engine.lanes import Lane

_ROUNDING = 1e-13

Held = tuple[Lane, ...]
"""The lanes that one step holds at a moment."""


class _Step:
    def __init__(self, done: Event, lanes: int) -> None:
        self.done = done
        self.waiting = lanes
        self.held: Held = ()
        self.lost_us = [0.0] * lanes


class _Flow:
    __slots__ = ("index", "lane", "left_us", "step", "stretch")

    def __init__(self, step: _Step, index: int, lane: Lane, left_us: float) -> None:
        self.step, self.index, self.lane, self.left_us = step, index, lane, left_us
        self.stretch = 1.0


class Links:
    """A fluid model of lanes: one takes as much longer as its most pressed link is shared."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._flows: list[_Flow] = []
        self._held: Counter[Held] = Counter()
        self._settled_us = 0.0
        self._timer: Event | None = None
        self._stretches: dict[frozenset[tuple[Held, int]], dict[Lane, float]] = {}
        self._shared: dict[tuple[Lane, Held], NDArray[np.bool_] | None] = {}

    def carry(self, lanes: Sequence[Lane], begins_us: Sequence[float], works_us: Sequence[float]) -> Event:
        """Hold each lane from its begin until its work is done. The event gives the time that each lost."""
        step = _Step(self._env.event(), len(lanes))
        for index, (lane, begin_us, work_us) in enumerate(zip(lanes, begins_us, works_us, strict=True)):
            begin = self._env.timeout(max(begin_us - self._env.now, 0))
            begin.callbacks.append(partial(self._begin, _Flow(step, index, lane, work_us)))
        return step.done

    def _begin(self, flow: _Flow, _: Event) -> None:
        self._settle()
        self._flows.append(flow)
        self._hold(flow.step, (*flow.step.held, flow.lane))
        self._plan()

    def _wake(self, timer: Event) -> None:
        if timer is self._timer:
            self._settle()
            self._plan()

    def _settle(self) -> None:
        """Credit each flow with its progress since the last change."""
        elapsed_us, self._settled_us = self._env.now - self._settled_us, self._env.now
        if elapsed_us:
            for flow in self._flows:
                progress_us = elapsed_us / flow.stretch
                flow.left_us -= progress_us
                flow.step.lost_us[flow.index] += elapsed_us - progress_us

    def _plan(self) -> None:
        """End the flows that are done, share the links among the rest, and wake when the next one ends."""
        negligible_us = _ROUNDING * self._env.now
        for flow in [flow for flow in self._flows if flow.left_us <= negligible_us]:
            self._flows.remove(flow)
            step = flow.step
            self._hold(step, tuple(lane for lane in step.held if lane is not flow.lane))
            step.waiting -= 1
            if not step.waiting:
                step.done.succeed(step.lost_us)
        self._timer = None
        if self._flows:
            key = frozenset(self._held.items())
            stretches = self._stretches.get(key) or self._stretches.setdefault(key, self._share())
            for flow in self._flows:
                flow.stretch = stretches[flow.lane]
            self._timer = self._env.timeout(min([flow.left_us * flow.stretch for flow in self._flows]))
            self._timer.callbacks.append(self._wake)

    def _hold(self, step: _Step, held: Held) -> None:
        if step.held:
            self._held[step.held] -= 1
            if not self._held[step.held]:
                del self._held[step.held]
        if held:
            self._held[held] += 1
        step.held = held

    def _share(self) -> dict[Lane, float]:
        stretches = {}
        for lane in {flow.lane for flow in self._flows}:
            on_all = sum(steps for held, steps in self._held.items() if lane in held)
            on_some = [
                steps * shared
                for held, steps in self._held.items()
                if lane not in held and (shared := self._shared_links(lane, held)) is not None
            ]
            stretches[lane] = (
                float((lane.pressure * sum(on_some, on_all)).max()) if on_some else float(on_all)
            )
        return stretches

    def _shared_links(self, lane: Lane, held: Held) -> NDArray[np.bool_] | None:
        if (lane, held) not in self._shared:
            shared = reduce(np.logical_or, [lane.links_shared_with(other) for other in held])
            self._shared[lane, held] = shared if shared.any() else None
        return self._shared[lane, held]
