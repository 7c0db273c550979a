"""A user's algorithm: a function that writes a `Program`. It is proved anew for every collective."""

from collections.abc import Callable
from typing import TypeVar

from sim.base.errors import InputError
from sim.base.plugins import ALGORITHM, find_plugin, register
from sim.cluster.device import Device
from sim.collectives.algorithm import BUILT_IN_NAMES, Algorithm
from sim.collectives.algorithms.programs.program import Program
from sim.collectives.algorithms.programs.rounds import schedule_of
from sim.collectives.algorithms.programs.terms import OPS
from sim.collectives.schedule import Cost, Request, Schedule
from sim.collectives.verifier.limits import MAX_VERIFIED_RANKS
from sim.groups.shape import Shape

Writer = TypeVar("Writer", bound=Callable[[Program], object])


def register_algorithm(algorithm: Writer, name: str | None = None) -> Writer:
    """Make a function that writes a `Program` available as `algorithm: NAME`. It works as a decorator too.

    The name is the function's unless one is given. Registering a name again replaces its algorithm.
    """
    if isinstance(name, str) and set(name) & set(":={"):
        raise InputError(f"{name!r} would be read as an HCCL_ALGO string; choose another name")
    register(ALGORITHM, algorithm, name, BUILT_IN_NAMES)
    return algorithm


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    if request.op not in OPS or request.peer_bytes:
        return f"a plug-in is for {', '.join(OPS)}, with blocks of one size; use flat"
    if shape.ranks > MAX_VERIFIED_RANKS:
        limit = f"{shape.ranks:,} ranks is past the verifier's limit of {MAX_VERIFIED_RANKS:,}"
        return f"a plug-in is verified before it is timed, and {limit}; use a smaller group"
    return None


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    plugin, program = find_plugin(ALGORITHM, algorithm.name), Program(request, shape, device)
    with plugin.working_on(f"{request.op} on {' x '.join(map(str, shape.sizes))} ranks"):
        if shape.ranks > 1:
            plugin.function(program)
        proved = program.proved()
    patterns = {one.pattern for one in proved.rounds if one.pattern is not None}
    streams = max((pattern.streams(shape.ranks) for pattern in patterns), default=0)
    # A loop has room for as much again as the data. Arrivals that need more make the loops shorter.
    waiting = max((one.added for one in proved.rounds), default=0)
    if device.buffer_bytes and waiting > proved.chunks:
        room_bytes = device.buffer_bytes * 2 * proved.chunks // (proved.chunks + waiting)
        device = device.model_copy(update={"buffer_bytes": room_bytes})
    return schedule_of(algorithm.name, proved, request, shape, device, streams=streams, copies=True)
