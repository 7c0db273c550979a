"""The search of `best` over the algorithms, their templates and their chunks."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import inf
from typing import NamedTuple

from sim.base.errors import InputError, OverBudgetError
from sim.base.operations import EVEN_OPS, ROOTED_OPS, SHARDED_OPS
from sim.cluster.device import Device
from sim.cluster.topologies import TOPOLOGIES
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms import hccl
from sim.collectives.algorithms.best.lower_bounds import (
    chain_lower_bound_us,
    lower_bound_us,
    omnipipe_lower_bound_us,
    ring_lower_bound_us,
)
from sim.collectives.algorithms.best.shortlist import (
    SHORT_LINE,
    level_options,
    templates_for,
    widest_template,
)
from sim.collectives.algorithms.hierarchical import lines_of
from sim.collectives.algorithms.loops import is_staged
from sim.collectives.bounds import bound_us
from sim.collectives.build import build_schedule, named, why_not
from sim.collectives.schedule import Cost, Request, Schedule
from sim.collectives.templates import TEMPLATES, default_template
from sim.groups.shape import Shape
from sim.slicing.nested import MAX_LEVELS

_CHUNKS = (2, 4, 8, 16, 32, 64)
MARGIN = 1e-9
"""A later, more elaborate candidate must win by more than rounding."""
_WITHIN_REACH = 1.3
"""An algorithm this much slower than the best, on its most promising templates, is tried no further."""
_MAX_SEARCHED_RANKS = 1024
"""A larger group tries only the most promising templates in HCCL's executors and OmniPipe."""
_MAX_VARIED_RANKS = 65_536
"""A larger group runs the executors only with their defaults, and leaves out `nccl`."""

Levels = tuple[str, ...]
"""The name of a template for each axis."""


class Choice(NamedTuple):
    algorithm: Algorithm
    schedule: Schedule
    time_us: float


def choose(request: Request, shape: Shape, device: Device, cost: Cost) -> Choice:
    """The winner, with its settings. Its time is infinite if the device can hold no candidate."""
    search = _Search(request, shape, device, cost)
    levels = shape.spanned_axes
    if len(levels) == 1 and shape.ranks > SHORT_LINE and search.is_chain(named("flat")):
        search.time_us(named("flat", levels="nhr"))  # With a time to beat, the long chain is never simulated.
    in_turn = search.defaults
    if shape.uneven:
        search.try_uneven()
    else:
        in_turn = search.try_hierarchies()
    for name in ("flat", "pipeline", "multipath"):
        search.time_us(named(name))
    library = named("hccl")
    search.time_us(library if device.base == "950" else hccl.choose(library, request, shape, device))
    if shape.uneven or len(levels) > 1 or is_staged(device) or shape.detour_bytes_per_s:
        for template in templates_for(request.op, levels):
            search.time_us(named("flat", levels=template))
    if not shape.uneven:
        search.try_executors(in_turn)
        search.try_omnipipe(in_turn)
    if search.best is None:
        raise search.refusals[0]
    # NCCL's kernels need none of the device's streams, but another library is no way round its limits.
    # Every named device is an Ascend, where NCCL is only a what-if.
    if device.base == "ideal" and search.best.time_us < inf and shape.ranks <= _MAX_VARIED_RANKS:
        search.time_us(named("nccl"))
    winner, schedule, _ = search.best
    if winner.name == "nccl":  # Not pinned, so that a calibration of the library holds for it.
        schedule.winner = schedule.algorithm.replace("nccl ", "nccl # ")
    schedule.winner = schedule.winner or str(winner)
    return search.best


class _Search:
    def __init__(self, request: Request, shape: Shape, device: Device, cost: Cost) -> None:
        self.request, self.shape, self.device, self.cost = request, shape, device, cost
        self.best: Choice | None = None
        self.refusals: list[Exception] = []
        self.defaults = tuple(default_template(axis, request) for axis in shape.axes)
        self._options = [level_options(request.op, axis, shape.ranks) for axis in shape.axes]
        self._widest = tuple(
            widest_template(axis) if axis.size > 1 else default
            for axis, default in zip(shape.axes, self.defaults, strict=True)
        )
        self._bound_us = bound_us(request, shape)
        self._times_us: dict[Algorithm, float] = {}

    def try_hierarchies(self) -> Levels:
        """The levels take turns, so each one's template is chosen on its own; then the chunks."""
        op, candidate = self.request.op, partial(self._on_levels, "hierarchical")
        # A template with chunks of its own may win, but the levels cannot overlap with it.
        plain = [[name for name in names if not TEMPLATES[name].chunked_ops] for names in self._options]
        levels, least_us = self._descend(candidate, [self.defaults], plain)
        self._descend(candidate, [levels], self._options)
        if len(self.shape.spanned_axes) > 1 and EVEN_OPS.get(op, op) in SHARDED_OPS:
            for chunks in _CHUNKS:
                if (time_us := self.time_us(candidate(levels, chunks=chunks), least_us)) >= least_us:
                    break
                least_us = time_us
        return levels

    def try_uneven(self) -> None:
        axes = self.shape.levels
        defaults = tuple(default_template(axis, self.request) for axis in axes)
        options = [list(templates_for(self.request.op, [axis])) for axis in axes]
        for name in ("hierarchical", "ahc", "ahc_broke"):
            if self._is_near(self.time_us(named(name), inf)) and self.shape.ranks <= SHORT_LINE:
                self._descend(partial(lambda n, levels: named(n, levels=levels), name), [defaults], options)

    def try_executors(self, in_turn: Levels) -> None:
        """HCCL's executors. The templates that suit `hierarchical` are among the most promising."""
        shape = self.shape
        # Their outer line may span several levels, and so be too long for the templates of one.
        starts = (
            [self.defaults, in_turn, self._widest] if shape.ranks <= _MAX_VARIED_RANKS else [self.defaults]
        )
        for name in ("sequence", "parallel"):
            if not why_not(named(name), self.request, shape):
                candidate = partial(self._on_levels, name)
                levels, least_us = self._descend(candidate, starts, [])
                if shape.ranks <= _MAX_SEARCHED_RANKS and self._is_near(least_us):
                    self._descend(candidate, [levels], self._options)
        if not why_not(named("concurrent"), self.request, shape):
            self.time_us(named("concurrent"))
            pair = self._options[:1] * 2
            self._descend(lambda levels: named("concurrent", levels=levels), [("mesh", "nhr")], pair)

    def try_omnipipe(self, in_turn: Levels) -> None:
        """Tuning takes long, so only the templates that suit a level's links are tried with it."""
        shape, least_us = self.shape, omnipipe_lower_bound_us(self.request, self.shape, self.device)
        if least_us >= self._to_beat_us or why_not(named("omnipipe", slicing="tuned"), self.request, shape):
            return
        is_shallow = len(shape.spanned_axes) <= MAX_LEVELS
        if is_shallow or shape.axes[0].name == "chip":
            self.time_us(named("omnipipe"))
        candidate = partial(self._on_levels, "omnipipe", slicing="tuned")
        levels, least_us = self._descend(candidate, [self._widest, in_turn], [])
        if self._is_near(least_us) and (is_shallow or shape.ranks <= _MAX_SEARCHED_RANKS):
            self.time_us(candidate(self.defaults))
        if self._is_near(least_us) and shape.ranks <= _MAX_SEARCHED_RANKS:
            is_rooted = EVEN_OPS.get(self.request.op, self.request.op) not in SHARDED_OPS
            options = [
                names
                if is_rooted or TOPOLOGIES[axis.topology].relays
                else [name for name in names if name in (default, "mesh_chunk", "in_switch")]
                for axis, names, default in zip(shape.axes, self._options, self.defaults, strict=True)
            ]
            # The plan changes with the templates, so one change at a time can miss the same on all levels.
            alike = [
                tuple(name if axis.size > 1 else own for axis, own in zip(shape.axes, levels, strict=True))
                for name in ("mesh", "nhr", "double_ring")
                if any(TOPOLOGIES[axis.topology].relays for axis in shape.spanned_axes)
            ]
            self._descend(candidate, [levels, *alike], options)

    def time_us(self, algorithm: Algorithm, to_beat_us: float | None = None) -> float:
        """Try a candidate, and return its time in µs: infinity if it cannot run, or cannot beat that time."""
        if algorithm not in self._times_us:
            self._times_us[algorithm] = inf
            try:
                self._times_us[algorithm] = self._evaluate(algorithm, to_beat_us or self._to_beat_us)
            except (InputError, OverBudgetError) as refusal:
                self.refusals.append(refusal)
        return self._times_us[algorithm]

    def is_chain(self, algorithm: Algorithm) -> bool:
        """Whether the candidate passes the whole vector from rank to rank."""
        if self.request.op not in ROOTED_OPS or algorithm.name not in ("flat", "hierarchical"):
            return False
        if algorithm.name == "hierarchical" and (self.shape.uneven or algorithm.merge > 1):
            return False
        return [line.template.name for line in lines_of(algorithm, self.request, self.shape)] == ["ring"]

    @property
    def _to_beat_us(self) -> float:
        return self.best.time_us * (1 - MARGIN) if self.best else inf

    def _is_near(self, time_us: float) -> bool:
        return time_us <= _WITHIN_REACH * self._to_beat_us or time_us == inf

    def _on_levels(self, name: str, levels: Levels, **settings: str | int) -> Algorithm:
        return named(name, **settings) if levels == self.defaults else named(name, levels=levels, **settings)

    def _descend(
        self,
        candidate: Callable[[Levels], Algorithm],
        starts: Iterable[Levels],
        options: Sequence[Sequence[str]],
    ) -> tuple[Levels, float]:
        """From the fastest start, change one level's template at a time. Also return the time, in µs."""
        levels: Levels = ()
        least_us = inf

        def consider(trial: Levels) -> None:
            nonlocal levels, least_us
            to_beat_us = least_us * (1 - MARGIN)
            if (time_us := self.time_us(candidate(trial), to_beat_us)) < to_beat_us or not levels:
                levels, least_us = trial, time_us

        for start in starts:
            consider(start)
        for index, names in enumerate(options):
            for name in names:
                consider((*levels[:index], name, *levels[index + 1 :]))
        return levels, least_us

    def _evaluate(self, algorithm: Algorithm, to_beat_us: float) -> float:
        if self._bound_us >= self._to_beat_us:
            return inf
        if self.is_chain(algorithm) and chain_lower_bound_us(self.request, self.shape) >= self._to_beat_us:
            return inf
        is_ring = algorithm.name == "flat" and algorithm.levels in ("ring", "multi_ring")
        if is_ring and ring_lower_bound_us(self.request, self.shape) >= self._to_beat_us:
            return inf
        schedule = build_schedule(algorithm, self.request, self.shape, self.device, self.cost)
        if lower_bound_us(schedule) >= to_beat_us:
            return inf
        time_us = self.cost(schedule)
        if self.best is None or time_us < self._to_beat_us:
            self.best = Choice(algorithm, schedule, time_us)
        return time_us
