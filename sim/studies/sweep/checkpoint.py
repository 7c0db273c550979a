"""A row store on disk, which the same sweep takes over if this one does not finish.

The file is only ever appended to. Each line is a batch: checksum, first point, count and rows as JSON.
A line whose count is 0 lists the user's code that later rows depend on.
A line that a kill or a full disk cut short fails its checksum, and its points are run again.
"""

import fcntl
import io
import json
import os
import pickle
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version
from importlib.util import find_spec
from io import BufferedReader, FileIO
from pathlib import Path
from typing import Any
from zlib import crc32

from sim.base.cache import Cache
from sim.base.documents import Document
from sim.base.errors import InputError
from sim.base.imports import (
    Import,
    changed_import,
    imports_so_far,
    is_library,
    library_folders,
    survey_imports,
)
from sim.base.plugins import PluginFile, export_plugins, has_plugins, installed_entry_points
from sim.scenario.references import References
from sim.scenario.study import Study
from sim.studies.sweep.pickling import package_build, pickle_plugin
from sim.studies.sweep.rows import WORKER_DIED, Cells, RowStore

SUFFIX = ".unfinished"

_UNKNOWN = "unknown"


class Checkpoint(RowStore):
    """A row store in a file. It is locked while it is open, so a simultaneous run starts its own."""

    def __init__(self, points: int, folder: Path, stem: str, fingerprint: str) -> None:
        super().__init__(points)
        self.why_afresh: str | None = None
        """Why the rows of an earlier run of this name are not taken over, if there are any."""
        self._imports: set[Import] = set()
        self._has_plugins = has_plugins()
        if self._has_plugins:
            survey_imports()
        prefix = f"{stem}-{fingerprint}-"
        for self.path in sorted(folder.glob(f"{prefix}*{SUFFIX}"), key=_size_bytes, reverse=True):
            if file := _claim(self.path, 0):
                self._file = file
                if self._take_over():
                    return
                self.close()
        self.why_afresh = self.why_afresh or _other_inputs(folder, stem, fingerprint)
        file = None
        while not file:
            self.path = folder / f"{prefix}{os.urandom(3).hex()}{SUFFIX}"
            file = _claim(self.path, os.O_CREAT | os.O_EXCL)
        self._file = file

    def add_imports(self, imports: list[Import]) -> None:
        if new := [each for each in imports if each not in self._imports]:
            self._append(0, 0, new)
            self._imports.update(new)

    def discard(self) -> None:
        """Remove the file. Its rows can be read until it is closed."""
        self.path.unlink(missing_ok=True)

    def close(self) -> None:
        if not self.done:
            self.discard()
        self._file.close()

    def _reader(self) -> BufferedReader:
        return open(self._file.fileno(), "rb", closefd=False)

    def _take_over(self) -> bool:
        """Index the file's rows, or return False if the user's code has changed since they were made."""
        found, imports, offset = [], list[Import](), 0
        with self._reader() as reader:
            for line in reader:
                checksum, _, body = line.removesuffix(b"\n").partition(b" ")
                if body and checksum == b"%08x" % crc32(body):
                    first, length, text = body.split(b" ", 2)
                    if not int(length):
                        imports += map(tuple, json.loads(text))
                    elif WORKER_DIED.encode() not in text:  # A dead worker never told what it imported.
                        found.append((int(first), int(length), offset))
                offset += len(line)
        if changed := changed_import(imports):
            self.why_afresh = f"{changed}, which a plug-in may use, has changed since the earlier run"
            return False
        self.why_afresh, self._imports = None, set(imports)
        stop = 0
        for start, count, offset in sorted(found):
            if start >= stop:  # Batches overlap only where two runs met on a file system without locks.
                self._index(start, count, offset)
                stop = start + count
        return True

    def _keep(self, start: int, rows: list[Cells]) -> int:
        if self._has_plugins:
            self.add_imports(imports_so_far())
        return self._append(start, len(rows), rows)

    def _append(self, start: int, count: int, entries: list[Any]) -> int:
        text = json.dumps(entries, separators=(",", ":"), default=lambda number: number.item())
        body = f"{start} {count} {text}".encode()
        line = b"\n%08x %s\n" % (crc32(body), body)  # The first line end closes a line that was cut short.
        rest = memoryview(line)
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            error.filename = str(self.path)
            raise
        return self._file.tell() - len(line) + 1

    def _fetch(self, kept: int) -> list[Cells]:
        with self._reader() as reader:
            reader.seek(kept)
            rows: list[Cells] = json.loads(reader.readline().split(b" ", 3)[3])
        return rows


def _other_inputs(folder: Path, stem: str, fingerprint: str) -> str | None:
    """How the closest checkpoint of this name differs. It stays, for a run with its own inputs to finish."""
    name = re.compile(rf"{re.escape(stem)}-([\w.]+)-[\da-f]{{6}}{re.escape(SUFFIX)}")
    others = [
        (what_differs(match[1], fingerprint), path)
        for path in folder.glob(f"{stem}-*{SUFFIX}")
        if (match := name.fullmatch(path.name)) and match[1] != fingerprint and _size_bytes(path)
    ]
    if not others:
        return None
    causes, path = min(others, key=lambda other: len(other[0]))
    return f"{' and '.join(causes)}. The earlier rows stay in {path}; delete it if you no longer want them"


def _size_bytes(path: Path) -> int:
    with suppress(FileNotFoundError):
        return path.stat().st_size
    return 0


def _claim(path: Path, flags: int) -> FileIO | None:
    """The file, open and locked, unless a run that is still alive has it or has removed it."""
    try:
        file = FileIO(os.open(path, os.O_RDWR | os.O_APPEND | flags, 0o666), "r+")
    except OSError:
        if flags:
            raise
        return None
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    except OSError:
        pass  # This file system has no locks.
    if not path.exists():
        file.close()
        return None
    return file


class _Canonical(pickle.Pickler):
    """A pickler that gives the same bytes for the same inputs, in any process and by any path."""

    def persistent_id(self, value: object) -> object:
        if isinstance(value, set | frozenset):
            return repr(sorted(map(repr, value)))
        return "" if isinstance(value, Cache | Document | References) else None


def fingerprint_of(study: Study) -> str:
    """What must be unchanged to resume: a digest of each of the `_PARTS`, with dots between them.

    The modules that plug-ins import are known only as the points run, so `Checkpoint` checks those.
    """
    return ".".join(_digest(part, study) for part in _PARTS.values())


def what_differs(earlier: str, now: str) -> list[str]:
    """A clause for each part in which two fingerprints differ."""
    if earlier.count(".") != now.count("."):
        return ["the earlier run was by another version of omnipipe"]
    return [
        f"{name} {'cannot be compared with' if _UNKNOWN in was + digest else 'differ from'} the earlier run's"
        for name, was, digest in zip(_PARTS, earlier.split("."), now.split("."), strict=True)
        if was != digest
    ]


def _digest(part: Callable[[Study], Iterator[bytes]], study: Study) -> str:
    try:
        return sha256(b"".join(sha256(piece).digest() for piece in part(study))).hexdigest()[:12]
    except (InputError, pickle.PicklingError, TypeError, AttributeError):
        return _UNKNOWN + os.urandom(6).hex()  # What cannot be compared never counts as unchanged.


def _scenario(study: Study) -> Iterator[bytes]:
    stream = io.BytesIO()
    _Canonical(stream).dump(study)
    yield stream.getvalue()


def _plugins(_: Study) -> Iterator[bytes]:
    for plugin in export_plugins():
        yield plugin.source.encode() if isinstance(plugin, PluginFile) else pickle_plugin(plugin)
    for _kind, entry in installed_entry_points():
        yield f"{entry.name} {entry.value} {entry.dist and entry.dist.version}".encode()
        if spec := find_spec(entry.module.partition(".")[0]):  # Its code may lie among the libraries.
            folders = spec.submodule_search_locations or ()
            files = {str(file) for folder in folders for file in Path(folder).rglob("*.py")}
            files |= {spec.origin} if spec.origin and spec.has_location else set()
            yield from (Path(file).read_bytes() for file in sorted(files) if is_library(file))
    # A plug-in may use any installed package, and installing one again renews its record.
    for folder in library_folders() if has_plugins() else ():
        for record in sorted(Path(folder).glob("*.dist-info")):
            yield f"{record.name} {record.stat().st_mtime_ns}".encode()


def _versions(_: Study) -> Iterator[bytes]:
    yield f"{package_build()} {sys.version} {version('numpy')} {version('scipy')} {version('simpy')}".encode()


_PARTS = {
    "the scenario, its files or the settings": _scenario,
    "the plug-ins or the installed packages": _plugins,
    "the versions of omnipipe, Python or their libraries": _versions,
}
