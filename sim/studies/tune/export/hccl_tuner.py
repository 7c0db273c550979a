"""The JSON file of HCCL's example tuner plug-in, for the Ascend 950. Only `sole` rules take effect in it."""

import json
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from sim.base.errors import InputError, refuse_past_limit
from sim.base.outputs import Kind, head_of
from sim.cluster.cluster import Cluster
from sim.collectives.algorithm import Algorithm
from sim.collectives.algorithms.executors.levels import hccl_levels
from sim.collectives.build import named
from sim.collectives.hccl_algo import TEMPLATES_OF_950
from sim.collectives.schedule import Request
from sim.groups.shape import Shape
from sim.studies.tune.export.library import NO_LIMIT_BYTES, Calls, Choice, Library, Rule

_MARK = {"written_by": "omnipipe tune"}
"""It stands in every rule. An unknown key anywhere else would disable the whole file."""
_OPS = {"all_reduce": "allreduce", "all_gather": "allgather", "reduce_scatter": "reduce_scatter"}
_ON_ONE_MESH = {
    "all_reduce": ("meshoneshot", "meshtwoshot", "meshchunktwoshot", "meshconcur"),
    "all_gather": ("mesh", "meshconcur"),
    "reduce_scatter": ("mesh", "meshchunk", "meshconcur"),
}
_MAX_RULES_OF_OP, _MAX_RULES = 2000, 5000
_REMEDY = "sweep fewer groups or types"


def _has_mark(path: Path) -> bool:
    """A file to which someone has added a rule is no longer ours."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        rules = [rule for op in json.loads(head_of(path))["op_types"].values() for rule in op["rules"]]
        return bool(rules) and all(_MARK.items() <= rule.items() for rule in rules)
    return False


class HcclTuner(Library):
    name = "HCCL"
    ops = tuple(_OPS)
    kind = Kind("a file of HCCL tuner rules that omnipipe wrote", _has_mark)
    usage = "set HCCL_TUNER_CONFIG_FILE={}, HCCL_USE_NEW_SELECTOR=1, and HCCL_TUNER_PLUGIN to its example"

    def choices(self, request: Request, shape: Shape, own: Algorithm | None) -> list[Choice]:
        is_one_mesh = shape.sizes[0] == shape.ranks and hccl_levels(shape).machine != "clos"
        names = [*(_ON_ONE_MESH[request.op] if is_one_mesh else ()), "nhr"]
        names += ["nhrmultilink"] * (request.op == "reduce_scatter")
        symmetric = bool(own and own.symmetric_memory) and request.op == "all_gather"
        return [
            Choice(
                ("aicpu", "sole", name),
                named("flat", levels=TEMPLATES_OF_950[name], symmetric_memory=symmetric),
            )
            for name in names
        ]

    def untuned(self, named_algorithm: Algorithm | None, cluster: Cluster) -> Algorithm | None:
        if cluster.device.base != "950":  # There `hccl` is the choice of the A2 and A3.
            return None
        if named_algorithm and named_algorithm.name == "hccl":
            return named(
                "hccl", engine=named_algorithm.engine, symmetric_memory=named_algorithm.symmetric_memory
            )
        return named("hccl")

    def why_not(self, cluster: Cluster) -> str | None:
        device = cluster.device.base
        if device == "950" or (device == "ideal" and not cluster.gpu):
            return None
        found = cluster.gpu if device == "ideal" else device
        return f"HCCL reads its tuner's file only on the 950, not the {found}; use a preset such as atlas-950"

    def calls(self, request: Request, shape: Shape, dtype: str) -> Calls:
        in_server = shape.ranks if shape.uneven else shape.sizes[0]
        return Calls(request.op, shape.ranks, (("npus_per_server", in_server), ("data_type", dtype)))

    def text(self, rules: Sequence[Rule], searched: Collection[Calls]) -> str:
        refuse_past_limit(len(rules), _MAX_RULES, "rules in HCCL's file", _REMEDY)
        values: dict[tuple[str, int, str], set[int | str]] = defaultdict(set)
        for op, ranks, traits in searched:
            for name, value in traits:
                values[op, ranks, name].add(value)
        by_op: dict[str, list[str]] = defaultdict(list)
        for rule in rules:
            op, ranks, traits = rule.calls
            telling = {name: value for name, value in traits if len(values[op, ranks, name]) > 1}
            by_op[_OPS[op]].append(json.dumps(_entry(rule, telling)))
        sections = []
        for op, entries in by_op.items():
            refuse_past_limit(len(entries), _MAX_RULES_OF_OP, f"rules for {op} in HCCL's file", _REMEDY)
            sections.append(f'  "{op}": {{"rules": [\n    ' + ",\n    ".join(entries) + "\n  ]}")
        return '{"version": 1, "op_types": {\n' + ",\n".join(sections) + "\n}}\n"


def _entry(rule: Rule, traits: dict[str, int | str]) -> dict[str, Any]:
    """HCCL counts the input's bytes: one block of an all-gather, but all those of a reduce-scatter."""
    (op, ranks, _), min_bytes, max_bytes, choice = rule
    blocks = ranks if op == "all_gather" else 1
    match: dict[str, int | str] = {
        "min_ranks": ranks,
        "max_ranks": ranks,
        "min_bytes": -(-min_bytes // blocks),
        "max_bytes": max_bytes if max_bytes == NO_LIMIT_BYTES else max_bytes // blocks,
    }
    if "npus_per_server" in traits:
        match |= dict.fromkeys(("min_npus_per_server", "max_npus_per_server"), traits["npus_per_server"])
    if dtype := traits.get("data_type"):
        if dtype == "fp8":
            raise InputError(
                "HCCL's file has no name for fp8; export that type alone", key="collective.dtype"
            )
        match["data_type"] = "bfp16" if dtype == "bf16" else dtype
    forced = dict(zip(("engine", "executor", "template"), choice.names, strict=True))
    return {"match": match, **forced, "cost": 0, **_MARK}
