"""Progress of a loop that is no sweep."""

from collections.abc import Collection, Iterator
from contextlib import nullcontext
from typing import TypeVar

from sim.studies.sweep.execute import Watcher

Item = TypeVar("Item")

SILENT = Watcher()


def in_parts(items: Collection[Item], watcher: Watcher) -> Iterator[Item]:
    """The items in turn. The progress of the work on each is an equal part of the whole."""
    for done, item in enumerate(items):
        with watcher.part(done / len(items), (done + 1) / len(items)) if len(items) > 1 else nullcontext():
            yield item


def watched(items: Collection[Item], watcher: Watcher) -> Iterator[Item]:
    """The items in turn, telling the watcher how many are done."""
    for done, item in enumerate(items):
        watcher.progress(done, len(items))
        yield item
    watcher.progress(len(items), len(items))
