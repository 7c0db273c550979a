"""A sweep's rows: made in batches of consecutive points, in any order, and read back in sweep order."""

from collections.abc import Iterator
from itertools import chain, islice
from time import monotonic
from typing import Any, NamedTuple

from sim.base.imports import Import, imports_so_far
from sim.scenario.study import Study
from sim.studies.point import row_of

BATCH_S = 0.2
"""The most seconds of work that a kill can lose, besides the point that was running."""

Cells = list[Any]
"""A row, in the order of the study's columns."""


WORKER_DIED = "its worker died, twice: out of memory, or a crash in a plug-in"

_ROW_GROUP_ROWS = 4096


class Batch(NamedTuple):
    rows: list[Cells]
    imports: list[Import]
    """The user's code that the worker had loaded by the last row."""


def each_row(study: Study, points: range, batch_s: float | None = None) -> Iterator[Cells]:
    """Rows from the first point on, until the batch's time is up. There is at least one."""
    columns, deadline_s = list(study.columns), monotonic() + (batch_s or BATCH_S)
    for point in points:
        yield list(map(row_of(study, point).get, columns))
        if monotonic() > deadline_s:
            return


def run_points(study: Study, points: range, batch_s: float | None = None) -> Batch:
    return Batch(list(each_row(study, points, batch_s)), imports_so_far())


def fatal_row(study: Study, point: int) -> Cells:
    """The row of a point that kills whichever process runs it."""
    return list(map((study.cells(point) | {"status": "failed", "message": WORKER_DIED}).get, study.columns))


class RowStore:
    """The rows of a sweep so far, held in memory."""

    def __init__(self, points: int) -> None:
        self.points = points
        self.done = 0
        self._batches: dict[int, tuple[int, Any]] = {}
        """By its first point, where a batch ends and what `_keep` gave for it."""

    def add(self, start: int, rows: list[Cells]) -> None:
        if rows:
            self._index(start, len(rows), self._keep(start, rows))

    def add_imports(self, imports: list[Import]) -> None:
        """Record the user's code that the next rows depend on. Rows in memory never outlive it."""

    def missing(self) -> list[range]:
        starts = sorted(self._batches)
        stops = [0, *(self._batches[start][0] for start in starts)]
        return [gap for gap in map(range, stops, [*starts, self.points]) if gap]

    def rows(self) -> Iterator[Cells]:
        return chain.from_iterable(self._fetch(self._batches[start][1]) for start in sorted(self._batches))

    def row_groups(self) -> Iterator[list[Cells]]:
        rows = self.rows()
        while group := list(islice(rows, _ROW_GROUP_ROWS)):
            yield group

    def _index(self, start: int, count: int, kept: Any) -> None:
        self._batches[start] = (start + count, kept)
        self.done += count

    def _keep(self, start: int, rows: list[Cells]) -> Any:
        return rows

    def _fetch(self, kept: Any) -> list[Cells]:
        rows: list[Cells] = kept
        return rows
