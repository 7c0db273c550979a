"""The strings NCCL_ALGO and NCCL_PROTO, such as `Ring,Tree`, `^LL128` or `ring;allreduce:tree`."""

from functools import lru_cache

from sim.base.operations import parse_op
from sim.base.spec import pick

_NAMES = {
    "nccl_algo": ("Tree", "Ring", "CollNetDirect", "CollNetChain", "NVLS", "NVLSTree", "PAT"),
    "nccl_proto": ("LL", "LL128", "Simple"),
}
_KINDS = {"nccl_algo": "NCCL algorithm", "nccl_proto": "NCCL protocol"}


@lru_cache(maxsize=256)
def allowed(key: str, text: str | None, op: str) -> tuple[str, ...]:
    """The names that the setting leaves for an operation. The last entry that concerns it holds."""
    every = names = _NAMES[key]
    for entry in text.strip("; ").split(";") if text is not None else ():
        prefix, _, listed = (part.strip() for part in entry.rpartition(":"))
        words = [word.strip() for word in listed.removeprefix("^").split(",")]
        if key == "nccl_algo" and "collnet" in map(str.lower, words):
            words = [word for word in words if word.lower() != "collnet"] + ["CollNetDirect", "CollNetChain"]
        given = {pick(_KINDS[key], word, every) for word in words}
        if not prefix or parse_op(prefix) == op:
            names = tuple(name for name in every if (name in given) != listed.startswith("^"))
    return names


def checked(key: str, text: str) -> str:
    allowed(key, text, "all_reduce")
    return text
