"""One point, from scenario to row."""

from collections.abc import Collection, Iterable, Sequence
from numbers import Integral

from sim.base.errors import (
    InputError,
    OverBudgetError,
    VerificationError,
    first_few,
    quoted,
    refuse_past_limit,
)
from sim.base.garbage import rare_collections
from sim.base.spec import UNKNOWN_KEY
from sim.base.types import Row
from sim.cluster.cluster import Cluster
from sim.collectives.schedule import Schedule
from sim.engine.graph import collectives_in
from sim.engine.simulate import simulate
from sim.scenario.scenario import Scenario
from sim.scenario.study import Study
from sim.workloads.workload import scale_of

FEWER_POINTS = "set some swept keys to one value"

_WHOLE_SCHEDULES = 500
_STATUSES = {InputError: "invalid", OverBudgetError: "over_budget", VerificationError: "failed"}
POINT_FAULTS: tuple[type[Exception], ...] = tuple(_STATUSES)


@rare_collections()
def measure(scenario: Scenario) -> Row:
    """The figures of an `ok` row. Raises whatever keeps the point from being one."""
    setting = scenario.setting()
    # Operations on different streams may contend, and then need their steps.
    streams = len({entry.stream for entry in scenario.ops}) if scenario.ops else 0
    setting.whole_schedules = _WHOLE_SCHEDULES + streams
    if scenario.training:
        lowered, timeline = scenario.training.timed(setting)
    else:
        lowered = scenario.workload.lower(setting)
        timeline = simulate(lowered.operations, setting.network)
    schedules = [each.schedule for each in collectives_in(lowered.operations)]
    algorithms = {schedule.algorithm_used: None for schedule in schedules}
    columns = lowered.columns(timeline)
    notes = {each.message: None for each in schedules if each.message}
    note = first_few(notes, 5, 800, "; ") if notes else ""
    messages = (
        columns.get("message"),
        note,
        _range_message(scenario.cluster, schedules),
    )
    return {
        "algorithm_used": _listed(algorithms),
        "time_us": timeline.time_us,
        **timeline.peak._asdict(),
        **columns,
        "message": "; ".join(filter(None, messages)),
    }


def _listed(algorithms: Collection[str]) -> str:
    """Settings and rules have commas of their own."""
    has_commas = len(algorithms) > 1 and any("{" in one or "#" in one for one in algorithms)
    return ("; " if has_commas else ", ").join(algorithms)


def row_of(study: Study, point: int) -> Row:
    """A point's row, whatever becomes of it. Only a scenario without a sweep raises, if it is bad input."""
    row = study.cells(point) | {"status": "ok", "message": ""}
    try:
        scenario = study.scenario(point)
        row["ranks"] = scenario.cluster.ranks
        return row | measure(scenario)
    except POINT_FAULTS as error:
        return row | outcome(study, error)
    except Exception as error:  # A plug-in's fault, or ours, costs only this point.
        return row | {"status": "failed", "message": f"{type(error).__name__}: {error}"}


def outcome(study: Study, error: Exception) -> Row:
    """The `status` and `message` of a point that raised one of `POINT_FAULTS`. Alone, bad input is raised."""
    if isinstance(error, InputError) and not study.is_sweep:
        raise study.located(error) from None
    return {"status": status_of(error), "message": str(error)}


def status_of(error: Exception) -> str:
    return next(status for fault, status in _STATUSES.items() if isinstance(error, fault))


def refuse_many_points(study: Study, limit: int, purpose: str) -> None:
    """Raise if the sweep has more points than the limit. `purpose` follows the word "points"."""
    try:
        refuse_past_limit(len(study), limit, f"points {purpose}", FEWER_POINTS, key="sweep")
    except InputError as error:
        raise study.located(error) from None


def chosen_points(
    study: Study, points: int | Iterable[int] | None, limit: int, purpose: str
) -> Sequence[int]:
    """These points, counted from 0, or else all of them if they are at most `limit`."""
    chosen = list(
        dict.fromkeys(points if isinstance(points, Iterable) else [] if points is None else [points])
    )
    if not chosen:
        refuse_many_points(study, limit, purpose)
        return range(len(study))
    for point in chosen:
        if not isinstance(point, Integral) or isinstance(point, bool) or not 0 <= point < len(study):
            valid = f"the points are 0 to {len(study) - 1:,}" if len(study) > 1 else "the only point is 0"
            raise InputError(f"there is no point {quoted(point)}; {valid}", key="point")
    return list(map(int, chosen))


def refuse_common_faults(study: Study) -> None:
    """Raise for a fault of the whole sweep, rather than give every point an `invalid` row.

    That is an unknown key, or an error that stays the same whatever the swept keys are.
    """
    messages = set()
    for point in study.sweep.samples():
        try:
            scenario = study.scenario(point)
            scenario.workload.lower(scenario.setting())
            return
        except InputError as error:
            messages.add(str(error))
            if error.rule == UNKNOWN_KEY:
                raise study.located(error) from None
            fault = error
        except Exception:  # The point's row will tell.
            return
    if len(messages) == 1:
        raise study.located(fault)


def _range_message(cluster: Cluster, schedules: Iterable[Schedule]) -> str:
    if cluster.calibration is None:
        return ""
    return cluster.calibration.range_message(
        (schedule.request.op, schedule.request.size_bytes, scale_of(schedule.shape, cluster))
        for schedule in schedules
        if schedule.shape.ranks > 1
    )
