"""Python's search for garbage, which can cost as much as the simulation when a point is large."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_BETWEEN_COLLECTIONS = 50_000
_YOUNG_COLLECTIONS = 100
"""Before older objects are searched again. Most of those are schedules, which live to the point's end."""


@contextmanager
def rare_collections() -> Iterator[None]:
    """Search less often for a while. The caller's own setting comes back afterwards."""
    before = gc.get_threshold()
    gc.set_threshold(
        before[0] and max(before[0], OBJECTS_BETWEEN_COLLECTIONS), max(before[1], _YOUNG_COLLECTIONS)
    )
    try:
        yield
    finally:
        gc.set_threshold(*before)
