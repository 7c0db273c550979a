"""The rows of a sweep so far. They come in any order, and leave in sweep order."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from sim.base.imports import Import
from sim.studies.sweep.shares import Cells

_BATCH_ROWS = 4096


class Ledger:
    """Holds the rows in memory."""

    def __init__(self, points: int) -> None:
        self.points = points
        self.done = 0
        self._shares: dict[int, tuple[int, Any]] = {}
        """By its first point, where a share ends and what `_keep` gave for it."""

    def add(self, start: int, rows: list[Cells]) -> None:
        if rows:
            self._note(start, len(rows), self._keep(start, rows))

    def add_imports(self, imports: list[Import]) -> None:
        """Hear of the user's code that the next rows depend on. Rows in memory never outlive it."""

    def missing(self) -> list[range]:
        starts = sorted(self._shares)
        stops = [0, *(self._shares[start][0] for start in starts)]
        return [gap for gap in map(range, stops, [*starts, self.points]) if gap]

    def rows(self) -> Iterator[Cells]:
        return chain.from_iterable(self._fetch(self._shares[start][1]) for start in sorted(self._shares))

    def batches(self) -> Iterator[list[Cells]]:
        rows = self.rows()
        while batch := list(islice(rows, _BATCH_ROWS)):
            yield batch

    def _note(self, start: int, count: int, kept: Any) -> None:
        self._shares[start] = (start + count, kept)
        self.done += count

    def _keep(self, start: int, rows: list[Cells]) -> Any:
        return rows

    def _fetch(self, kept: Any) -> list[Cells]:
        rows: list[Cells] = kept
        return rows
