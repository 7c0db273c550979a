"""Keeping workers busy, and finding the point that kills them."""

from collections import Counter, deque
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, Protocol

from sim.scenario.study import Study
from sim.studies.sweep.child import WorkerDiedError
from sim.studies.sweep.ledger import Ledger
from sim.studies.sweep.shares import Share, fatal_row

MAX_SHARE_POINTS = 512
_DEATHS_TO_FAIL = 2


class Workers(Protocol):
    def count(self) -> int:
        """How many shares can run at once, just now."""

    def submit(self, points: range) -> Any:
        """A future for the rows of these points, or of as many of the first as a share has time for."""

    def share(self, future: Any) -> Share:
        """What a finished future holds. Raises `WorkerDiedError` if its process died."""

    def close(self) -> None:
        """Stop at once, whatever is running."""


def dispatch(study: Study, workers: Workers, ledger: Ledger, tick: Callable[[], None]) -> None:
    """Run the points that the ledger lacks. `tick` is called after each share, and at least once a second."""
    waiting = deque(ledger.missing())
    running: dict[Any, range] = {}
    finished: SimpleQueue[Any] = SimpleQueue()
    deaths: Counter[int] = Counter()
    while waiting or running:
        slots = 2 * max(workers.count(), 1)  # Each worker's next share is there before it asks.
        while waiting and len(running) < slots:
            size = min(MAX_SHARE_POINTS, max((len(study) - ledger.done) // (2 * slots), 1))
            points = waiting.popleft()
            if rest := points[size:]:
                waiting.appendleft(rest)
            future = workers.submit(points[:size])
            running[future] = points[:size]
            future.add_done_callback(finished.put)
        try:
            future = finished.get(timeout=1)
            points = running.pop(future)
            rows, imports = workers.share(future)
            ledger.add_imports(imports)
            ledger.add(points.start, rows)
            if rest := points[len(rows) :]:
                waiting.appendleft(rest)
        except Empty:
            pass
        except WorkerDiedError:
            # A point is blamed only when it ran alone, and not for one death: that may come from outside.
            deaths[points.start] += len(points) == 1
            if deaths[points.start] == _DEATHS_TO_FAIL:
                ledger.add(points.start, [fatal_row(study, points.start)])
            else:
                waiting.extendleft(range(point, point + 1) for point in reversed(points))
        tick()
