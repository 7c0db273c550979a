"""The libraries' names for operations and element types."""

import re
from functools import lru_cache

from sim.traces.trace import UNKNOWN_OP

TRANSFER = "send_recv"

# The first that fits wins, so a name comes before those that it contains.
_OPS = {
    "allreduce": "all_reduce",
    "allgatherv": "all_gather_v",
    "allgather": "all_gather",
    "reducescatterv": "reduce_scatter_v",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "send": TRANSFER,
    "recv": TRANSFER,
    "receive": TRANSFER,
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}
_ELEMENT_BYTES = {
    1: "byte char signedchar unsignedchar bool int8 uint8 hif8",
    2: "half bfloat16 short shortint fp16 bfp16 bf16 float16 int16 uint16",
    4: "float int unsignedint fp32 float32 int32 uint32",
    8: "double long longint longlong fp64 float64 int64 uint64 complexfloat",
    16: "complexdouble int128",
}
_BYTES_BY_TYPE = {name: size for size, names in _ELEMENT_BYTES.items() for name in names.split()}


def _bare(name: str) -> str:
    return re.sub(r"c10::|[^a-z0-9]", "", name.lower())


@lru_cache(maxsize=1024)
def op_in(name: str) -> str:
    """The operation that a name such as `_allgather_base` or `hcom_allReduce_` holds."""
    bare = _bare(name)
    return next((op for word, op in _OPS.items() if word in bare), UNKNOWN_OP)


def directions_in(name: str) -> tuple[bool, bool]:
    """Whether a transfer of this name only sends, and whether it only receives."""
    sends, receives = "send" in name.lower(), bool(re.search("recv|receive", name.lower()))
    return sends and not receives, receives and not sends


@lru_cache(maxsize=1024)
def element_bytes_of(name: str) -> int | None:
    bare = _bare(name)
    return 1 if bare.startswith(("float8", "fp8")) else _BYTES_BY_TYPE.get(bare)
