"""What a scenario's collectives would do: their loops, and each level's steps."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from sim.base.operations import VECTOR_OPS
from sim.collectives.algorithms.omnipipe.builder import SlicedSchedule
from sim.collectives.algorithms.omnipipe.levels import Levels
from sim.collectives.request import true_block_bytes
from sim.collectives.schedule import Exchange, Node, Schedule, fold
from sim.engine.graph import collectives_in
from sim.scenario.study import Study
from sim.slicing.plan import Overlap, Plan, PlanStep, level_loads
from sim.studies.point import POINT_FAULTS, chosen_points, outcome, refuse_common_faults

MAX_POINTS = 200

Entry = dict[str, Any]


def plan_study(study: Study, points: int | Iterable[int] | None = None) -> list[Entry]:
    """An entry for each point: its swept keys, `status`, `message` and distinct `collectives`."""
    chosen = chosen_points(study, points, MAX_POINTS, "to plan")
    entries = [study.cells(point) | _plan_point(study, point) for point in chosen]
    if all(entry["status"] == "invalid" for entry in entries):
        refuse_common_faults(study)
    return entries


def _plan_point(study: Study, point: int) -> Entry:
    try:
        scenario = study.scenario(point)
        collectives = collectives_in(scenario.workload.lower(scenario.setting()).operations)
    except POINT_FAULTS as error:
        entry: Entry = outcome(study, error) | {"collectives": []}
        if study.is_sweep:
            return entry
        raise
    return {"status": "ok", "message": "", "collectives": [describe(one.schedule) for one in collectives]}


def describe(schedule: Schedule) -> Entry:
    """A schedule as plain data. Steps are given for the largest block."""
    request, shape = schedule.request, schedule.shape
    entry: Entry = {
        "op": request.op,
        "size_bytes": request.size_bytes,
        "algorithm": schedule.algorithm_used,
        "ranks": shape.ranks,
        "machine": shape.machine,
        "levels": {axis.name: axis.size for axis in shape.axes},
        "streams": schedule.streams,
        "notifies": schedule.notifies,
    }
    if schedule.choice:
        entry["choice"] = schedule.choice
    if schedule.message:
        entry["message"] = schedule.message
    if request.op in VECTOR_OPS:
        sizes, counts = np.unique(true_block_bytes(request, shape.ranks), return_counts=True)
        shares = zip(sizes[::-1].tolist(), counts[::-1].tolist(), strict=True)
        entry["shares"] = [{"ranks": ranks, "size_bytes": size_bytes} for size_bytes, ranks in shares]
    entry["loops"] = []
    for index, loop in enumerate(schedule.loops):
        found: Entry = {
            "count": loop.count,
            "block_bytes": loop.block_bytes,
            "buffer_bytes": loop.buffer_bytes,
        }
        if isinstance(schedule, SlicedSchedule):
            levels, plans = schedule.levels, schedule.plans[index]
            found["scratch_bytes"] = dict(zip(levels.names, levels.scratch_bytes(plans), strict=True))
            found["steps"] = [step for op, plan in plans.items() for step in _sliced_steps(op, plan, levels)]
        else:
            steps = fold(loop.body, partial(_leaf_steps, schedule), _in_turn, _at_once, _repeated)
            found["steps"] = [step | {"step": str(step["step"])} for step in steps]
        entry["loops"].append(found)
    if isinstance(schedule, SlicedSchedule):
        levels = schedule.levels
        entry["templates"] = {name: t.name for name, t in zip(levels.names, levels.templates, strict=True)}
        entry["planning_gb_per_s"] = {
            op: dict(zip(levels.names, levels.jobs[op].bandwidths, strict=True)) for op in schedule.plans[0]
        }
    return entry


def _sliced_steps(op: str, plan: Plan, levels: Levels) -> Iterator[Entry]:
    """What each level has for one peer in each step, before its template routes it."""

    def entries(name: str, step: PlanStep) -> Iterator[Entry]:
        for level, (list_bytes, count) in sorted(level_loads(step, levels.sizes).items()):
            pieces = [piece for piece in step if piece.level == level]
            modes = {"direct" if piece.differs == 1 << level else "relaying" for piece in pieces}
            yield {
                "op": op,
                "step": name,
                "level": levels.names[level],
                "mode": modes.pop() if len(modes) == 1 else "mixed",
                "size_bytes": list_bytes,
                "writes": count,
                "rounds": 1,
                "slices": [
                    {
                        "differs": [name for bit, name in enumerate(levels.names) if differs >> bit & 1],
                        "offset_bytes": offset_bytes,
                        "size_bytes": size_bytes,
                    }
                    for _, differs, offset_bytes, size_bytes in pieces
                ],
            }

    for number, stage in enumerate(plan):
        outer, inner = stage if isinstance(stage, Overlap) else (stage, ())
        yield from entries(str(number), outer)
        for offset, step in enumerate(inner):
            yield from entries(f"{number}.{offset}" if outer else str(number + offset), step)


def _leaf_steps(schedule: Schedule, node: Node) -> list[Entry]:
    """An exchange as step 0. Local work is not listed."""
    if not isinstance(node, Exchange):
        return []
    names = [axis.name for axis in schedule.shape.axes[node.axes.start : node.axes.stop] if axis.size > 1]
    step = {
        "op": schedule.request.op,
        "step": 0,
        "level": "+".join(names) if node.via is None else schedule.shape.axes[node.via].name,
        "mode": "add" if node.adds else "copy",
        "size_bytes": round(float(np.max(node.size_bytes))),
        "writes": node.writes,
        "rounds": 1,
        "label": node.label,
    }
    return [step]


def _in_turn(parts: list[list[Entry]]) -> list[Entry]:
    """The steps of each part are numbered after those of the part before."""
    steps, first = [], 0
    for part in parts:
        steps += [step | {"step": first + step["step"]} for step in part]
        first += max((step["step"] + 1 for step in part), default=0)
    return steps


def _at_once(branches: list[list[Entry]]) -> list[Entry]:
    """The branches of a fork share their step numbers."""
    return [step for branch in branches for step in branch]


def _repeated(steps: list[Entry], count: int) -> list[Entry]:
    return [step | {"rounds": step["rounds"] * count} for step in steps]
