"""Build the schedule of an algorithm, or say why the algorithm cannot run."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache
from importlib import import_module

from sim.base.errors import InputError
from sim.base.operations import ROOTED_OPS
from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.schedule import Cost, Request, Schedule
from sim.collectives.uneven_blocks import fitted, padded
from sim.groups.shape import Shape

_module = cache(import_module)


def build_schedule(
    algorithm: Algorithm | None, request: Request, shape: Shape, device: Device, cost: Cost
) -> Schedule:
    """The schedule of the algorithm, or of the default one if none is given."""
    if algorithm is None:
        algorithm = _default(request, shape)
    elif reason := why_not(algorithm, request, shape):
        raise InputError(f"{algorithm.name} cannot run this {request.op}: {reason}", key="algorithm")
    kind = algorithm.kind
    build = _module(kind.module).build
    if request.rank_bytes and not kind.sees_rank_bytes:
        return on_equal_blocks(build, algorithm, request, shape, device, cost)
    schedule: Schedule = build(algorithm, request, shape, device, cost)
    return schedule


def on_equal_blocks(
    build: Callable[..., Schedule],
    algorithm: Algorithm,
    request: Request,
    shape: Shape,
    device: Device,
    cost: Cost,
) -> Schedule:
    """The schedule of a request with `rank_bytes`, from a `build` that knows only equal blocks."""
    # An algorithm makes its own choices on the equal blocks too, since unequal ones are slow to time.
    return fitted(build(algorithm, padded(request, shape.ranks), shape, device, cost), request)


def _default(request: Request, shape: Shape) -> Algorithm:
    """OmniPipe where there is no root and every level has links of its own, else hierarchical, else flat."""
    # Tiers gain nothing from working side by side on their one port, and their contention is slow to time.
    has_tiers = len(shape.networks) < len(shape.spanned_axes)
    is_rooted = request.op in (*ROOTED_OPS, "scatter")
    names = ("hierarchical", "flat") if has_tiers or is_rooted else ("omnipipe", "hierarchical", "flat")
    return next(one for one in map(named, names) if not why_not(one, request, shape))


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    """Why the algorithm cannot perform the request on the shape, with a remedy; None if it can."""
    kind = algorithm.kind
    if request.rank_bytes and not kind.sees_rank_bytes:
        request = padded(request, shape.ranks)
    if kind.ops and request.op not in kind.ops:
        return f"it is for {', '.join(kind.ops)}; use hierarchical"
    if kind.needs_grid and shape.uneven:
        return "the group is not a grid of the cluster's levels; use hierarchical or flat"
    own_reason = getattr(_module(kind.module), "why_not", None)
    return own_reason(algorithm, request, shape) if own_reason else None


@lru_cache(maxsize=4096)
def named(name: str, **settings: Hashable) -> Algorithm:
    """The algorithm with its defaults, but for these settings."""
    return Algorithm.parse({"name": name, **settings})
