"""HCCL_ALGO strings, such as `level0:NA;level1:ring` or `allreduce=level1:NHR/allgather=level1:ring`."""

import re
from functools import lru_cache

from sim.base.errors import InputError, quoted, unknown

EVERY_OP = ""

_OPS = {
    "allreduce": "all_reduce",
    "allgather": "all_gather",
    "reducescatter": "reduce_scatter",
    "alltoall": "all_to_all",
    "sendrecv": "send_recv",
} | {op: op for op in ("broadcast", "reduce", "scatter", "gather", "send", "receive")}
_UNSET = ("NA", "null")
_BETWEEN_PODS = (*_UNSET, "ring", "H-D_R", "NHR", "NB", "pipeline")
_CHOICES = {
    "level0": (*_UNSET, "fullmesh"),
    "level1": (*_BETWEEN_PODS, "NHR_V1", "AHC", "AHC_BROKE", "pairwise", "fullmesh"),
    "level2": _BETWEEN_PODS,
    "level3": _BETWEEN_PODS,
}


def bare_setting(text: str) -> str:
    """The value alone, without the spaces, quotes and `export HCCL_ALGO=` of a shell line."""
    return re.sub(r"^(export)?HCCL_ALGO=", "", "".join(text.split())).strip("\"'")


@lru_cache(maxsize=256)
def parse_hccl_algo(text: str) -> dict[str, dict[int, str]]:
    """HCCL's name of the algorithm on each level that has one, by operation or under `EVERY_OP`."""
    entries = bare_setting(text).rstrip("/").split("/")
    if len(entries) == 1 and "=" not in entries[0]:
        return {EVERY_OP: _parse_levels(entries[0])}
    settings = {}
    for entry in entries:
        op, equals, levels = entry.partition("=")
        if not equals:
            raise InputError(
                f"{quoted(entry)} names no operation; give one list for all operations, or write each "
                "list like allreduce=level0:NA;level1:ring"
            )
        if op not in _OPS:
            raise InputError(unknown("HCCL_ALGO operation", op, _OPS))
        if _OPS[op] in settings:
            raise InputError(f"HCCL_ALGO sets {op} twice; keep one")
        settings[_OPS[op]] = _parse_levels(levels)
    return settings


def _parse_levels(text: str) -> dict[int, str]:
    names: dict[int, str] = {}
    for entry in text.rstrip(";").split(";"):
        level, colon, name = entry.partition(":")
        if not colon:
            raise InputError(f"{quoted(entry)} is no HCCL_ALGO setting; write it like level0:NA;level1:ring")
        if level not in _CHOICES:
            raise InputError(unknown("HCCL_ALGO level", level, _CHOICES))
        if name not in _CHOICES[level]:
            raise InputError(f"{unknown(f'{level} algorithm', name, _CHOICES[level])} (letter case matters)")
        if int(level[-1]) in names:
            raise InputError(f"HCCL_ALGO sets {level} twice; keep one")
        names[int(level[-1])] = name
    return {level: name for level, name in names.items() if name not in _UNSET}
