"""Where each key of a study was given, so that an error can point there."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sim.base.documents import Document
from sim.base.errors import InputError
from sim.scenario.keys import Path, spelt_by_name


@dataclass
class Origins:
    """A study fills this in as it learns more, since each stage of reading it can fail."""

    document: Document | None
    data: Any
    settings: Collection[str]
    swept: Collection[str] = ()
    cluster_file: Document | None = None

    def locate(self, error: InputError) -> InputError:
        """Give the error a file and line if it has none, and name a list's entries in its key."""
        if error.file:
            return error
        path = tuple(error.key.split(".")) if error.key else ()
        named = spelt_by_name(self.data, path)
        error.key = ".".join(named) or None
        settings = [key for key in self.settings if not (key == "cluster" and self.cluster_file)]
        if self._giving(named, settings):
            error.file = "--set"
        elif swept := self._giving(named, self.swept):
            _point(error, self.document, ("sweep", swept))
        elif path[:1] == ("sweep",):  # The keys in there have dots of their own.
            outer = 2 if path[1:2] == ("together",) else 1
            _point(error, self.document, (*path[:outer], ".".join(path[outer:])))
        elif path[:1] == ("cluster",) and self.cluster_file:
            _point(error, self.cluster_file, path[1:])
        else:
            _point(error, self.document, path)
        return error

    def _giving(self, path: Path, keys: Collection[str]) -> str | None:
        """The first key that holds the path, or lies inside it if less than a whole section is at fault."""
        for key in keys:
            parts = spelt_by_name(self.data, tuple(key.split(".")))
            if path[: len(parts)] == parts or (len(path) > 2 and parts[: len(path)] == path):
                return key
        return None


def _point(error: InputError, document: Document | None, path: Path) -> None:
    if document:
        error.file, error.line = document.file, document.line_of(path)
