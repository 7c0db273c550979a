"""The names of the collective operations and element types."""

from typing import Annotated

from sim.base.spec import one_of, pick

OPS = ("all_reduce", "all_gather", "reduce_scatter", "all_to_all", "broadcast", "reduce", "send_recv")
"""The operations that calibration fits."""
EVEN_OPS = {"all_gather_v": "all_gather", "reduce_scatter_v": "reduce_scatter"}
"""The operations with a size for each rank, and what each is if the sizes are equal."""
ALL_OPS = (*OPS, "scatter", "barrier", *EVEN_OPS)
ROOTED_OPS = ("broadcast", "reduce")
"""The operations that take a whole vector from a root, or to it. A scatter has a root too."""
SHARDED_OPS = ("all_reduce", "all_gather", "reduce_scatter")
"""The operations that are a reduce-scatter, an all-gather, or the two in turn."""
REDUCING_OPS = ("all_reduce", "reduce_scatter", "reduce", "reduce_scatter_v")
VECTOR_OPS = ("all_reduce", *ROOTED_OPS)
"""The operations whose data is one vector, which an algorithm may cut where it likes."""
_OP_ALIASES = {"alltoallv": "all_to_all", "alltoallvc": "all_to_all", "bcast": "broadcast"}

ELEMENT_BYTES = {
    **dict.fromkeys(["int8", "uint8", "fp8"], 1),
    **dict.fromkeys(["int16", "uint16", "fp16", "bf16"], 2),
    **dict.fromkeys(["int32", "uint32", "fp32"], 4),
    **dict.fromkeys(["int64", "uint64", "fp64"], 8),
}
_DTYPE_ALIASES = {
    **{f"float{bits}": f"fp{bits}" for bits in (8, 16, 32, 64)},
    "half": "fp16",
    "float": "fp32",
    "double": "fp64",
    "bfloat16": "bf16",
    "bfp16": "bf16",
}

Op = Annotated[str, one_of("operation", ALL_OPS, _OP_ALIASES)]
Dtype = Annotated[str, one_of("dtype", ELEMENT_BYTES, _DTYPE_ALIASES)]


def parse_op(name: object, ops: tuple[str, ...] = ALL_OPS) -> str:
    """Our name for an operation, given ours or HCCL's (`AllReduce`, `allreduce`)."""
    return pick("operation", name, ops, _OP_ALIASES)


def parse_dtype(name: object) -> str:
    return pick("dtype", name, ELEMENT_BYTES, _DTYPE_ALIASES)


def bus_factor(op: str, ranks: int) -> float:
    """Bus bandwidth over algorithm bandwidth, as nccl-tests defines it."""
    if op in (*ROOTED_OPS, "send_recv"):
        return 1.0
    return (2 if op == "all_reduce" else 1) * (ranks - 1) / ranks
