"""Python's search for garbage, which can cost as much as the simulation when a point is large."""

import gc
from contextlib import ContextDecorator

OBJECTS_BETWEEN_COLLECTIONS = 50_000
_RARE = (OBJECTS_BETWEEN_COLLECTIONS, 100)
"""Objects that survive are seldom searched again: most are schedules, which live to the point's end."""


class rare_collections(ContextDecorator):
    """Search less often for a while. The caller's own setting comes back afterwards."""

    def __init__(self) -> None:
        self._before: list[tuple[int, int, int]] = []

    def __enter__(self) -> None:
        self._before.append(before := gc.get_threshold())
        if before[0] and before[:2] < _RARE:
            gc.set_threshold(*_RARE)

    def __exit__(self, *_: object) -> None:
        gc.set_threshold(*self._before.pop())
