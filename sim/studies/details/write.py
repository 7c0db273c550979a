"""Writing the detail tables of a study's points, in this process or in workers."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sim.base.errors import refuse_past_limit
from sim.base.types import Row
from sim.results.details_files import DetailWriter, ResultFile, columns_of
from sim.results.store import batch_of, schema_of
from sim.scenario.scenario import WORKLOADS
from sim.scenario.study import Study
from sim.studies.details.rerun import reruns
from sim.studies.details.tables import COLUMNS, Sink, record_details
from sim.studies.point import FEWER_POINTS, refuse_many_points
from sim.studies.sweep.execute import workers_that_pay
from sim.studies.sweep.workers import each_answer

MAX_POINTS = 100_000
MAX_STEPS_IN_ALL = 20_000_000

_SAMPLE_POINTS = 8
_STEPS_OF_A_SETUP = 100
_TASK_STEPS = 20_000
_STEP_S = 25e-6  # Assumed. It only decides whether workers pay.
_MOST_STEPS_IN_A_WORKER = 250_000


def check_details(study: Study) -> None:
    """Refuse, before it runs, a study that a sample of its points shows to be past a limit for details."""
    refuse_many_points(study, MAX_POINTS, "for details")
    steps = round(_mean_steps(study, list(study.sweep.samples())) * len(study))
    refuse_past_limit(steps, MAX_STEPS_IN_ALL, "steps of details, estimated from a sample,", FEWER_POINTS)


def table_names(study: Study) -> list[str]:
    """The tables that `write_details` writes for this study."""
    return [*COLUMNS, *getattr(WORKLOADS[study.workload_key], "TABLES", ())]


def write_details(
    study: Study, result: ResultFile, points: list[int], jobs: int | None = 1, force: bool = False
) -> list[Path]:
    """Write Parquet tables of these points beside the result file.

    Workers are used only where they pay, and `jobs=None` allows one for each core.
    """
    tasks, jobs = _tasks(study, points, jobs)
    with DetailWriter(result, _swept(study), COLUMNS, force) as writer:
        if jobs == 1:
            _record(study, points, writer.add)
            return writer.finish()
        for batches, others in each_answer(_tables, study, tasks, jobs, ahead=2 * jobs):
            for table, batch in batches.items():
                writer.add_batch(table, batch)
            for table, rows in others.items():
                for row in rows:
                    writer.add(table, row)
        return writer.finish()


def _tasks(study: Study, points: list[int], jobs: int | None) -> tuple[list[list[int]], int]:
    """The points in tasks, and how many processes should share them."""
    if jobs == 1 or len(points) <= 1:
        return [], 1
    steps = _mean_steps(study, points[:: len(points) // _SAMPLE_POINTS + 1]) + _STEPS_OF_A_SETUP
    if steps > _MOST_STEPS_IN_A_WORKER:  # A worker holds all the rows of its task.
        return [], 1
    length = int(_TASK_STEPS // steps) + 1
    tasks = [points[start : start + length] for start in range(0, len(points), length)]
    return tasks, workers_that_pay(steps * len(points) * _STEP_S, len(tasks), jobs)


def _tables(study: Study, points: list[int]) -> tuple[dict[str, Any], dict[str, list[Row]]]:
    """The common tables as Arrow batches, and the workload's own as rows, whose types the writer finds."""
    tables: dict[str, list[Row]] = defaultdict(list)
    _record(study, points, lambda table, row: tables[table].append(row))
    batches = {
        table: batch_of(tables.pop(table, []), schema_of(columns_of(_swept(study), own)))
        for table, own in COLUMNS.items()
    }
    return batches, tables


def _record(study: Study, points: list[int], sink: Sink) -> None:
    def add(cells: Row, table: str, row: Row) -> None:
        sink(table, row | cells)

    for point, rerun in reruns(study, points):
        record_details(rerun, partial(add, {"point": point} | study.cells(point)))


def _swept(study: Study) -> dict[str, type]:
    return {name: swept.type for name, swept in study.sweep.keys.items()}


def _mean_steps(study: Study, sample: Sequence[int]) -> float:
    return sum(rerun.steps for _, rerun in reruns(study, sample)) / len(sample)
