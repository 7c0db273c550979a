"""The paths that a part of the data can take through the levels, and the work on each."""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import permutations, product
from math import prod
from typing import NamedTuple

from sim.cluster.device import Device
from sim.cluster.topologies import TOPOLOGIES
from sim.collectives.algorithms.executors.stages import Stage, Stages
from sim.collectives.build import named
from sim.collectives.schedule import Local, Request, Serial, fold
from sim.collectives.templates import TEMPLATES
from sim.collectives.templates.detour import SWITCH_LEVEL, can_detour
from sim.collectives.templates.direct import Mesh
from sim.collectives.templates.template import OUTWARDS_AND_INWARDS, Line, Template
from sim.groups.shape import Axis, Shape

_MAX_PERMUTED_NETWORKS = 4
_MAX_MIXED_LEVELS = 3
_MAX_PEERS_AT_ONCE = 512
_MAX_ADDED_IN_ROUNDS = 16
_MAX_BYPASSED_RANKS = 1024


class Hop(NamedTuple):
    """A level that a path crosses, and the level whose links carry it.

    The two differ in a bypass. A rank then sends to its peer's counterpart in the next unit of an outer
    switch. That one holds the same blocks, as long as the path has yet to reduce over the switch. A group in
    one mesh has no next unit, and takes HCCL's detour through the switch.
    """

    axis: int
    carrier: int


Route = tuple[Hop, ...]
"""The hops of a reduce-scatter. An all-gather takes them backwards."""

Templates = Mapping[tuple[str, int], Template]
"""The template of each half of the operation on each axis."""


class Lane(NamedTuple):
    """One kind of exchange. All the paths that take it at the same time travel in one batch."""

    op: str
    hop: Hop
    template: Template


class Crossing(NamedTuple):
    position: int
    """How many slots after its chunk has entered the pipeline."""
    lane: Lane
    others: tuple[int, ...]
    """The axes along which a block set has a block for every coordinate."""
    blocks: int
    pieces: int


class Path(NamedTuple):
    """What happens to a chunk on one route. Sizes are for one byte of every block."""

    route: Route
    crossings: tuple[Crossing, ...]
    local_work: tuple[tuple[int, Local], ...]
    """Copies and sums, each with its position."""
    holds: tuple[tuple[int, int], ...]
    """The areas of the buffer that a chunk needs: their bytes, and for how many slots."""
    depth: int

    def buffer_bytes(self, chunks: int) -> int:
        return sum(size_bytes * min(slots, chunks) for size_bytes, slots in self.holds)


def networks_of(shape: Shape) -> list[list[int]]:
    """The levels of each network that can carry data. One mesh may have the switch above it too."""
    return [*shape.networks, [SWITCH_LEVEL]] if can_detour(shape, range(len(shape.axes))) else shape.networks


def routes_of(shape: Shape) -> list[Route]:
    """The networks in every order, innermost first to begin with. A network's tiers keep their order."""
    networks = shape.networks
    orders = [networks[first:] + networks[:first] for first in range(len(networks))]
    if len(networks) <= _MAX_PERMUTED_NETWORKS:
        orders = [list(order) for order in permutations(networks)]
    routes: list[Route] = []
    for order in orders:
        choices = [
            [Hop(axis, carrier) for carrier in (axis, *_bypasses(shape, axis, order[at + 1 :]))]
            for at, tiers in enumerate(order)
            for axis in tiers
        ]
        routes += product(*choices)
    return [*routes, (Hop(0, SWITCH_LEVEL),)] if networks_of(shape) != networks else routes


def _bypasses(shape: Shape, axis: int, later: Sequence[list[int]]) -> list[int]:
    """The fastest of the outer switches that can carry an axis's exchanges, if there is one."""
    switches = [
        index
        for index, *_ in later
        if axis < index
        and TOPOLOGIES[shape.axes[index].topology].switched
        and not shape.axes[index].rails
        and prod(shape.sizes[axis:index]) <= _MAX_BYPASSED_RANKS
        and len(shape.networks) <= _MAX_PERMUTED_NETWORKS
    ]
    return sorted(switches, key=lambda index: -shape.axes[index].link_bytes_per_s)[:1]


def template_choices(op: str, shape: Shape) -> Iterator[Templates]:
    """Each level adds either in the link or locally. All gather from every peer at once, or all in rounds."""
    axes = [index for index, size in enumerate(shape.sizes) if size > 1]
    options = [_options(shape.axes[index]) for index in axes]
    mixes = list(product((0, 1), repeat=len(axes))) if len(axes) <= _MAX_MIXED_LEVELS else []
    mixes = mixes or [(0,) * len(axes), (1,) * len(axes)]
    choices = [
        {"reduce_scatter": [one[adds] for one, adds in zip(options, mix, strict=True)]}
        | {"all_gather": [one[gathers] for one in options]}
        for gathers in (0, 2)
        for mix in mixes
    ]
    # For devices with few streams.
    choices.append({half: [one[3] for one in options] for half in choices[0]})
    halves = [half for half in OUTWARDS_AND_INWARDS[op] if half]
    for names in dict.fromkeys(tuple(name for half in halves for name in one[half]) for one in choices):
        yield dict(zip(product(halves, axes), map(TEMPLATES.__getitem__, names), strict=True))


def _options(axis: Axis) -> tuple[str, str, str, str]:
    """A level's templates: with fewest steps, in-link sums, the largest transfers, and one stream."""
    topology = TOPOLOGIES[axis.topology]
    if topology.relays and axis.size > 2:
        return "double_ring", "double_ring", "double_ring", "ring"
    direct = "mesh" if axis.size <= _MAX_PEERS_AT_ONCE else "nhr"
    if topology.switched:
        return direct, "nhr", "nhr", "nhr"
    return direct, "mesh_chunk" if axis.size <= _MAX_ADDED_IN_ROUNDS else direct, direct, "nhr"


def path_of(op: str, shape: Shape, device: Device, route: Route, templates: Templates) -> Path:
    """Position 0 copies in. Each crossing takes a position, and so does the local work that follows it."""
    order = [
        (half, at)
        for half, way in zip(OUTWARDS_AND_INWARDS[op], (1, -1), strict=True)
        if half
        for at in range(len(route))[::way]
    ]
    crossings, local_work, holds, position = [], [], [], 1
    for index, (half, at) in enumerate(order):
        hop, sizes = route[at], shape.sizes
        template = templates[half, hop.axis] if hop.axis == hop.carrier else TEMPLATES["nhr"]
        others = tuple(sorted(later.axis for later in route[at + 1 :]))
        n, blocks = sizes[hop.axis], prod(sizes[axis] for axis in others)
        line = Line(template, range(hop.axis, hop.axis + 1), n, "")
        stage = Stage(half, line, others, index == 0, index == len(order) - 1)
        work = _local_work(op, shape, device, stage)
        pieces = 1 if op == "all_reduce" else blocks  # A vector's share is one piece.
        crossings.append(Crossing(position, Lane(half, hop, template), others, blocks, pieces))
        local_work += [(position + shift, local) for shift, local in work]
        shifts = {0, *(shift for shift, _ in work)}
        # Later hops work in place, within the own set of the first. A last mesh reads into the output.
        needs_room = template.needs_scratch and half == "reduce_scatter"
        if needs_room or (at == 0 and not (half == "all_gather" and isinstance(template, Mesh))):
            holds.append(((n - 1) * blocks, len(shifts)))
        position += 1 + max(shifts)
    holds.append((shape.ranks // shape.sizes[route[0].axis], position))
    return Path(route, tuple(crossings), tuple(local_work), tuple(holds), position)


@lru_cache(maxsize=4096)
def _local_work(op: str, shape: Shape, device: Device, stage: Stage) -> list[tuple[int, Local]]:
    """HCCL's copies and sums for a stage, each in the slot before (−1), of (0) or after (1) its steps."""
    stages = Stages(named("sequence"), Request(op, shape.ranks, 1), shape, device)
    found: list[Local] = fold(
        Serial(stages.nodes(stage, 0, 1)),
        lambda step: [step] if isinstance(step, Local) else [],
        lambda parts: [local for part in parts for local in part],
        repeat=lambda body, _: body,
    )
    from_scratch = stage.line.template.needs_scratch
    sums_cost = bool(device.reduce_bytes_per_s or device.task_us)
    # A mesh never changes the own set while it transfers, so that set can be copied meanwhile.
    return [
        (1 if local.reduces else -1 if local.label == "copy in" else 0 if from_scratch else 1, local)
        for local in found
        if not local.reduces or (from_scratch and sums_cost)
    ]


def streams_and_notifies(paths: Sequence[Path], sizes: tuple[int, ...], duplex: bool) -> tuple[int, int]:
    """What a rank holds, with the caller's stream and one for local work. See `Design.duplex`."""
    streams: dict[object, int] = {}
    peers: dict[Hop, int] = {}
    for op, hop, template in {crossing.lane for path in paths for crossing in path.crossings}:
        n, owner = sizes[hop.axis], (hop, duplex and op)
        streams[owner] = max(streams.get(owner, 0), template.streams(n))
        peers[hop] = max(peers.get(hop, 0), template.peers(n) * (1 if hop.axis == hop.carrier else 2))
    own = sum(streams.values()) + any(path.local_work for path in paths)
    return 1 + own, 2 * (own + sum(peers.values()))
