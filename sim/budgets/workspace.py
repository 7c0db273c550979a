"""How much workspace HCCL reserves for an operation when it compiles offline (CANN hcomm 8958adbf03)."""

from typing import Annotated, Any

from sim.base.errors import InputError
from sim.base.integers import ceil_div
from sim.base.operations import ELEMENT_BYTES, Dtype
from sim.base.spec import Count, Index, one_of
from sim.base.units import KIB, MIB
from sim.budgets.call import Call

MAX_COUNT = 2**35 - 1
_FIXED_BYTES, _PAGE_BYTES = 32 * KIB, 4 * KIB


class WorkspaceCall(Call):
    """The keywords of `estimate_workspace`."""

    ranks: Count
    count: Index
    """The call's count argument, in elements."""
    dtype: Dtype
    servers: Index = 0
    """0 if unknown."""
    reduce_op: Annotated[str, one_of("reduction", ("sum", "prod", "max", "min"))] = "sum"
    aiv_only: bool = False
    alltoall_one_level: bool = False
    counts: tuple[Index, ...] | None = None
    """`reducescatterv`: each rank's count. By default all are `count`."""

    @property
    def size_bytes(self) -> int:
        return self.count * ELEMENT_BYTES[self.dtype]


def estimate_workspace(**inputs: Any) -> int:
    """The bytes that HCCL reserves. The keywords are the fields of `WorkspaceCall`.

    A call that HCCL refuses raises an `InputError` whose rule is `not_supported` or `invalid_parameter`.
    """
    call = WorkspaceCall.parse(inputs)
    if call.count > MAX_COUNT:
        message = f"{call.count:,} elements is past HCCL's limit of {MAX_COUNT:,}; split the operation"
        raise InputError(message, rule="invalid_parameter", key="count")
    reduces = call.op in ("allreduce", "reducescatter", "reducescatterv")
    if reduces and call.deterministic == "strict" and call.device not in ("a2", "a3"):
        message = f"strict needs an a2 or an a3, got the {call.device}; use enable"
        raise InputError(message, rule="not_supported", key="deterministic")
    return ceil_div(_FIXED_BYTES + _scratch_bytes(call), _PAGE_BYTES) * _PAGE_BYTES


def _scratch_bytes(call: WorkspaceCall) -> int:
    match call.op:
        case "allreduce":
            return _all_reduce_scratch_bytes(call)
        case "reducescatter":
            return call.size_bytes * call.ranks * (2 if call.is_deterministic else 1)
        case "reducescatterv" if call.device != "a2":
            return call.size_bytes
        case "reducescatterv" if call.is_deterministic or call.ranks > 8:
            return (max(call.counts or [call.count]) * ELEMENT_BYTES[call.dtype] + KIB) * call.ranks
        case "reducescatterv" | "alltoall":
            return call.size_bytes * call.ranks
        case "alltoallv" | "alltoallvc" if call.ranks > 2 and not call.alltoall_one_level:
            raise InputError(
                f"the workspace of a staged {call.op} is known only to a live group; set alltoall_one_level",
                rule="invalid_parameter" if call.op == "alltoallv" else "not_supported",
            )
        case "broadcast" if call.size_bytes <= 32 * MIB:
            return 4 * call.size_bytes
    return 0


def _all_reduce_scratch_bytes(call: WorkspaceCall) -> int:
    if not call.is_deterministic:
        aiv_only = call.aiv_only and call.device != "950"
        return 4 * call.size_bytes if call.size_bytes <= 16 * MIB or aiv_only else 0
    if call.device != "a2" or call.size_bytes > 64 * KIB or call.reduce_op == "prod" or call.dtype == "int64":
        return 0
    if call.servers == 0:
        return 7 * call.size_bytes
    is_small_mesh = call.servers == 1 and call.ranks > 2 and call.ranks != 8
    return (call.ranks - 1) * call.size_bytes if is_small_mesh else 0
