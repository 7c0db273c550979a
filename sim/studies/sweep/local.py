"""Workers on this machine."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from queue import LifoQueue
from typing import TypeVar

from sim.scenario.study import Study
from sim.studies.sweep.child import Answer, Child, WorkerDiedError
from sim.studies.sweep.parcel import pack
from sim.studies.sweep.shares import Share, share_of

Task = TypeVar("Task")


class LocalWorkers:
    """Processes, each waited on by a thread, so that one can die without the others."""

    def __init__(self, parcel: bytes, count: int) -> None:
        self._children = [Child(parcel) for _ in range(count)]
        self._idle: LifoQueue[Child] = LifoQueue()
        for child in self._children:
            self._idle.put(child)
        self._threads = ThreadPoolExecutor(count)

    def count(self) -> int:
        return len(self._children)

    def submit(self, points: range) -> Future[Share]:
        return self.call(share_of, points)

    def call(self, function: Callable[[Study, Task], Answer], task: Task) -> Future[Answer]:
        return self._threads.submit(self._run, function, task)

    def share(self, future: Future[Share]) -> Share:
        return future.result()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.kill()
        self._threads.shutdown()
        for child in self._children:
            child.close()

    def _run(self, function: Callable[[Study, Task], Answer], task: Task) -> Answer:
        child = self._idle.get()
        try:
            return child.call(function, task)
        finally:
            self._idle.put(child)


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
    with closing(LocalWorkers(pack(study), min(jobs, len(tasks)))) as workers:
        futures: deque[Future[Answer]] = deque()
        try:
            for task in tasks:
                futures.append(workers.call(function, task))
                if len(futures) > ahead:
                    yield futures.popleft().result()
            while futures:
                yield futures.popleft().result()
        except WorkerDiedError:
            raise ChildProcessError("a worker process died; run with --jobs 1 to see why") from None
