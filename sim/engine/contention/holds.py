"""A step among competitors is timed as if alone, plus what each of its flows loses while it holds its links.

A transfer pays the device's costs, then holds its links, and then pays its latency.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sim.base.types import Floats, Ints
from sim.collectives.schedule import Exchange, Local, Step
from sim.engine import step_clocks
from sim.engine.clocks import Clock, latest
from sim.engine.contention.flows import LinkSet, flow_groups, local_engines
from sim.engine.contention.sharing import Flow
from sim.engine.fabric.traffic import Traffic, traffic_of
from sim.engine.step_cost import StepCost, local_us
from sim.engine.step_timer import StepTimer

Finish = Callable[[Clock, list[Flow]], Clock]
"""The clocks after a step, given those before it and its ended flows."""

_EvenLoads = dict[tuple[StepCost, int], list[tuple[LinkSet, int, float]]]

_KNOWN_LOSSES = 16


class _InStep(NamedTuple):
    """A step that all ranks reach at once. Each flow has its links, its delay and its work, in µs."""

    flows: list[tuple[LinkSet, float, float]]
    finish: Finish


class Holds:
    """Makes the flows of steps. Only the kinds of link in the mask `contended` get any."""

    def __init__(self) -> None:
        self._in_step: dict[tuple[StepTimer, Exchange, int], _InStep | None] = {}
        self._loads: _EvenLoads = {}

    def of(
        self, branch: object, timer: StepTimer, step: Step, clock: Clock, contended: int
    ) -> tuple[list[Flow], Finish]:
        if isinstance(step, Local):
            work_us = local_us(step, timer.device)
            return [Flow(branch, local_engines(timer.placement), latest(clock), work_us)], _after_local
        if isinstance(clock, float):
            if (key := (timer, step, contended)) not in self._in_step:
                self._in_step[key] = _even_step(*key, self._loads) or _send(*key)
            if known := self._in_step[key]:
                return [
                    Flow(branch, links, clock + at, work) for links, at, work in known.flows
                ], known.finish
        return _listed_flows(branch, timer, step, clock, contended)


def _after_local(clock: Clock, flows: list[Any]) -> Clock:
    end: Clock = clock + (flows[0].work_us + flows[0].lost_us)
    return end


def _even_step(timer: StepTimer, step: Exchange, contended: int, loads: _EvenLoads) -> _InStep | None:
    cost = timer.even_cost(step)
    if not cost:
        return None
    if (key := (cost, contended)) not in loads:
        loads[key] = _even_loads(timer, step, contended)
    fixed_us, wire_us = map(float, cost.times_us(step.size_bytes, step))
    delay_us, nominal_us = fixed_us - float(cost.latency_us), timer.prices.nominal_us
    works = [
        (links, delay_us, float(load * nominal_us(level, step.size_bytes)))
        for links, level, load in loads[key]
        if step.size_bytes
    ]
    return _InStep(works, partial(_after_even, fixed_us, wire_us))


def _even_loads(timer: StepTimer, step: Exchange, contended: int) -> list[tuple[LinkSet, int, float]]:
    """The links, level and load of each flow of an even step, whatever its size."""
    span, bits = timer.span(step), timer.network.fabric.bits
    # Through a switch, equivalent patterns take the same links too.
    traffic = traffic_of(span, step.pattern, True, exact=not span.fabric.topologies[span.levels[-1]].switched)
    return [
        (links, level, float(loads[0]))
        for links, level, _, loads in flow_groups(traffic)
        if links.kind and bits[links.kind] & contended
    ]


def _send(timer: StepTimer, step: Exchange, contended: int) -> _InStep | None:
    """A step between two ranks. A pipeline repeats it with few different losses, so each is timed once."""
    if timer.placement.group_ranks != 2:
        return None
    at_zero, finish = _listed_flows(None, timer, step, 0.0, contended)
    known: dict[tuple[float, ...], Clock] = {}

    def after(clock: Clock, flows: list[Any]) -> Clock:
        key = tuple([round(flow.lost_us / flow.work_us, 10) for flow in flows])
        if key not in known:
            if len(known) == _KNOWN_LOSSES:
                known.clear()
            known[key] = finish(0.0, flows)
        return clock + known[key]

    return _InStep([(flow.links, flow.begin_us, flow.work_us) for flow in at_zero], after)


def _after_even(fixed_us: float, wire_us: float, clock: Clock, flows: list[Any]) -> Clock:
    for flow in flows:
        if flow.lost_us and flow.work_us + flow.lost_us > wire_us:
            wire_us = flow.work_us + flow.lost_us
    return clock + fixed_us + wire_us


def _listed_flows(
    branch: object, timer: StepTimer, step: Exchange, clock: Clock, contended: int
) -> tuple[list[Flow], Finish]:
    """Each class of links is held when, and for as long as, the transfer that leaves it last holds it."""
    span, sizes_bytes = timer.span(step), timer.sizes_bytes(step)
    folded = bool(span.placement.tables) and not span.faulty and not isinstance(sizes_bytes, np.ndarray)
    if not (traffic := traffic_of(span, step.pattern, folded, exact=True)).fits(clock):
        traffic = traffic_of(span, step.pattern, folded=False)

    timer.steps_may_overlap |= traffic.may_overlap

    def each(values: Clock) -> Floats:
        return np.broadcast_to(values, traffic.shape).ravel()

    cost = timer.cost(step, traffic)
    fixed_us, wires_us = cost.times_us(sizes_bytes, step)
    starts_us = step_clocks.starts_of(traffic, clock)[1]
    alike = tuple(dim for dim, size in enumerate(traffic.shape) if size < starts_us.shape[dim])
    begins_us = (starts_us.max(alike, keepdims=True) + (fixed_us - cost.latency_us)).ravel()
    flows, crossings, bits = [], [], timer.network.fabric.bits
    for group in flow_groups(traffic, each(sizes_bytes) if isinstance(sizes_bytes, np.ndarray) else None):
        if not (group.links.kind and bits[group.links.kind] & contended):
            continue
        nominal_us = timer.prices.nominal_us(group.level, sizes_bytes)
        holds_us = group.loads * (each(nominal_us)[group.transfers] if np.ndim(nominal_us) else nominal_us)
        last = (begins_us[group.transfers] + holds_us).argmax()
        if holds_us[last]:
            flows.append(
                Flow(branch, group.links, float(begins_us[group.transfers[last]]), float(holds_us[last]))
            )
            crossings.append((group.transfers, holds_us))
    return flows, partial(_after_listed, traffic, fixed_us, each(wires_us), crossings)


def _after_listed(
    traffic: Traffic,
    fixed_us: Clock,
    wires_us: Floats,
    crossings: list[tuple[Ints, Floats]],
    clock: Clock,
    flows: list[Flow],
) -> Clock:
    wires_us = wires_us.copy()
    for flow, (transfers, holds_us) in zip(flows, crossings, strict=True):
        if flow.lost_us:
            np.maximum.at(wires_us, transfers, holds_us * (1 + flow.lost_us / flow.work_us))
    lines, starts_us = step_clocks.starts_of(traffic, clock)
    return step_clocks.after_listed(traffic, lines, starts_us + (fixed_us + wires_us.reshape(traffic.shape)))
