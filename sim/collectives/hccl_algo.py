"""HCCL_ALGO strings, such as `level0:NA;level1:ring` or `allreduce=level1:NHR/allgather=level1:ring`.

In place of a list of levels, the 950 takes an executor with its templates, such as `sequence{mesh,nhr}`.
"""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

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
_EXECUTORS = {name: name for name in ("sole", "sequence", "parallel", "concurrent", "omnipipe")} | {
    "concur": "concurrent",
    "pipeline": "omnipipe",
}
TEMPLATES_OF_950 = {
    **dict.fromkeys(("mesh", "mesh2die", "meshmultilink"), "mesh"),
    "meshoneshot": "mesh_one_shot",
    "meshtwoshot": "mesh_two_shot",
    **dict.fromkeys(("meshconcur", "meshdetour"), "mesh_detour"),
    "meshchunk": "mesh_chunk",
    "meshchunktwoshot": "mesh_chunk_two_shot",
    "nhr": "nhr",
    **dict.fromkeys(("nhrmultilink", "nhrmulti"), "nhr_multi"),
}
_EXECUTOR_ENTRY = re.compile(r"(?:(\w+)[=:])?(\w+)\{((?:level\d[=:])?\w+(?:,(?:level\d[=:])?\w+){0,2})\}")


class ExecutorSetting(NamedTuple):
    """An executor and its templates, innermost level first, by our names."""

    executor: str
    templates: tuple[str, ...]


def bare_setting(text: str) -> str:
    """The value alone, without the spaces, quotes, comment and `export HCCL_ALGO=` of a shell line."""
    line = "".join(re.sub("#.*", "", text).split())
    return re.sub(r"^(export)?HCCL_ALGO=", "", line).rstrip(";").strip("\"'")


def parse_hccl_algo(text: str) -> dict[str, dict[int, str]]:
    """HCCL's name of the algorithm on each level that has one, by operation or under `EVERY_OP`."""
    return {op: levels for op, levels in _settings(text).items() if isinstance(levels, dict)}


def executor_setting(text: str, op: str) -> ExecutorSetting | None:
    """What the 950's grammar asks for this operation, if anything."""
    settings = _settings(text)
    setting = settings.get(op, settings.get(EVERY_OP))
    return setting if isinstance(setting, ExecutorSetting) else None


@lru_cache(maxsize=256)
def _settings(text: str) -> Mapping[str, dict[int, str] | ExecutorSetting]:
    if "{" in (bare := bare_setting(text)):
        return _parse_executors(bare)
    entries = bare.rstrip("/").split("/")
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


def _parse_executors(text: str) -> dict[str, ExecutorSetting]:
    settings = {}
    for entry in re.split("[;/]", text.lower().replace("_", "").rstrip(";/")):
        if not (found := _EXECUTOR_ENTRY.fullmatch(entry)):
            raise InputError(
                f"{quoted(entry)} is not in the 950's HCCL_ALGO grammar as we read it: an executor with one "
                "to three templates, like sequence{mesh,nhr} or allreduce=sole{nhr}"
            )
        op, executor, listed = found.groups()
        templates = re.sub(r"level\d[=:]", "", listed).split(",")
        if re.findall(r"level(\d)", listed) not in ([], [*map(str, range(len(templates)))]):
            raise InputError(f"{quoted(entry)}: in the 950's HCCL_ALGO grammar, list the levels in order")
        for kind, names, known in (
            ("operation", [op] if op else [], _OPS),
            ("executor", [executor], _EXECUTORS),
            ("template", templates, TEMPLATES_OF_950),
        ):
            for name in (name for name in names if name not in known):
                raise InputError(f"in the 950's HCCL_ALGO grammar: {unknown(kind, name, known)}")
        if (key := _OPS[op] if op else EVERY_OP) in settings:
            raise InputError(f"HCCL_ALGO sets {op or 'all operations'} twice; keep one")
        settings[key] = ExecutorSetting(
            _EXECUTORS[executor], tuple(TEMPLATES_OF_950[name] for name in templates)
        )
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
