"""Where a study's points run: here, in worker processes once that pays, or on Dask."""

import logging
import os
import sys
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from math import ceil
from numbers import Integral
from pathlib import Path
from time import monotonic

from sim.base.errors import InputError, quoted
from sim.scenario.study import Study
from sim.slicing.plugins import export_plugins
from sim.studies.point import refuse_common_faults
from sim.studies.sweep.ledger import Ledger
from sim.studies.sweep.shares import Cells, each_row

MAX_JOBS = 1024
_WORKER_START_S = 0.5
_MODULES_OF_A_LIBRARY = 50


class Watcher:
    """Hears how a run is going. This one shows no progress, and logs the messages."""

    def progress(self, done: int, points: int) -> None:
        """Called before the first point, and then after each share."""

    def tell(self, message: str) -> None:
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
        from sim.studies.sweep.child import Child, WorkerDiedError
        from sim.studies.sweep.parcel import pack

        with closing(Child(pack(study))) as child, suppress(WorkerDiedError):
            child.call(trial)

    def fill(self, study: Study, ledger: Ledger) -> None:
        """Run the points that the ledger lacks."""

        def tick() -> None:
            self.watcher.progress(ledger.done, len(study))

        tick()
        jobs = self.jobs or 1
        if self.scheduler or (jobs > 1 and study.is_sweep):
            self._in_workers(study, ledger, jobs, tick)
            return
        if jobs := _run_here(study, ledger, tick, until_workers_pay=self.jobs is None):
            try:
                self._in_workers(study, ledger, jobs, tick)
            except (InputError, ChildProcessError) as error:
                # Nobody asked for workers, and the rows are the same without them.
                self.watcher.tell(f"Carrying on in one process: {error}")
                _run_here(study, ledger, tick, until_workers_pay=False)

    def _in_workers(self, study: Study, ledger: Ledger, jobs: int, tick: Callable[[], None]) -> None:
        from sim.studies.sweep.cluster import DaskWorkers
        from sim.studies.sweep.dispatch import Workers, dispatch
        from sim.studies.sweep.local import LocalWorkers
        from sim.studies.sweep.parcel import pack

        workers: Workers = (
            DaskWorkers(pack(study), self.scheduler, self.watcher.tell)
            if self.scheduler
            else LocalWorkers(pack(study), jobs)
        )
        with closing(workers):
            dispatch(study, workers, ledger, tick)


def _run_here(study: Study, ledger: Ledger, tick: Callable[[], None], until_workers_pay: bool) -> int:
    """Returns how many workers should run the rest: 0 once there is none."""
    spent_s, done_before = 0.0, ledger.done
    for points in ledger.missing():
        while points:
            started_s, modules = monotonic(), len(sys.modules)
            rows: list[Cells] = []
            try:
                rows.extend(each_row(study, points))
            finally:  # Ctrl-C keeps the rows of a share that it cuts short.
                ledger.add(points.start, rows)
            tick()
            points, left = points[len(rows) :], len(study) - ledger.done
            if len(sys.modules) > modules + _MODULES_OF_A_LIBRARY:
                started_s += 2 * _WORKER_START_S  # Loading SciPy, say, is no cost of the points to come.
            spent_s += max(monotonic() - started_s, 0)
            left_s = left * spent_s / (ledger.done - done_before)
            # A worker should have at least twice as much to do as it costs to start.
            worthwhile = min(left, int(left_s / (2 * _WORKER_START_S)))
            if until_workers_pay and worthwhile > 1 and (cores := usable_cores()) > 1:
                return min(worthwhile, cores)
    return 0


def usable_cores() -> int:
    """Those that this process may run on, within its container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota_us, period_us = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, ceil(quota_us / period_us))
    return min(cores, MAX_JOBS)
