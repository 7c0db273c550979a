"""The parts of a collective's time, or of a list of operations, from an observed run."""

from collections import defaultdict
from collections.abc import Sequence

from sim.base.types import Row
from sim.results.parts import Parts
from sim.scenario.study import Study
from sim.studies.details.rerun import Rerun
from sim.studies.details.tables import record_details
from sim.studies.point import POINT_FAULTS

_WORKLOADS = ("collective", "ops")
"""The other workloads have the parts of their time in the result's columns."""

# These keep the extra work to a second or two, whatever the sweep.
_MAX_POINTS = 200
_MAX_STEPS = 40_000
_MAX_RANK_STEPS = 20_000_000
_MAX_OPERATIONS = 50

_LOCAL = {"copy": "copies", "reduce": "reductions"}


def observed_parts(study: Study, points: Sequence[int]) -> dict[int, Parts]:
    """The parts of these `ok` points, as far as the limits on points and steps reach."""
    parts, steps = {}, 0
    for point in points[:_MAX_POINTS] if study.workload_key in _WORKLOADS else ():
        try:
            rerun = Rerun(study.scenario(point))
            rerun.refuse_past_limits(_MAX_RANK_STEPS)
        except POINT_FAULTS:  # Too many steps, or a plug-in that fails this time.
            continue
        if steps + rerun.steps <= _MAX_STEPS:
            steps += rerun.steps
            parts[point] = _parts(rerun, by_operation=study.workload_key == "ops")
    return parts


def _parts(rerun: Rerun, by_operation: bool) -> Parts:
    """Levels and operations can work at the same time, so the parts need not add up to the whole."""
    by_rank: dict[tuple[str, int], float] = defaultdict(float)
    late_us = [0.0]

    def add(table: str, row: Row) -> None:
        if table == "levels":
            by_rank[f"transfers on {row['level']}", 0] = row["busy_us"]
            by_rank[f"latency on {row['level']}", 0] = row["active_us"] - row["busy_us"]
        elif table == "steps" and row["kind"] != "exchange":
            kind: str = row["kind"]
            by_rank[_LOCAL.get(kind, kind), row["first_rank"]] += row["end_us"] - row["start_us"]
        elif table == "operations" and by_operation and len(rerun.steps_of) <= _MAX_OPERATIONS:
            by_rank[f"operation {row['operation']}", row["first_rank"]] += row["end_us"] - row["start_us"]
            by_rank[f"wait before {row['operation']}", row["first_rank"]] = row["start_us"]
        elif table == "ranks":
            late_us.append(row["late_us"])

    record_details(rerun, add)
    parts = {"late start": max(late_us)}
    for (name, _), time_us in by_rank.items():
        parts[name] = max(parts.get(name, 0.0), time_us)
    return {name: float(f"{time_us:.9g}") for name, time_us in parts.items() if time_us > 0}
