"""Progress of a loop that is no sweep."""

from collections.abc import Collection, Iterator
from typing import TypeVar

from sim.studies.sweep.execute import Watcher

Item = TypeVar("Item")

SILENT = Watcher()


def watched(items: Collection[Item], watcher: Watcher) -> Iterator[Item]:
    """The items in turn, telling the watcher how many are done."""
    for done, item in enumerate(items):
        watcher.progress(done, len(items))
        yield item
    watcher.progress(len(items), len(items))
