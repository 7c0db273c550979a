"""HCCL's automatic choice of engine, executor and templates on the Ascend 950 (hicann/hccl 09300b70).

A cell holds rules, separated by semicolons, and the first whose conditions all hold decides. `-`, or the end
of the cell, means that the engine has no answer. docs/hccl-950.md explains the letters.
"""

import operator
import re
from collections.abc import Sequence
from functools import cache
from math import prod
from numbers import Integral
from typing import NamedTuple

from sim.base.errors import InputError, quoted, within
from sim.base.operations import ELEMENT_BYTES, REDUCING_OPS, VECTOR_OPS, parse_dtype
from sim.base.spec import pick
from sim.base.units import KIB, MIB
from sim.cluster.engines import ENGINES
from sim.cluster.machine import MACHINES

OPS = ("all_gather", "reduce_scatter", "all_reduce", "broadcast", "reduce", "scatter", "all_to_all")

RULES: dict[tuple[str, str], tuple[str, ...]] = {  # A row has a cell for each of OPS, in that order.
    ("aicpu", "mesh"): (
        "up, T > 1G -> detour; up, N = 2, S >= 4M -> detour; mesh",
        "wide -> mesh; up, N = 2, S >= 4M -> detour; S > N*N*256K -> chunk; mesh",
        "up, not wide, N = 2, S >= 8M -> detour; S <= 8M -> one; wide -> two; up, S > 4G -> detour; "
        "S > N*N*4M -> chunk2; two",
        "two",
        "S >= 8M -> two; mesh",
        "mesh",
        "mesh",
    ),
    ("aicpu", "clos"): (
        "multi",
        "wide -> cpu; multi",
        "wide -> cpu; multi",
        "multi",
        "wide -> cpu; nhr",
        "mesh",
        "mesh",
    ),
    ("aicpu", "mesh_clos"): (
        "N >= 1024, T >= 1G -> Par; S <= 1M -> nhr; T > 4G -> Seq; Par",
        "wide -> cpu; N >= 256, T >= 1G -> Par; S <= 4M -> nhr; T > 4G -> Seq; Par",
        "wide -> cpu; S <= 32M -> nhr; S > 4G -> Seq; Par",
        "Par",
        "wide -> cpu; Par",
        "Par",
        "mesh",
    ),
    ("aicpu", "ubx1"): (
        "S > 512K -> Con; mesh",
        "not wide, S >= 512K -> Con; mesh",
        "S <= 8M -> one; wide -> two; Con",
        "two",
        "not wide, S >= 8M -> two; mesh",
        "mesh",
        "elements > 512 -> Con; mesh",
    ),
    ("aicpu", "ubx"): (
        "S <= 512K -> nhr; S < 4M -> Par; Omni",
        "wide -> cpu; S < 512K -> nhr; sym -> Omni; Par",
        "wide -> cpu; S < 512K -> nhr; sym -> Omni; Par",
        "Par",
        "wide -> cpu; Par",
        "Par",
        "mesh",
    ),
    ("aicpu", "pcie"): (
        "S < 4M -> Par; Omni",
        "wide -> cpu; S < 4M -> Par; Omni",
        "wide -> cpu; S < 32M -> Par; Omni",
        "Par",
        "wide -> cpu; Par",
        "Par",
        "mesh",
    ),
    ("aicpu", "three_level"): (
        "Seq",
        "wide -> cpu; Seq",
        "wide -> cpu; Seq",
        "Seq",
        "wide -> cpu; Seq",
        "Seq",
        "mesh",
    ),
    ("aicpu", "uboe"): (
        "n0 = 8 -> Omni; Par",
        "wide -> cpu; n0 = 8 -> Omni; Par",
        "wide -> cpu; n0 = 8 -> Omni; Par",
        "Par",
        "wide -> cpu; Par",
        "nhr",
        "mesh",
    ),
    ("dpu", "host_nic"): ("Seq", "not wide -> Seq", "not wide -> Seq", "Seq", "Seq", "Seq", "host_mesh"),
    ("dpu", "ubx_host_nic"): ("Omni", "not wide -> Omni", "not wide -> Omni", "-", "-", "Seq", "host_mesh"),
    ("ccu_ms", "mesh"): (
        "up, N = 2, S >= 4M -> -; mesh",
        "up, N = 2, S >= 4M -> -; mesh",
        "up, N = 2, S >= 8M -> -; S < 512K -> one; mesh",
        "mesh",
        "S < 8M -> mesh",
        "-",
        "-",
    ),
    ("ccu_ms", "ubx1"): (
        "S <= 512K -> mesh",
        "S < 512K -> mesh; Con",
        "S < 512K -> one; Con",
        "mesh",
        "S < 8M -> mesh",
        "-",
        "-",
    ),
    ("ccu_ms", "ubx"): (
        "S <= 512K -> mesh",
        "S < 512K, N <= 8 -> mesh; S >= 2M -> Omni",
        "S < 512K, N <= 8 -> mesh; S >= 32M -> Omni",
        "-",
        "S >= 64M -> Omni",
        "-",
        "-",
    ),
    ("ccu_sched", "mesh"): (
        "up, N = 2, S >= 4M -> -; mesh",
        "S < N*1M -> mesh",
        "S <= N*N*1M -> mesh",
        "mesh",
        "S < 8M -> two; N = 8, S <= 16M -> two",
        "mesh",
        "mesh",
    ),
    ("ccu_sched", "clos"): ("nhr", "nhr", "S < 8M -> nhr", "nhr", "nhr", "nhr", "-"),
    ("ccu_sched", "mesh_clos"): (
        "N > 64 -> -; N <= 8, S <= 1M -> mesh; N <= 8 -> Par; N <= 32, S < 128K -> mesh; n1 > 16 -> nhr; "
        "S < 4M -> Seq; Par",
        "S >= 32M -> -; n0 = 8, n1 = 2, T >= 4M, T <= 16M -> mesh; N < 64, T < 512K -> mesh; n1 > 16 -> nhr; "
        "N < 64, T < 16M -> Seq; N = 64, T <= 16M -> Seq; N = 64, T <= 128M -> Par",
        "S > 64M -> -; N < 64, S <= 512K -> mesh; N < 64 -> Seq; N = 64, S <= 16M -> Seq; "
        "N > 64, S <= 32M -> Seq; Par",
        "N < 64, S > 64M -> -; N >= 64, S/N > 1M -> -; N <= 64, S/N <= 16K -> mesh; S/N <= 4M -> nhr; Par",
        "N < 64, S > 64M -> -; N >= 64, S/N > 1M -> -; S/N <= 256K -> nhr; Par",
        "N <= 64, S <= 1M -> Par",
        "N <= 64 -> mesh",
    ),
    ("ccu_sched", "ubx1"): (
        "S > 512K -> Con; mesh",
        "S < 512K -> mesh; Con",
        "S < 512K -> mesh; Con",
        "mesh",
        "S < 8M -> mesh",
        "mesh",
        "S > 512 -> Con; mesh",
    ),
    ("ccu_sched", "ubx"): (
        "S <= 512K -> mesh; S < 16M -> Par; Omni",
        "S < 512K -> multi; S < 4M -> Par; Omni",
        "S < 512K -> multi; S < 64M -> Par; Omni",
        "S < 16M -> Par; Omni",
        "S < 128M -> Par; Omni",
        "T < 16M -> Par; Omni",
        "mesh",
    ),
}

_TEMPLATES = {
    "cpu": "nhr_cpu_reduce",
    "multi": "nhr_multi",
    "one": "mesh_one_shot",
    "two": "mesh_two_shot",
    "chunk": "mesh_chunk",
    "chunk2": "mesh_chunk_two_shot",
    "detour": "mesh_detour",
}
_EXECUTORS = {"Par": "parallel", "Seq": "sequence", "Con": "concurrent", "Omni": "omnipipe"}
_HANDS_OVER_TO = {"ccu_ms": "ccu_sched", "ccu_sched": "aicpu", "aiv": "aicpu"}
_THREE_LEVELS = ("three_level", "uboe", "ubx_host_nic")
_ONE_LEVEL = ("mesh", "clos")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, "=": operator.eq, ">=": operator.ge, ">": operator.gt}
_UNITS = {"K": KIB, "M": MIB, "G": KIB * MIB}


class Selection(NamedTuple):
    """HCCL's choice. If the call fails, the engine and the executor are `none`."""

    engine: str
    executor: str
    templates: list[str]
    """Innermost level first."""
    rule: str
    """The row of the table, and the conditions that decided."""


class _Call(NamedTuple):
    op: str
    machine: str
    row: str
    dtype: str
    is_product: bool
    buffer_bytes: int
    facts: dict[str, int]


def select_hccl(
    op: str,
    machine: str,
    sizes: Sequence[int],
    bytes: int,
    dtype: str = "bf16",
    reduce_op: str = "sum",
    symmetric_memory: bool = False,
    requested_engine: str = "aicpu",
    *,
    buffer_bytes: int = 400 * MIB,
) -> Selection:
    """What HCCL runs on `sizes` = [n0, n1, n2] ranks of an Ascend 950 machine.

    `bytes` is one rank's block, the bytes for one peer in an all-to-all, or the vector of an all-reduce,
    broadcast or reduce.
    """
    op, machine = pick("operation", op, OPS), pick("machine", machine, MACHINES)
    engine, dtype = pick("engine", requested_engine, ENGINES), parse_dtype(dtype)
    with within("reduce_op"):
        reduce_op = pick("operator", reduce_op, ("sum", "prod", "max", "min", "none"))
    if (
        not isinstance(sizes, list | tuple)
        or not 0 < len(sizes) <= 3
        or not all(_is_count(n, 1) for n in sizes)
    ):
        raise InputError(f"expected up to three whole numbers from 1, got {quoted(sizes)}", key="sizes")
    if not _is_count(bytes, 0):
        raise InputError(f"expected a whole number of bytes from 0, got {quoted(bytes)}", key="bytes")
    n0, n1, n2 = (*map(int, sizes), 1, 1)[:3]
    if (n2 > 1) != (machine in _THREE_LEVELS) or (n1 > 1 and machine in _ONE_LEVEL):
        levels = (
            "three levels" if machine in _THREE_LEVELS else "one level" if machine in _ONE_LEVEL else "two"
        )
        raise InputError(f"{quoted(sizes)} does not suit {machine}, which has {levels}", key="sizes")
    ranks, reduces, is_product = n0 * n1 * n2, op in REDUCING_OPS, op in REDUCING_OPS and reduce_op == "prod"
    facts = {
        "N": ranks,
        "n0": n0,
        "n1": n1,
        "S": bytes,
        "T": bytes * ranks,
        "S/N": bytes // ranks,
        "elements": bytes // ELEMENT_BYTES[dtype],
        "up": machine == "mesh_clos" and n1 == 1,
        "wide": is_product or (reduces and ELEMENT_BYTES[dtype] == 8),
        "sym": symmetric_memory,
    }
    row = "mesh" if facts["up"] else "ubx1" if machine == "ubx" and n1 == 1 and n0 <= 4 else machine
    call = _Call(op, machine, row, dtype, is_product, buffer_bytes, facts)
    engine = "dpu" if machine.endswith("host_nic") else "aicpu" if engine == "dpu" else engine
    while True:
        needs_aiv = machine == "pcie" and ranks > 8 and (op == "all_to_all" or (reduces and dtype == "int64"))
        if is_forced := needs_aiv and engine == "aicpu":
            engine = "aiv"
        answer, why = _by_aiv(call, is_forced) if engine == "aiv" else _by_table(call, engine)
        rule = f"{engine} on {row}: {why}"
        if answer in _EXECUTORS:
            return Selection(engine, _EXECUTORS[answer], _templates(answer, engine, call), rule)
        if answer != "-":
            return Selection(engine, "sole", [_TEMPLATES.get(answer, answer)], rule)
        if is_forced or engine not in _HANDS_OVER_TO:
            return Selection("none", "none", [], rule)
        engine = _HANDS_OVER_TO[engine]


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _by_table(call: _Call, engine: str) -> tuple[str, str]:
    """The answer of the engine's cell, and the conditions that gave it."""
    is_int8_sum = call.op in REDUCING_OPS and call.dtype == "int8"
    if (engine, call.row) not in RULES or (engine.startswith("ccu") and (call.facts["wide"] or is_int8_sum)):
        return "-", "no rule"
    failed: list[str] = []
    for conditions, answer in _rules(RULES[engine, call.row][OPS.index(call.op)]):
        if all(_holds(condition, call.facts) for condition in conditions):
            return answer, " and ".join(conditions or failed) or "always"
        failed.append(_negated(next(one for one in conditions if not _holds(one, call.facts))))
        failed = list(dict.fromkeys(failed))
    return "-", " and ".join(failed)


@cache
def _rules(cell: str) -> list[tuple[list[str], str]]:
    rules = [rule.rpartition(" -> ") for rule in cell.split("; ")]
    return [(conditions.split(", ") if conditions else [], answer) for conditions, _, answer in rules]


def _holds(condition: str, facts: dict[str, int]) -> bool:
    match condition.split():
        case [name, comparison, product]:
            factors = (facts[one] if one in facts else _number(one) for one in product.split("*"))
            return bool(_COMPARISONS[comparison](facts[name], prod(factors)))
        case ["not", name]:
            return not facts[name]
    return bool(facts[condition])


def _number(text: str) -> int:
    return int(text[:-1]) * _UNITS[text[-1]] if text[-1] in _UNITS else int(text)


def _negated(condition: str) -> str:
    opposites = {"<": ">=", "<=": ">", "=": "!=", ">=": "<", ">": "<="}
    if found := re.search("[<>=]+", condition):
        return condition.replace(found[0], opposites[found[0]])
    return condition.removeprefix("not ") if condition.startswith("not ") else f"not {condition}"


def _by_aiv(call: _Call, is_forced: bool) -> tuple[str, str]:
    """The vector cores run one mesh over all the ranks."""
    op, ranks, size_bytes = call.op, call.facts["N"], call.facts["S"]
    total, share = ("S", "S/N") if op in VECTOR_OPS else ("T", "S")
    any_share = is_forced or (
        call.machine == "ubx" and ranks <= 8 and (op == "broadcast" or (op == "all_gather" and ranks > 4))
    )
    refusals = {
        "three levels": call.machine in _THREE_LEVELS,
        "N > 512": ranks > 512,
        "a product": call.is_product,
        f"a sum of {call.dtype}": op in REDUCING_OPS and call.dtype in ("fp64", "uint64"),
        f"{total} > 16 buffers": call.facts[total] > 16 * call.buffer_bytes,
        f"{share} >= 8M": call.facts[share] >= 8 * MIB and not any_share,
    }
    if refusal := next((why for why, holds in refusals.items() if holds), None):
        return "-", refusal
    why = "the only engine for it" if is_forced else "within its limits"
    if op != "all_reduce":
        return "mesh", why
    limit = "512K" if ranks > 8 else "128K"
    if call.machine not in ("mesh", "mesh_clos"):
        return "two", why
    return ("one", f"S < {limit}") if size_bytes < _number(limit) else ("two", f"S >= {limit}")


def _templates(executor: str, engine: str, call: _Call) -> list[str]:
    op, has_level_2 = call.op, call.machine in _THREE_LEVELS
    outermost = "mesh" if op in REDUCING_OPS else "nhr"
    if executor == "Par":
        return ["nhr" if has_level_2 and op in ("all_gather", "broadcast", "reduce") else "mesh", "nhr"]
    if executor == "Omni":
        return ["mesh", "nhr", *[f"host_{outermost}" if engine == "dpu" else outermost] * has_level_2]
    if executor == "Con":
        is_two_shot = op == "all_reduce" and engine == "aicpu"
        return ["mesh_two_shot" if is_two_shot else "mesh", "mesh" if op == "all_to_all" else "nhr"]
    if engine == "aicpu":
        return ["mesh_detour", "nhr", *["nhr"] * has_level_2]
    return ["mesh", f"host_{outermost}" if engine == "dpu" else "mesh"]
