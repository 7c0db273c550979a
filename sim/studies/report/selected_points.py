"""The points that a report looks into, and their detail tables."""

from collections import defaultdict
from collections.abc import Sequence
from math import isclose
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from sim.base.errors import InputError, refuse_past_limit
from sim.base.types import Row
from sim.engine.clocks import latest
from sim.results.details_files import read_details
from sim.results.stored_scenario import had_habits, upgraded
from sim.scenario.study import Study
from sim.studies.details.rerun import Rerun
from sim.studies.details.tables import record_details
from sim.studies.progress import SILENT, watched
from sim.studies.report.changes import most_changed, sides_of
from sim.studies.report.source import Source, combined
from sim.studies.sweep.execute import Watcher

MOST_POINTS = 6
MAX_STEPS = 600_000
"""The most steps that are simulated again for one set of charts. Steps from detail files do not count."""
UNASKED_STEPS = 200_000
"""The same for each side of a training job, if neither charts nor points were chosen."""
MAX_RANK_STEPS = 500_000_000

_STEP_COLUMNS = ["operation", "stream", "first_rank", "kind", "label", "level", "start_us", "end_us"]
_OPERATION_COLUMNS = ["operation", "stream", "first_rank", "start_us", "end_us"]
_REMEDY = "write a result file with --details, and draw that"


class _Tables(NamedTuple):
    levels: list[Row]
    ranks: list[Row]
    steps: pd.DataFrame
    links: list[Row]
    operations: pd.DataFrame


class SelectedPoint(NamedTuple):
    label: str
    time_us: float
    span_us: float
    """How long the steps go on. That is the point's time, except in a replay of several training steps."""
    compute_share: float
    is_training: bool
    levels: list[Row]
    """Empty, like the next three, for a training iteration with too many steps to observe."""
    ranks: list[Row]
    steps: pd.DataFrame
    links: list[Row]
    """Empty also if the detail tables are those of version 0.1.0."""
    operations: pd.DataFrame
    """Only those of a training iteration."""


def representative_points(source: Source, most: int) -> list[int]:
    """The slowest point and the other policies there, or else a spread of the other points."""
    policy, others, _ = source.roles
    rows = np.flatnonzero(source.ok)
    if policy and len(rows):
        places = combined(others, len(source)).codes
        rows = rows[places[rows] == places[np.nanargmax(source.times_us)]]
    rows = rows[source.times_us[rows].argsort(kind="stable")]
    spread = np.linspace(len(rows) - 1, 0, min(len(rows), most)).round().astype(int)
    return sorted(rows[spread].tolist())


def select_points(
    family: Sequence[Source],
    rows: Sequence[int] | None,
    notes: list[str],
    training_steps: int = MAX_STEPS,
    watcher: Watcher = SILENT,
) -> list[SelectedPoint]:
    """These rows of the last result, each on every side. Notes say why any is left out.

    By default they are the rows that changed most, or else the representative ones. Once `training_steps`
    steps have been observed, a training iteration gets only its passes.
    """
    current, most = family[-1], max(MOST_POINTS // len(family), 1)
    is_training = current.metadata.get("workload") == "training"
    rows = rows or (most_changed(family[0], current, most) if family[1:] else [])
    if not rows:
        rows = representative_points(current, most)
        if is_training:  # The steps may suffice only for the first.
            rows.sort(key=lambda row: -current.times_us[row])
    selection, spent_steps, unobserved = list[SelectedPoint](), 0, list[str]()
    for source, row in watched(sides_of(family, list(dict.fromkeys(rows))), watcher):
        if source.path is None and "scenario" not in source.metadata:
            notes.append(f"No steps are shown for {source.label}, since it comes without its scenario.")
            continue
        label, time_us = source.name_of(row, len(family) > 1), float(source.times_us[row])
        try:
            if (tables := _stored(source, row, is_training)) is None:
                rerun = _rerun(source, row)
                try:
                    _refuse_past_limits(rerun, spent_steps, training_steps if is_training else MAX_STEPS)
                    tables, spent_steps = _recorded(rerun, is_training), spent_steps + rerun.steps
                except InputError:
                    if not is_training:
                        raise
                    unobserved.append(label)
                    tables = _Tables([], [], pd.DataFrame(columns=_STEP_COLUMNS), [], _operations(rerun))
                if not _has_its_time(rerun, source, row):
                    stored_us, time_us = time_us, _time_us(rerun)
                    notes.append(
                        f"The steps of {label} are those of today's model, which takes "
                        f"{time_us / stored_us - 1:+.2%} against the stored time."
                    )
        except InputError as error:
            notes.append(f"No steps are shown for {label}: {error}.")
            continue
        span_us = float(np.max(tables.steps["end_us"].to_numpy(float), initial=time_us))
        share = _compute_share(source, row, tables.ranks)
        selection.append(SelectedPoint(label, time_us, span_us, share, is_training, *tables))
    if unobserved and training_steps:
        remedy = "choose one with --point, or " * (training_steps < MAX_STEPS) + _REMEDY
        whose = "; ".join(unobserved)
        notes.append(f"Link use and slow ranks take long to find for {whose}. To see them, {remedy}.")
    return selection


def _refuse_past_limits(rerun: Rerun, spent_steps: int, most_steps: int) -> None:
    refuse_past_limit(spent_steps + rerun.steps, most_steps, "steps simulated for one report", _REMEDY)
    rerun.refuse_past_limits(MAX_RANK_STEPS, _REMEDY)


def _compute_share(source: Source, row: int, ranks: list[Row]) -> float:
    """The result's own figure, as in the breakdown, or else that of the rank that computes longest."""
    if np.isnan(compute_us := source.figures("compute_us")[row]):
        compute_us = max((rank["compute_us"] for rank in ranks), default=0.0)
    return min(float(compute_us / (source.times_us[row] or 1)), 1.0)


def _stored(source: Source, point: int, is_training: bool) -> _Tables | None:
    if source.path is None:
        return None
    levels, ranks, links = (read_details(source.path, name, point) for name in ("levels", "ranks", "links"))
    steps = read_details(source.path, "steps", point, _STEP_COLUMNS)
    operations = read_details(source.path, "operations", point, _OPERATION_COLUMNS) if is_training else None
    if not levels or ranks is None or steps is None or (is_training and operations is None):
        return None
    return _Tables(
        levels.to_pylist(),
        ranks.to_pylist(),
        steps.to_pandas(),
        links.to_pylist() if links else [],
        operations.to_pandas() if operations else pd.DataFrame(),
    )


def _recorded(rerun: Rerun, is_training: bool) -> _Tables:
    tables: dict[str, list[Any]] = defaultdict(list)

    def keep(name: str, row: Row) -> None:
        if name != "steps":
            tables[name].append(row)
        elif not is_training:  # Its timeline shows passes.
            tables[name].append(tuple(map(row.get, _STEP_COLUMNS)))

    record_details(rerun, keep)
    steps = pd.DataFrame(tables["steps"], columns=_STEP_COLUMNS)
    operations = _operations(rerun) if is_training else pd.DataFrame()
    return _Tables(tables["levels"], tables["ranks"], steps, tables["links"], operations)


def _operations(rerun: Rerun) -> pd.DataFrame:
    """The operations' times in a plain run, which need no step to be observed."""
    starts, ends = rerun.timeline.starts, rerun.timeline.ends
    cohorts = {each.cohort for each in rerun.lowered.operations}
    first_ranks = {cohort: int(rerun.ranks_of(cohort.places[0])) for cohort in cohorts}
    rows = [
        (each.name, each.stream, first_ranks[each.cohort], latest(starts[each]), latest(ends[each]))
        for each in rerun.lowered.operations
    ]
    return pd.DataFrame(rows, columns=_OPERATION_COLUMNS)


def _rerun(source: Source, row: int) -> Rerun:
    if not source.ok[row]:
        raise InputError("it is not ok")
    # A preset, or a dp left out, resolves differently at each point. A file may be gone by now.
    metadata = source.metadata
    written = metadata.get("written", {}).items()
    inline = {key: keys for key, keys in written if isinstance(keys, dict) and "rank_table" not in keys}
    stored = metadata.get("scenario", {}) | metadata.get("before_factors", {})
    reruns, reason = [], ""
    # A preset may have been corrected since, and then only its stored levels give the file's time.
    for scenario in (stored | inline, stored | inline | {"cluster": stored.get("cluster")}):
        try:
            study = Study(upgraded(scenario), upgraded(metadata.get("settings", {})))
            if (point := source.point_in(study, row)) is None:
                raise InputError("its scenario has no such point")
            rerun = Rerun(study.scenario(point))
            reruns.append((abs(_time_us(rerun) - source.times_us[row]), rerun))
        except Exception as error:  # A plug-in or a file may be missing here; the other charts still stand.
            reason = reason or f"it cannot be simulated again here ({error}); {_REMEDY}"
        if reruns and _has_its_time(reruns[-1][1], source, row):
            break
    if not reruns:
        raise InputError(reason)
    _, rerun = min(reruns, key=itemgetter(0))
    if not (_has_its_time(rerun, source, row) or had_habits(metadata)):
        raise InputError(f"simulating it again gives another time than the stored one; {_REMEDY}")
    return rerun


def _time_us(rerun: Rerun) -> float:
    """The time that the point's row would have. For a replay it is one step of several."""
    if rerun.scenario.replay:
        return float(rerun.lowered.columns(rerun.timeline)["time_us"])
    return rerun.timeline.time_us


def _has_its_time(rerun: Rerun, source: Source, row: int) -> bool:
    return isclose(_time_us(rerun), source.times_us[row], rel_tol=1e-6)
