"""Workers on this machine."""

from concurrent.futures import Future, ThreadPoolExecutor
from queue import LifoQueue

from sim.studies.sweep.child import Child
from sim.studies.sweep.shares import Cells, rows_of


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

    def submit(self, points: range) -> Future[list[Cells]]:
        return self._threads.submit(self._run, points)

    def rows(self, future: Future[list[Cells]]) -> list[Cells]:
        return future.result()

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._children:
            child.kill()
        self._threads.shutdown()
        for child in self._children:
            child.close()

    def _run(self, points: range) -> list[Cells]:
        child = self._idle.get()
        try:
            return child.call(rows_of, points)
        finally:
            self._idle.put(child)
