"""Worker processes that time runs from the end of a large table, while this process starts at its top."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from threading import Thread
from typing import Any

from sim.base.errors import InputError, OverBudgetError
from sim.studies.sweep.execute import usable_cores
from sim.studies.sweep.pickling import pickle_study
from sim.studies.sweep.process import WorkerDiedError, WorkerProcess
from sim.studies.training_accuracy.runs import PublishedRun
from sim.workloads.training.calibration import Calibration

RUNS_FOR_A_WORKER = 100

EarlyTime = Future[float | None]
"""A run's time in seconds. If the worker failed it is None, and the caller finds the time or the fault."""


@contextmanager
def early_times(runs: Sequence[PublishedRun | str]) -> Iterator[list[EarlyTime]]:
    """A future for each run. Cancelling one that no worker has begun leaves the run to the caller."""
    futures = [EarlyTime() for _ in runs]
    waiting = deque(
        (run, one) for run, one in zip(runs, futures, strict=True) if isinstance(run, PublishedRun)
    )
    count = min(usable_cores() - 1, len(waiting) // RUNS_FOR_A_WORKER)
    no_study: Any = None  # The workers still get the registered plug-ins.
    workers: list[WorkerProcess] = []
    with suppress(InputError):  # A plug-in that cannot be sent leaves all runs to the caller.
        workers = [WorkerProcess(pickle_study(no_study)) for _ in range(count)]
    for worker in workers:
        Thread(target=_serve, args=(worker, waiting), daemon=True).start()
    try:
        yield futures
    finally:
        for worker in workers:
            worker.kill()


def _serve(worker: WorkerProcess, waiting: deque[tuple[PublishedRun, EarlyTime]]) -> None:
    with closing(worker), suppress(IndexError, InputError, OSError, WorkerDiedError):
        while True:
            run, future = waiting.pop()
            if not future.set_running_or_notify_cancel():
                return
            time_s = None
            try:
                time_s = worker.call(_time_s, run.row, run.job.recipe.calibration)
            finally:
                future.set_result(time_s)


def _time_s(_: object, row: dict[str, Any], calibration: Calibration | None) -> float | None:
    with suppress(InputError, OverBudgetError):
        run = PublishedRun(row)
        return (run.calibrated(calibration) if calibration else run).time_s()
    return None
