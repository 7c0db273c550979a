"""Handing batches and other tasks to worker processes, and finding the point that kills a worker."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from queue import Empty, LifoQueue, SimpleQueue
from typing import Any, Protocol, TypeVar

from sim.scenario.study import Study
from sim.studies.sweep.pickling import pickle_study
from sim.studies.sweep.process import Answer, WorkerDiedError, WorkerProcess
from sim.studies.sweep.rows import Batch, RowStore, fatal_row, run_points

MAX_BATCH_POINTS = 512
_DEATHS_TO_FAIL = 2

Task = TypeVar("Task")


class Workers(Protocol):
    def count(self) -> int:
        """How many batches can run at once, just now."""

    def submit(self, points: range) -> Any:
        """A future for the rows of these points, or of as many of the first as a batch has time for."""

    def batch(self, future: Any) -> Batch:
        """What a finished future holds. Raises `WorkerDiedError` if its process died."""

    def close(self) -> None:
        """Stop at once, whatever is running."""


def dispatch(study: Study, workers: Workers, store: RowStore, tick: Callable[[], None]) -> None:
    """Run the points that `store` lacks. `tick` is called after each batch, and at least once a second."""
    waiting = deque(store.missing())
    running: dict[Any, range] = {}
    finished: SimpleQueue[Any] = SimpleQueue()
    deaths: Counter[int] = Counter()
    while waiting or running:
        slots = 2 * max(workers.count(), 1)  # Each worker's next batch is there before it asks.
        while waiting and len(running) < slots:
            size = min(MAX_BATCH_POINTS, max((len(study) - store.done) // (2 * slots), 1))
            points = waiting.popleft()
            if rest := points[size:]:
                waiting.appendleft(rest)
            future = workers.submit(points[:size])
            running[future] = points[:size]
            future.add_done_callback(finished.put)
        try:
            future = finished.get(timeout=1)
            points = running.pop(future)
            rows, imports = workers.batch(future)
            store.add_imports(imports)
            store.add(points.start, rows)
            if rest := points[len(rows) :]:
                waiting.appendleft(rest)
        except Empty:
            pass
        except WorkerDiedError:
            # A point is blamed only when it ran alone, and not for one death: that may come from outside.
            deaths[points.start] += len(points) == 1
            if deaths[points.start] == _DEATHS_TO_FAIL:
                store.add(points.start, [fatal_row(study, points.start)])
            else:
                waiting.extendleft(range(point, point + 1) for point in reversed(points))
        tick()


class LocalWorkers:
    """Worker processes on this machine, each waited on by a thread, so that one can die alone."""

    def __init__(self, pickled_study: bytes, count: int) -> None:
        self._processes = [WorkerProcess(pickled_study) for _ in range(count)]
        self._idle: LifoQueue[WorkerProcess] = LifoQueue()
        for process in self._processes:
            self._idle.put(process)
        self._threads = ThreadPoolExecutor(count)

    def count(self) -> int:
        return len(self._processes)

    def submit(self, points: range) -> Future[Batch]:
        return self.call(run_points, points)

    def call(self, function: Callable[[Study, Task], Answer], task: Task) -> Future[Answer]:
        return self._threads.submit(self._run, function, task)

    def batch(self, future: Future[Batch]) -> Batch:
        return future.result()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for process in self._processes:
            process.kill()
        self._threads.shutdown()
        for process in self._processes:
            process.close()

    def _run(self, function: Callable[[Study, Task], Answer], task: Task) -> Answer:
        process = self._idle.get()
        try:
            return process.call(function, task)
        finally:
            self._idle.put(process)


def answers_to(
    function: Callable[[Study, Task], Answer], study: Study, tasks: Sequence[Task], jobs: int
) -> list[Answer]:
    """`function(study, task)` for each task in order: in so many workers, or here if that is one."""
    if min(jobs, len(tasks)) <= 1:
        return [function(study, task) for task in tasks]
    return list(each_answer(function, study, tasks, jobs, ahead=len(tasks)))


def each_answer(
    function: Callable[[Study, Task], Answer], study: Study, tasks: Sequence[Task], jobs: int, ahead: int
) -> Iterator[Answer]:
    """As `answers_to`, in workers that run at most so many tasks ahead of the reader."""
    with closing(LocalWorkers(pickle_study(study), min(jobs, len(tasks)))) as workers:
        futures: deque[Future[Answer]] = deque()
        try:
            for task in tasks:
                futures.append(workers.call(function, task))
                if len(futures) > ahead:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        except WorkerDiedError:
            raise ChildProcessError("a worker process died; run with jobs=1 to see why") from None
