"""Why is it slow? Tables of a study's steps, levels, operations and ranks."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from sim.base.errors import InputError
from sim.base.types import Row
from sim.results.details import COLUMNS, Sink, record_details
from sim.results.details_files import DetailWriter, ResultFile, columns_of
from sim.results.details_rerun import Rerun
from sim.results.store import batch_of, schema_of
from sim.scenario.scenario import WORKLOADS
from sim.scenario.study import Study
from sim.studies.sweep.execute import usable_cores
from sim.studies.sweep.local import each_answer

MAX_POINTS = 100_000
MAX_STEPS_IN_ALL = 20_000_000

_REMEDY = "fix some swept keys with --set"
_SAMPLE_POINTS = 8
_STEPS_OF_A_SETUP = 100
_TASK_STEPS = 20_000
_TASKS_THAT_PAY = 4
_MOST_STEPS_IN_A_WORKER = 250_000


def check_details(study: Study) -> None:
    """Refuse, before it runs, a study that a sample of its points shows to be past a limit for details."""
    if len(study) > MAX_POINTS:
        raise InputError(f"{len(study):,} points is past the limit of {MAX_POINTS:,} for details; {_REMEDY}")
    steps = round(_mean_steps(study, list(study.sweep.samples())) * len(study))
    if steps > MAX_STEPS_IN_ALL:
        raise InputError(
            f"about {steps:,} steps in all is past the limit of {MAX_STEPS_IN_ALL:,} for details; {_REMEDY}"
        )


def table_names(study: Study) -> list[str]:
    """The tables that `write_details` writes for this study."""
    return [*COLUMNS, *getattr(WORKLOADS[study.workload_key], "TABLES", ())]


def write_details(
    study: Study, result: ResultFile, points: list[int], jobs: int | None = 1, force: bool = False
) -> list[Path]:
    """Write Parquet tables of these points beside the result file.

    Workers are used only where they pay, and `jobs=None` allows one for each core.
    """
    jobs = jobs or usable_cores()
    tasks = _tasks(study, points) if jobs > 1 and len(points) > 1 else []
    with DetailWriter(result, _swept(study), COLUMNS, force) as writer:
        if len(tasks) < _TASKS_THAT_PAY:
            _record(study, points, writer.add)
            return writer.finish()
        for batches, others in each_answer(_tables, study, tasks, jobs, ahead=2 * jobs):
            for table, batch in batches.items():
                writer.add_batch(table, batch)
            for table, rows in others.items():
                for row in rows:
                    writer.add(table, row)
        return writer.finish()


def _tasks(study: Study, points: list[int]) -> list[list[int]]:
    """The points in runs for workers. None if they are too long, since a worker holds a run's rows."""
    steps = _mean_steps(study, points[:: len(points) // _SAMPLE_POINTS + 1]) + _STEPS_OF_A_SETUP
    if steps > _MOST_STEPS_IN_A_WORKER:
        return []
    length = int(_TASK_STEPS // steps) + 1
    return [points[start : start + length] for start in range(0, len(points), length)]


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


def reruns(study: Study, points: Iterable[int]) -> Iterator[tuple[int, Rerun]]:
    """Those of the points that are valid. Raises at one that has too many steps to look into."""
    for point in points:
        try:
            rerun = Rerun(study.scenario(point))
        except Exception:  # The point's row tells why.
            continue
        try:
            rerun.refuse_past_limits()
        except InputError as error:
            raise InputError(f"point {point}: {error}" if study.is_sweep else str(error)) from None
        yield point, rerun
