"""Where a study's points run: here, in worker processes once that pays, or on Dask."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field
from math import ceil
from numbers import Integral
from pathlib import Path
from time import monotonic

from sim.base.errors import InputError, quoted
from sim.base.garbage import rare_collections
from sim.base.plugins import export_plugins
from sim.scenario.study import Study
from sim.studies.point import refuse_common_faults
from sim.studies.sweep.rows import Cells, RowStore, each_row

MAX_JOBS = 1024
_WORKER_START_S = 0.5
_MODULES_OF_A_LIBRARY = 50


class Watcher:
    """A receiver of a run's progress and messages. This one shows no progress, and logs the messages."""

    def progress(self, done: int, points: int) -> None:
        """Called before the first point, and then after each batch."""

    def part(self, start: float, end: float) -> AbstractContextManager[None]:
        """A block whose progress is that from one share of the job, or of the part around it, to another."""
        return nullcontext()

    def note(self, message: str) -> None:
        logging.getLogger("sim").warning(message)


@dataclass(frozen=True, slots=True)
class Execution:
    jobs: int | None = None
    """Worker processes. 1 is this process, and None is all cores once that pays."""
    scheduler: str | None = None
    watcher: Watcher = field(default_factory=Watcher)

    def __post_init__(self) -> None:
        jobs = self.jobs
        if jobs is not None and (
            isinstance(jobs, bool) or not isinstance(jobs, Integral) or not 1 <= self.jobs <= MAX_JOBS
        ):
            raise InputError(f"expected 1 to {MAX_JOBS:,} worker processes, got {quoted(jobs)}", key="jobs")
        if self.scheduler is not None and not (isinstance(self.scheduler, str) and self.scheduler.strip()):
            message = f"expected an address like tcp://HOST:8786, got {quoted(self.scheduler)}"
            raise InputError(message, key="scheduler")
        if jobs and self.scheduler:
            raise InputError("the scheduler's workers run the points; leave out jobs", key="jobs")

    def refuse_faults(self, study: Study) -> None:
        """Raise for a fault of the whole sweep."""
        if study.is_sweep:
            self.try_out(study, refuse_common_faults)

    def try_out(self, study: Study, trial: Callable[[Study], object]) -> None:
        """Raise what the trial raises. A plug-in's crash costs no more in it than it will in the sweep."""
        if not (export_plugins() and study.is_sweep and (self.scheduler or (self.jobs or 1) > 1)):
            trial(study)
            return
        from sim.studies.sweep.pickling import pickle_study
        from sim.studies.sweep.process import WorkerDiedError, WorkerProcess

        with closing(WorkerProcess(pickle_study(study))) as process, suppress(WorkerDiedError):
            process.call(trial)

    def fill(self, study: Study, store: RowStore) -> None:
        """Run the points that the row store lacks."""

        def tick() -> None:
            self.watcher.progress(store.done, len(study))

        tick()
        jobs = self.jobs or 1
        if self.scheduler or (jobs > 1 and study.is_sweep):
            self._in_workers(study, store, jobs, tick)
            return
        if jobs := _run_here(study, store, tick, until_workers_pay=self.jobs is None):
            try:
                self._in_workers(study, store, jobs, tick)
            except (InputError, ChildProcessError) as error:
                # Nobody asked for workers, and the rows are the same without them.
                self.watcher.note(f"Carrying on in one process: {error}")
                _run_here(study, store, tick, until_workers_pay=False)

    def _in_workers(self, study: Study, store: RowStore, jobs: int, tick: Callable[[], None]) -> None:
        from sim.studies.sweep.dask import DaskWorkers
        from sim.studies.sweep.pickling import pickle_study
        from sim.studies.sweep.workers import LocalWorkers, Workers, dispatch

        workers: Workers = (
            DaskWorkers(pickle_study(study), self.scheduler, self.watcher.note)
            if self.scheduler
            else LocalWorkers(pickle_study(study), jobs)
        )
        with closing(workers):
            dispatch(study, workers, store, tick)


def _run_here(study: Study, store: RowStore, tick: Callable[[], None], until_workers_pay: bool) -> int:
    """Run points in this process. Return how many workers should run the rest, or 0 if none is left."""
    spent_s, done_before = 0.0, store.done
    for points in store.missing():
        while points:
            started_s, modules = monotonic(), len(sys.modules)
            rows: list[Cells] = []
            try:
                with rare_collections():
                    rows.extend(each_row(study, points))
            finally:  # Ctrl-C keeps the rows of a batch that it cuts short.
                store.add(points.start, rows)
            tick()
            points, left = points[len(rows) :], len(study) - store.done
            if len(sys.modules) > modules + _MODULES_OF_A_LIBRARY:
                started_s += 2 * _WORKER_START_S  # Loading SciPy, say, is no cost of the points to come.
            spent_s += max(monotonic() - started_s, 0)
            left_s = left * spent_s / (store.done - done_before)
            if until_workers_pay and (jobs := workers_that_pay(left_s, left)) > 1:
                return jobs
    return 0


def workers_that_pay(work_s: float, tasks: int, most: int | None = None) -> int:
    """How many processes should share the tasks: at most `most`, or else one for each core. 1 is this one.

    Each worker must get at least twice as much work as it costs to start.
    """
    worthwhile = min(tasks, int(work_s / (2 * _WORKER_START_S)))
    return min(worthwhile, most or usable_cores()) if worthwhile > 1 else 1


def usable_cores() -> int:
    """The number of cores that this process may use, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota_us, period_us = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, ceil(quota_us / period_us))
    return min(cores, MAX_JOBS)
