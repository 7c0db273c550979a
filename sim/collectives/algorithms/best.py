"""`best`: the fastest of the algorithms, and of a search over their settings, by simulated time."""

from collections.abc import Iterator
from math import inf
from typing import NamedTuple

from sim.base.errors import InputError, OverBudgetError
from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms import hccl
from sim.collectives.algorithms.hierarchical import CHUNKED_OPS
from sim.collectives.bounds import bound_us
from sim.collectives.build import build_schedule, named
from sim.collectives.patterns import Pairs
from sim.collectives.request import ROOTED_OPS
from sim.collectives.schedule import Cost, Exchange, Fork, Node, Repeat, Request, Schedule, Serial
from sim.collectives.templates import TEMPLATES, default_template
from sim.groups.shape import Shape

_CHUNKS = (2, 4, 8, 16, 32, 64)
MARGIN = 1e-9
"""A later, more elaborate candidate must win by more than rounding."""

_LONGEST_LINE = {"mesh": 16_384, "rhd": 4096, "tree": 16_384, "nb": 4096, "pairwise": 256}
_LONGEST_CHAIN = 256
"""Longer lines try these templates only where they are the default: they take long to time."""


class Choice(NamedTuple):
    algorithm: Algorithm
    schedule: Schedule
    time_us: float


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    return None


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    return choose(request, shape, device, cost).schedule


def choose(request: Request, shape: Shape, device: Device, cost: Cost) -> Choice:
    """The winner, with its settings. Its time is infinite if the device can hold no candidate."""
    search = _Search(request, shape, device, cost)
    levels = [axis for axis in shape.axes if axis.size > 1]
    if not shape.uneven:
        search.try_hierarchies(len(levels) > 1 and request.op in CHUNKED_OPS)
    for name in ("flat", "omnipipe", "pipeline"):
        search.time_us(named(name))
    search.time_us(hccl.choose(named("hccl"), request, shape, device))
    if shape.uneven or len(levels) > 1:
        for template in _templates_for(request.op, shape.ranks):
            search.time_us(named("flat", levels=template))
    search.time_us(named("omnipipe", slicing="tuned"))
    if search.best is None:
        raise search.refusals[0]
    return search.best


class _Search:
    def __init__(self, request: Request, shape: Shape, device: Device, cost: Cost) -> None:
        self.request, self.shape, self.device, self.cost = request, shape, device, cost
        self.best: Choice | None = None
        self.refusals: list[Exception] = []
        self._bound_us = bound_us(request, shape)
        self._times_us: dict[Algorithm, float] = {}

    def try_hierarchies(self, chunked: bool) -> None:
        """The levels take turns, so each one's template is chosen on its own; then the chunks."""
        op, axes = self.request.op, self.shape.axes
        least_us = self.time_us(named("hierarchical"))
        levels = defaults = tuple(default_template(axis, op) for axis in axes)
        for index, axis in enumerate(axes):
            for template in _templates_for(op, axis.size):
                if template != defaults[index]:
                    trial = (*levels[:index], template, *levels[index + 1 :])
                    time_us = self.time_us(named("hierarchical", levels=trial))
                    if time_us < least_us * (1 - MARGIN):
                        least_us, levels = time_us, trial
        for chunks in _CHUNKS if chunked else ():
            chosen = None if levels == defaults else levels
            time_us = self.time_us(named("hierarchical", levels=chosen, chunks=chunks))
            if time_us >= least_us:
                break
            least_us = time_us

    def time_us(self, algorithm: Algorithm) -> float:
        """Try a candidate. One that cannot run, or cannot win, takes for ever."""
        if algorithm not in self._times_us:
            self._times_us[algorithm] = inf
            try:
                self._times_us[algorithm] = self._race(algorithm)
            except (InputError, OverBudgetError) as refusal:
                self.refusals.append(refusal)
        return self._times_us[algorithm]

    def _race(self, algorithm: Algorithm) -> float:
        to_beat_us = self.best.time_us * (1 - MARGIN) if self.best else inf
        if self._bound_us >= to_beat_us:
            return inf
        schedule = build_schedule(algorithm, self.request, self.shape, self.device, self.cost)
        if not self.shape.uneven and _latency_us(schedule) >= to_beat_us:
            return inf
        time_us = self.cost(schedule)
        if self.best is None or time_us < to_beat_us:
            self.best = Choice(algorithm, schedule, time_us)
        return time_us


def _templates_for(op: str, n: int) -> Iterator[str]:
    if op == "send_recv" or n == 1:
        return
    for name in TEMPLATES:
        is_chain = op in (*ROOTED_OPS, "all_to_all") and name in ("ring", "double_ring")
        if n <= (_LONGEST_CHAIN if is_chain else _LONGEST_LINE.get(name, n)):
            yield name


def _latency_us(schedule: Schedule) -> float:
    """The first rank's least latency: in a symmetric step it crosses the line's outermost level."""
    axes = schedule.shape.axes

    def within(node: Node) -> float:
        if isinstance(node, Exchange) and not isinstance(node.pattern, Pairs):
            return next((axes[axis].latency_us for axis in reversed(node.axes) if axes[axis].size > 1), 0.0)
        if isinstance(node, Repeat):
            return node.count * within(node.body)
        if isinstance(node, Serial):
            return sum(map(within, node.parts))
        return max(map(within, node.parts), default=0.0) if isinstance(node, Fork) else 0.0

    return sum(loop.count * within(loop.body) for loop in schedule.loops)
