"""Which of a user's settings HCCL follows on the devices before the 950. For the others it chooses itself."""

from sim.base.errors import InputError
from sim.base.operations import EVEN_OPS, SHARDED_OPS
from sim.cluster.device import Device
from sim.collectives.algorithm import Algorithm
from sim.collectives.build import named
from sim.collectives.hccl_algo import EVERY_OP, parse_hccl_algo
from sim.collectives.schedule import Request
from sim.groups.shape import Shape

_FOR_ALL_TO_ALL = ("pairwise", "fullmesh", "pipeline")


def followed(algorithm: Algorithm, request: Request, shape: Shape, device: Device) -> tuple[Algorithm, str]:
    """`hccl` with only the settings that take effect on this request, and a message about the others."""
    text, op = algorithm.hccl_algo or "", EVEN_OPS.get(request.op, request.op)
    engines = ("aicpu", "aiv") if device.base == "a3" else ("aicpu",)
    for what, is_given in (
        (f"`engine: {algorithm.engine}`", algorithm.engine not in engines),
        ("`symmetric_memory`", algorithm.symmetric_memory),
        ("the HCCL_ALGO grammar executor{templates}", "{" in text),
    ):
        if is_given:
            raise InputError(
                f"{what} is for the 950, and the device is {device.base}; remove it", key="algorithm"
            )
    if not text or op == "send_recv":
        return algorithm, ""
    settings = parse_hccl_algo(text)
    asked = settings.get(op) or settings.get(EVERY_OP, {})
    reasons = {level: _why_not(level, name, op, request, shape, device) for level, name in asked.items()}
    message = "; ".join(
        f"HCCL_ALGO's level{level}:{asked[level]} {reason}, so HCCL's default runs there"
        for level, reason in reasons.items()
        if reason
    )
    kept = ";".join(f"level{level}:{name}" for level, name in asked.items() if not reasons[level])
    return named("hccl", hccl_algo=kept or None, engine=algorithm.engine), message


def _why_not(level: int, name: str, op: str, request: Request, shape: Shape, device: Device) -> str | None:
    if op == "all_to_all" and name not in _FOR_ALL_TO_ALL:
        return f"is not for {op}"
    if op not in SHARDED_OPS and name.startswith("AHC"):
        return f"is not for {op}"
    if name == "pairwise" and op != "all_to_all":
        return f"is not for {op}"
    if name != "pipeline":
        return None
    if level > 1:
        return "is not modelled" if op in ("all_gather", "reduce_scatter") else f"is not for {op}"
    if op not in (*SHARDED_OPS, "all_to_all"):
        return f"is not for {op}"
    if shape.uneven:
        return "needs equal servers"
    if request.peer_bytes:
        return "is not modelled with sizes per peer"
    return "needs servers that are meshes, as on the A2" if device.base == "a3" else None
