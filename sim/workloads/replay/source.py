"""A scenario's trace: its files, and the digest of their content."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sim.base.errors import InputError, quoted

if TYPE_CHECKING:
    from sim.traces.trace import Trace


class TraceSource:
    """A result stores only `written`, so the files are read again only if it is replayed again."""

    def __init__(self, files: list[str], digest: str, trace: "Trace | None" = None) -> None:
        self._files, self._digest, self._trace = files, digest, trace

    @property
    def trace(self) -> "Trace":
        if self._trace is None:
            found = find_trace(self._files, Path())
            if found._digest != self._digest:
                raise InputError("the trace has changed since the run; run it again", file=self._files[0])
            self._trace = found.trace
        return self._trace

    def written(self) -> dict[str, Any]:
        return {"files": self._files, "digest": self._digest}


def find_trace(names: object, folder: Path) -> TraceSource:
    """The trace in a file, a folder or a list of them, or the one that `written` described."""
    if isinstance(names, TraceSource):
        return names
    if isinstance(names, Mapping) and "digest" in names:
        return TraceSource([str(name) for name in names.get("files", ())], str(names["digest"]))
    listed = names if isinstance(names, list | tuple) else [names]
    if not listed or not all(isinstance(name, str | PathLike) and str(name) for name in listed):
        raise InputError(f"expected a file, a folder or a list of files, got {quoted(names)}")
    from sim.traces.read import read_trace

    paths = [folder / str(name) for name in listed]
    trace = read_trace(paths)
    return TraceSource([str(path.absolute()) for path in paths], trace.digest, trace)
