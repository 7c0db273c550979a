"""`best`: the fastest of the algorithms, and of a search over their settings, by simulated time."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from math import inf, prod
from typing import NamedTuple

from sim.base.errors import InputError, OverBudgetError
from sim.base.operations import EVEN_OPS, REDUCING_OPS, ROOTED_OPS, SHARDED_OPS, VECTOR_OPS
from sim.cluster.device import Device
from sim.cluster.topologies import TOPOLOGIES
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms import hccl
from sim.collectives.algorithms.hierarchical import lines_of
from sim.collectives.algorithms.loops import is_staged
from sim.collectives.bounds import bound_us, peak_bytes_per_s
from sim.collectives.build import build_schedule, named
from sim.collectives.patterns import AllPairs, Shift
from sim.collectives.schedule import Cost, Exchange, Request, Schedule, Step, fold
from sim.collectives.templates import TEMPLATES, default_template
from sim.groups.shape import Axis, Shape

_CHUNKS = (2, 4, 8, 16, 32, 64)
MARGIN = 1e-9
"""A later, more elaborate candidate must win by more than rounding."""

# On longer lines these take long to simulate, so they are tried only where they are the default.
_SHORT_LINE, _SHORT_RING = 256, 16
_LONGEST_LINE = {
    **dict.fromkeys(("mesh", "tree"), 16_384),
    **dict.fromkeys(("rhd", "nb", "double_tree"), 4096),
    "pairwise": _SHORT_LINE,
}


class Choice(NamedTuple):
    algorithm: Algorithm
    schedule: Schedule
    time_us: float


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    return choose(request, shape, device, cost).schedule


def choose(request: Request, shape: Shape, device: Device, cost: Cost) -> Choice:
    """The winner, with its settings. Its time is infinite if the device can hold no candidate."""
    search = _Search(request, shape, device, cost)
    levels = shape.spanned_axes
    if len(levels) == 1 and shape.ranks > _SHORT_LINE and search.is_chain(named("flat")):
        search.time_us(named("flat", levels="nhr"))  # With a time to beat, the long chain is never simulated.
    if shape.uneven:
        for name in ("hierarchical", "ahc", "ahc_broke"):
            search.time_us(named(name))
    else:
        search.try_hierarchies(len(levels) > 1 and EVEN_OPS.get(request.op, request.op) in SHARDED_OPS)
    for name in ("flat", "omnipipe", "pipeline"):
        search.time_us(named(name))
    library = named("hccl")
    search.time_us(library if device.base == "950" else hccl.choose(library, request, shape, device))
    if len(levels) > 1:
        search.time_us(named("sequence"))
        search.time_us(named("parallel"))
    if shape.detour_bytes_per_s:
        search.time_us(Algorithm.parse({"name": "sequence", "levels": {shape.axes[0].name: "mesh_detour"}}))
        search.time_us(named("concurrent"))
    if shape.uneven or len(levels) > 1 or is_staged(device):
        for template in _templates_for(request.op, levels):
            search.time_us(named("flat", levels=template))
    search.time_us(named("omnipipe", slicing="tuned"))
    if search.best is None:
        raise search.refusals[0]
    winner, schedule, _ = search.best
    schedule.winner = schedule.winner or str(winner)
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
        levels = defaults = tuple(default_template(axis, self.request) for axis in axes)
        for index, axis in enumerate(axes):
            for template in _templates_for(op, [axis]):
                if template != defaults[index]:
                    trial = (*levels[:index], template, *levels[index + 1 :])
                    time_us = self.time_us(named("hierarchical", levels=trial))
                    # A template with chunks of its own may win, but the levels cannot overlap with it.
                    has_chunks = op in TEMPLATES[template].chunked_ops
                    if time_us < least_us * (1 - MARGIN) and not (chunked and has_chunks):
                        least_us, levels = time_us, trial
        for chunks in _CHUNKS if chunked else ():
            chosen = None if levels == defaults else levels
            time_us = self.time_us(named("hierarchical", levels=chosen, chunks=chunks))
            if time_us >= least_us:
                break
            least_us = time_us

    def time_us(self, algorithm: Algorithm) -> float:
        """Try a candidate, and return its time in µs: infinity if it cannot run, or cannot win."""
        if algorithm not in self._times_us:
            self._times_us[algorithm] = inf
            try:
                self._times_us[algorithm] = self._evaluate(algorithm)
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

    def _evaluate(self, algorithm: Algorithm) -> float:
        to_beat_us = self.best.time_us * (1 - MARGIN) if self.best else inf
        if self._bound_us >= to_beat_us:
            return inf
        if self.is_chain(algorithm) and chain_lower_bound_us(self.request, self.shape) >= to_beat_us:
            return inf
        schedule = build_schedule(algorithm, self.request, self.shape, self.device, self.cost)
        if lower_bound_us(schedule) >= to_beat_us:
            return inf
        time_us = self.cost(schedule)
        if self.best is None or time_us < to_beat_us:
            self.best = Choice(algorithm, schedule, time_us)
        return time_us


def _templates_for(op: str, axes: Sequence[Axis]) -> Iterator[str]:
    """The templates that are worth trying on the line along these axes."""
    n = prod(axis.size for axis in axes)
    if op == "send_recv" or n == 1:
        return
    widest_ring = max(axis.size if TOPOLOGIES[axis.topology].relays else 0 for axis in axes)
    longest = dict(_LONGEST_LINE)
    if op != "all_to_all":  # A ring takes the same steps over shorter ways.
        longest["pairwise"] = 0
    if op in (*ROOTED_OPS, "scatter", "all_to_all"):  # Here the steps of a ring all differ.
        longest["ring"] = longest["double_ring"] = _SHORT_LINE if widest_ring else _SHORT_RING
    if widest_ring > _SHORT_RING:
        longest["mesh"] = longest["rhd"] = _SHORT_LINE
    if not axes[-1].switch_reduce:
        longest["in_switch"] = 0
    for name in ("chain", "double_tree"):  # Without chunks they are `ring` and `tree`.
        if op not in TEMPLATES[name].chunked_ops:
            longest[name] = 0
    if len(axes) == 1 or op == "all_to_all":  # On one level there is one channel, as in `ring` or `chain`.
        longest["multi_ring"] = 0
    # These are never faster than the template that they vary.
    longest |= dict.fromkeys(("nhr_multi", "nhr_cpu_reduce", "host_nhr", "mesh_chunk_two_shot"), 0)
    longest["host_mesh"] = longest["mesh"] if n > _SHORT_LINE else 0  # It needs only one stream.
    longest["mesh_one_shot"] = _SHORT_LINE if op in VECTOR_OPS else 0
    longest["mesh_two_shot"] = longest["mesh"] if op == "reduce" else 0
    longest["mesh_chunk"] = _SHORT_LINE if op in REDUCING_OPS else 0
    longest["mesh_detour"] = n if [axis.topology for axis in axes] == ["mesh"] and op != "all_to_all" else 0
    yield from (name for name in TEMPLATES if n <= longest.get(name, n))


def lower_bound_us(schedule: Schedule) -> float:
    """A quick lower bound, in µs, on a schedule's time, so that what cannot win is never simulated.

    It sums the first rank's symmetric steps, in each of which that rank crosses the line's outermost level.
    """
    shape = schedule.shape
    if shape.uneven:
        return 0.0
    crossings = _crossings(shape)

    def step_us(step: Step) -> float:
        if not isinstance(step, Exchange) or not isinstance(step.pattern, Shift | AllPairs) or step.via:
            return 0.0
        outermost = max(axis for axis in step.axes if axis in crossings)
        latency_us, us_per_byte = crossings[outermost]
        if isinstance(step.pattern, AllPairs):  # Every rank takes in from all the ranks of the other units.
            axis, unit_ranks = shape.axes[outermost], prod(shape.sizes[step.axes.start : outermost])
            us_per_byte = 1e6 * unit_ranks * (axis.size - 1) / axis.inbound_bytes_per_s
        return latency_us + (step.size_bytes if isinstance(step.size_bytes, int | float) else 0) * us_per_byte

    return float(fold(schedule.tree, step_us, fork=partial(max, default=0.0)))


def chain_lower_bound_us(request: Request, shape: Shape) -> float:
    """A lower bound, in µs, on the time of a chain broadcast: every hop is over the quickest level."""
    hops_us = [latency_us + request.size_bytes * cost for latency_us, cost in _crossings(shape).values()]
    if shape.uneven:  # Its latency is the outermost level's, which not every hop crosses.
        hops_us = [request.size_bytes * cost for _, cost in _crossings(shape).values()]
    return (shape.ranks - 1) * min(hops_us, default=0.0)


@lru_cache(maxsize=64)
def _crossings(shape: Shape) -> dict[int, tuple[float, float]]:
    """The least latency and time per byte, both in µs, of a transfer on each axis larger than 1."""
    return {
        index: (axis.latency_us, 1e6 / peak_bytes_per_s(shape, index, 1))
        for index, axis in enumerate(shape.axes)
        if axis.size > 1
    }
