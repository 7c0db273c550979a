"""A share: the consecutive points that are run, sent and saved as one."""

from collections.abc import Iterator
from time import monotonic
from typing import Any, NamedTuple

from sim.base.imports import Import, imports_so_far
from sim.scenario.study import Study
from sim.studies.point import row_of

SHARE_S = 0.2
"""The most work that a kill can lose, besides the point that was running."""

Cells = list[Any]
"""A row, in the order of the study's columns."""


WORKER_DIED = "its worker died, twice: out of memory, or a crash in a plug-in"


class Share(NamedTuple):
    rows: list[Cells]
    imports: list[Import]
    """The user's code that the worker had loaded by the last row."""


def each_row(study: Study, points: range, share_s: float | None = None) -> Iterator[Cells]:
    """Rows from the first point on, until the share's time is up. There is at least one."""
    columns, deadline_s = list(study.columns), monotonic() + (share_s or SHARE_S)
    for point in points:
        yield list(map(row_of(study, point).get, columns))
        if monotonic() > deadline_s:
            return


def share_of(study: Study, points: range, share_s: float | None = None) -> Share:
    return Share(list(each_row(study, points, share_s)), imports_so_far())


def fatal_row(study: Study, point: int) -> Cells:
    """The row of a point that kills whichever process runs it."""
    return list(map((study.cells(point) | {"status": "failed", "message": WORKER_DIED}).get, study.columns))
