"""Choose paths, shares and chunks by an estimate of the pipeline's time on the device.

The estimate only ranks designs. The few that it likes best are then simulated.
"""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import product
from math import inf
from typing import NamedTuple

import numpy as np

from sim.base.types import Floats
from sim.cluster.device import Device
from sim.cluster.topologies import TOPOLOGIES
from sim.collectives.algorithms.multipath.paths import (
    Lane,
    Path,
    networks_of,
    path_of,
    routes_of,
    streams_and_notifies,
    template_choices,
)
from sim.collectives.algorithms.multipath.shares import balanced_shares
from sim.collectives.patterns import AllPairs
from sim.collectives.templates.template import rounds_of
from sim.groups.shape import Shape
from sim.slicing.loops import MAX_TRANSFER_BYTES

CHUNKS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64)
"""The numbers of chunks that a loop may have."""
_REFINED, _SEARCH_STEPS = 5, (0.6, 0.6, 0.3, 0.15, 0.08, 0.04, 0.02, 0.01)
_MAX_LATTICE_PATHS = 4
_PER_CHUNK = 1e-4
"""A further chunk must gain this share of the time, since long pipelines are slow to verify."""
_FULL_QUEUE = 1.25
"""A design that overfills the task queue holds up all later operations, so it must gain this much."""
_EXCHANGE_TASKS = 5
"""A handshake and one write."""
_LEAST_SHARE = 1e-4


class Design(NamedTuple):
    paths: tuple[Path, ...]
    shares: tuple[float, ...]
    chunks: int
    """In each loop."""
    duplex: bool = False
    """Whether a network's reduce-scatters and all-gathers run side by side, on streams of their own."""


class _Load(NamedTuple):
    """A path's costs in µs, by position and resource. The resources are the networks and the local engine."""

    path: Path
    per_byte: Floats
    fixed: Floats
    local_tasks: Floats


class _LaneCosts(NamedTuple):
    network: int
    us_per_byte: float
    """For each byte of a block set."""
    us_per_piece: float
    setup_us: float
    tasks: int


class _Mix:
    """Some paths with first shares, and their costs by number of chunks, slot and resource."""

    def __init__(self, loads: Sequence[_Load], shares: Floats, shape: Shape, device: Device) -> None:
        self.paths, self.shares = tuple(load.path for load in loads), shares
        depth, resources = max(path.depth for path in self.paths), len(networks_of(shape)) + 1
        windows, self._repeats = _slots(depth)
        per_byte, fixed = np.zeros((len(loads), depth, resources)), np.zeros((depth, resources))
        lanes: dict[Lane, list[int]] = {}
        tasks = np.zeros((depth, resources))
        for index, load in enumerate(loads):
            per_byte[index, : load.path.depth] = load.per_byte
            fixed[: load.path.depth] += load.fixed
            tasks[: load.path.depth, -1] += load.local_tasks
            for crossing in load.path.crossings:
                lanes.setdefault(crossing.lane, []).append(crossing.position)
        taken, (lanes_us, lanes_tasks) = np.zeros((depth, len(lanes))), np.zeros((2, len(lanes), resources))
        for index, (lane, positions) in enumerate(lanes.items()):
            costs, taken[positions, index] = _lane_costs(lane, shape, device), 1
            lanes_us[index, costs.network], lanes_tasks[index, costs.network] = costs.setup_us, costs.tasks
        at_work = np.minimum(windows @ taken, 1)
        self._fixed = windows @ fixed + at_work @ lanes_us
        slot_tasks = (windows @ tasks + at_work @ lanes_tasks).max(axis=2)
        loop_tasks = ((slot_tasks + 2 * resources * (slot_tasks > 0)) * self._repeats).sum(axis=1)
        self._loops_in_queue = (device.queue_depth or inf) / loop_tasks
        self._windows, self._per_byte = windows, per_byte
        self._first = windows @ np.tensordot(shares, per_byte, 1)
        holds = [[path.buffer_bytes(chunks) for path in self.paths] for chunks in range(1, depth + 1)]
        self._holds = np.array(holds, dtype=np.float64)[np.minimum(CHUNKS, depth) - 1]
        self._buffer_bytes = device.buffer_bytes or inf
        self._most_bytes = MAX_TRANSFER_BYTES if device.buffer_bytes else inf

    def times_us(self, block_bytes: int, element_bytes: int, shares: Floats | None = None) -> Floats:
        """The estimate for each number of chunks."""
        per_byte = self._first if shares is None else self._windows @ np.tensordot(shares, self._per_byte, 1)
        chunks = _CHUNK_COUNTS
        loops = self._loops(block_bytes, chunks, self._holds @ (self.shares if shares is None else shares))
        chunk_bytes = block_bytes / (loops * chunks)
        slots_us = (self._fixed + chunk_bytes[:, None, None] * per_byte).max(axis=2)
        times_us: Floats = loops * (slots_us * self._repeats).sum(axis=1) * (1 + _PER_CHUNK * chunks)
        times_us[loops > self._loops_in_queue] *= _FULL_QUEUE
        times_us[1:][chunk_bytes[1:] < element_bytes * len(self.paths)] = inf
        return times_us

    def refined(self, block_bytes: int, at: int) -> Floats:
        """The best shares near the first ones for `CHUNKS[at]` chunks, by a pattern search."""
        shares, chunks = self.shares, CHUNKS[at]
        if len(shares) == 1:
            return shares
        per_byte = (self._windows[at] @ self._per_byte).transpose(2, 1, 0)
        fixed = self._fixed[at].T[:, :, None]
        for factors in _moves(len(shares)):
            trials = shares[:, None] * factors
            trials /= trials.sum(axis=0)
            loops = self._loops(block_bytes, chunks, self._holds[at] @ trials)
            slots_us = (fixed + per_byte @ (trials * (block_bytes / chunks / loops))).max(axis=0)
            shares = trials[:, _first_least(loops * (self._repeats[at] @ slots_us))]
        return shares

    def _loops(self, block_bytes: int, chunks: Floats | int, holds: Floats) -> Floats:
        most_bytes = np.minimum(self._buffer_bytes / holds, self._most_bytes)
        loops: Floats = np.maximum(np.ceil(block_bytes / (chunks * most_bytes)), 1)
        return loops


_CHUNK_COUNTS = np.array(CHUNKS, dtype=np.float64)


def designs(op: str, shape: Shape, device: Device, block_bytes: int, element_bytes: int) -> list[Design]:
    """The design with the least estimate, and the best of those that send large transfers."""
    mixes = _mixes(op, shape, device)
    times_us = np.array([mix.times_us(block_bytes, element_bytes) for mix in mixes])
    order = np.argsort(times_us.min(axis=1).astype(np.float32), kind="stable").tolist()
    in_rounds = [index for index in order if not _floods_a_switch(mixes[index].paths, shape)][:1]
    found = {}
    for index in dict.fromkeys(order[:_REFINED] + in_rounds):
        mix = mixes[index]
        shares = mix.refined(block_bytes, _first_least(times_us[index]))
        refined_us = mix.times_us(block_bytes, element_bytes, shares)
        at = _first_least(refined_us)
        found[index] = np.float32(refined_us[at]), Design(mix.paths, tuple(shares.tolist()), CHUNKS[at])
    ranked = sorted(found, key=lambda index: found[index][0])
    return [found[index][1] for index in dict.fromkeys(ranked[:1] + in_rounds)]


def _floods_a_switch(paths: Sequence[Path], shape: Shape) -> bool:
    """Whether a port is cut into many small transfers. The estimate does not know their efficiency."""
    return any(
        template.streams(shape.sizes[hop.axis]) > 1 and TOPOLOGIES[shape.axes[hop.carrier].topology].switched
        for path in paths
        for _, (_, hop, template), *_ in path.crossings
    )


def _first_least(times_us: Floats) -> int:
    """Times that differ only by rounding count as equal, so that the choice is the same on every computer."""
    return int((times_us <= times_us.min() * (1 + 1e-9)).argmax())


@lru_cache(maxsize=64)
def _mixes(op: str, shape: Shape, device: Device) -> list[_Mix]:
    """For each choice of templates, the sets of paths that balance a long pipeline, and smaller sets."""
    routes = routes_of(shape)
    bypasses = np.array([sum(hop.axis != hop.carrier for hop in route) for route in routes])
    loads_of: dict[Path, _Load] = {}
    found: dict[tuple[Path, ...], Floats] = {}
    for templates in template_choices(op, shape):
        paths = [path_of(op, shape, device, route, templates) for route in routes]
        loads_of.update((path, _load(path, shape, device)) for path in paths if path not in loads_of)
        totals = np.array([loads_of[path].per_byte.sum(axis=0) for path in paths]).T
        for kept, shares in _subsets(totals, bypasses):
            found.setdefault(tuple(paths[index] for index in kept), shares)

    def excess(paths: tuple[Path, ...]) -> int:
        needs = streams_and_notifies(paths, shape.sizes, False)
        limits = device.streams, device.notifies
        return sum(max(n - limit, 0) for n, limit in zip(needs, limits, strict=True) if limit is not None)

    excesses = {paths: excess(paths) for paths in found}
    least = min(excesses.values())
    return [
        _Mix([loads_of[path] for path in paths], shares, shape, device)
        for paths, shares in found.items()
        if excesses[paths] == least
    ]


def _subsets(totals: Floats, bypasses: Floats) -> Iterator[tuple[list[int], Floats]]:
    """Balanced sets of paths, with and without bypasses. Paths have fixed costs, so the least is dropped."""
    work = totals.sum(axis=0)
    worth = 1 - 0.01 * bypasses - 0.001 * work / work.max()
    direct = np.flatnonzero(bypasses == 0)
    for kept in (direct, np.arange(len(work))) if bypasses.any() else (direct,):
        while len(kept):
            shares = balanced_shares(totals[:, kept], worth[kept])
            kept, shares = kept[shares > _LEAST_SHARE], shares[shares > _LEAST_SHARE]
            yield kept.tolist(), shares / shares.sum()
            kept = np.delete(kept, _first_least(shares))
    yield [0], np.ones(1)


def _load(path: Path, shape: Shape, device: Device) -> _Load:
    (per_byte, fixed), tasks = np.zeros((2, path.depth, len(networks_of(shape)) + 1)), np.zeros(path.depth)
    for position, lane, _, blocks, pieces in path.crossings:
        costs = _lane_costs(lane, shape, device)
        per_byte[position, costs.network] += blocks * costs.us_per_byte
        fixed[position, costs.network] += pieces * costs.us_per_piece
    for position, local in path.local_work:
        rate = device.reduce_bytes_per_s if local.reduces else device.copy_bytes_per_s
        per_byte[position, -1] += 1e6 * local.size_bytes / rate if rate else 0.0
        tasks[position] += local.tasks
    fixed[:, -1] = tasks * device.task_us
    return _Load(path, per_byte, fixed, tasks)


@lru_cache(maxsize=1024)
def _lane_costs(lane: Lane, shape: Shape, device: Device) -> _LaneCosts:
    n, carrier = shape.sizes[lane.hop.axis], shape.axes[lane.hop.carrier]
    network = next(index for index, tiers in enumerate(networks_of(shape)) if lane.hop.carrier in tiers)
    sets, on_a_link, setup_us, tasks = 0.0, 0.0, 0.0, 0
    for one in rounds_of(lane.template, lane.op, n):
        shares_port = isinstance(one.pattern, AllPairs) and TOPOLOGIES[carrier.topology].switched
        on_a_link += one.repeats * float(one.block_sets) * (n - 1 if shares_port else 1)
        sets += one.repeats * float(one.block_sets)
        notifies = 2 * (one.pattern.streams(n) - 1)
        setup_us += one.repeats * (carrier.latency_us + device.task_us + notifies * device.notify_us)
        tasks += one.repeats * (_EXCHANGE_TASKS + notifies)
    us_per_byte = 1e6 * on_a_link / carrier.link_bytes_per_s
    return _LaneCosts(network, us_per_byte, sets * device.piece_us, setup_us, tasks)


@cache
def _slots(depth: int) -> tuple[Floats, Floats]:
    """For each number of chunks: the positions at work in each different slot, and how often it runs."""
    windows, repeats = np.zeros((len(CHUNKS), 2 * depth - 1, depth)), np.ones((len(CHUNKS), 2 * depth - 1))
    for at, chunks in enumerate(CHUNKS):
        at_once = min(chunks, depth)
        for slot in range(at_once + depth - 1):
            windows[at, slot, max(slot - at_once + 1, 0) : slot + 1] = 1
        repeats[at, depth - 1] += chunks - at_once
    return windows, repeats


@cache
def _moves(paths: int) -> list[Floats]:
    """For each step of the search, each trial's factors on the shares. The first changes nothing."""
    ways = np.vstack([np.zeros(paths), np.eye(paths), -np.eye(paths)])
    if paths <= _MAX_LATTICE_PATHS:
        ways = np.array([(0, *way) for way in product((0, -1, 1, -0.4, 0.4), repeat=paths - 1)])
    return [np.exp(step * ways.T) for step in _SEARCH_STEPS]
