"""`msccl`: the schedule in an MSCCL or RCCL file, proved and then timed."""

from functools import lru_cache
from pathlib import Path

from sim.base.errors import InputError, VerificationError
from sim.base.operations import ROOTED_OPS
from sim.base.units import format_exact_size
from sim.cluster.device import Device
from sim.cluster.protocol import Protocol
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.programs.msccl_file import Algo, parse_algo
from sim.collectives.algorithms.programs.msccl_proof import prove
from sim.collectives.algorithms.programs.rounds import Rounds, schedule_of
from sim.collectives.schedule import Cost, Request, Schedule
from sim.collectives.schedule_file import ScheduleFile
from sim.groups.shape import Shape

_PAYLOAD_SHARES = {"LL": 1 / 2, "LL128": 15 / 16}
"""The rest of the bytes on the wire are flags."""


@lru_cache(maxsize=16)
def algo_of(file: ScheduleFile) -> Algo:
    return parse_algo(file.text, file.name)


@lru_cache(maxsize=64)
def _proof(file: ScheduleFile, root: int) -> Rounds | str:
    """The rounds, or the fault. It holds for all sizes, so a sweep proves a file once."""
    try:
        return prove(algo_of(file), root)
    except VerificationError as error:
        return str(error)
    except InputError as error:
        raise InputError(error.message, file=file.name) from None


def why_not(algorithm: Algorithm, request: Request, shape: Shape) -> str | None:
    assert algorithm.file
    algo, name = algo_of(algorithm.file), algorithm.file.name
    if algo.op != request.op:
        return f"{name} is for {algo.op}; change the operation or the file"
    if algo.ranks != shape.ranks:
        return f"{name} is for {algo.ranks:,} ranks, and the group has {shape.ranks:,}"
    return f"{name} sends blocks of one size; remove peer_bytes, or use flat" if request.peer_bytes else None


def build(algorithm: Algorithm, request: Request, shape: Shape, device: Device, cost: Cost) -> Schedule:
    assert algorithm.file
    algo, proof = algo_of(algorithm.file), _proof(algorithm.file, request.root)
    name = Path(algorithm.file.name).name
    if isinstance(proof, str):
        root = f" with root {request.root}" * (request.op in (*ROOTED_OPS, "scatter"))
        raise VerificationError(f"{algorithm.file.name}{root}: {proof}")
    # One kernel runs all the thread blocks, on the caller's stream and buffers.
    schedule = schedule_of("msccl", proof, request, shape, device, streams=0, copies=False)
    if algo.protocol in _PAYLOAD_SHARES:
        schedule.protocol = Protocol(payload_share=_PAYLOAD_SHARES[algo.protocol])
    if reason := _why_unused(algo, request, name):
        schedule.message = f"{reason}, so the library would not use it"
    return schedule


def _why_unused(algo: Algo, request: Request, name: str) -> str | None:
    size = format_exact_size(request.size_bytes)
    if not algo.min_bytes <= request.size_bytes <= (algo.max_bytes or request.size_bytes):
        end = f"to {format_exact_size(algo.max_bytes)}" if algo.max_bytes else "and more"
        return f"{size} is outside the byte range of {name} ({format_exact_size(algo.min_bytes)} {end})"
    if request.size_bytes % (algo.chunks * request.element_bytes):
        return f"the elements of {size} do not divide into the {algo.chunks:,} chunks of {name}"
    return None
