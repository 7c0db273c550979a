"""A ledger on disk, which the same sweep takes over if this one does not finish.

The file is only ever appended to. Each line is a share: checksum, first point, count and rows as JSON.
A line that a kill or a full disk cut short fails its checksum, and its points are run again.
"""

import fcntl
import json
import os
from contextlib import suppress
from io import BufferedReader, FileIO
from pathlib import Path
from zlib import crc32

from sim.studies.sweep.ledger import Ledger
from sim.studies.sweep.shares import Cells

SUFFIX = ".unfinished"


class Journal(Ledger):
    """Locked while it is open, so that a twin run starts a journal of its own."""

    def __init__(self, points: int, folder: Path, stem: str, fingerprint: str) -> None:
        super().__init__(points)
        prefix = f"{stem}-{fingerprint}-"
        for self.path in sorted(folder.glob(f"{prefix}*{SUFFIX}"), key=_size_bytes, reverse=True):
            if file := _claim(self.path, 0):
                break
        else:
            file = None
        while not file:
            self.path = folder / f"{prefix}{os.urandom(3).hex()}{SUFFIX}"
            file = _claim(self.path, os.O_CREAT | os.O_EXCL)
        self._file = file
        self._take_over()

    def discard(self) -> None:
        """Remove the file. Its rows can be read until it is closed."""
        self.path.unlink(missing_ok=True)

    def close(self) -> None:
        if not self.done:
            self.discard()
        self._file.close()

    def _reader(self) -> BufferedReader:
        return open(self._file.fileno(), "rb", closefd=False)

    def _take_over(self) -> None:
        found, offset = [], 0
        with self._reader() as reader:
            for line in reader:
                checksum, _, body = line.removesuffix(b"\n").partition(b" ")
                if body and checksum == b"%08x" % crc32(body):
                    start, count = map(int, body.split(b" ", 2)[:2])
                    found.append((start, count, offset))
                offset += len(line)
        stop = 0
        for start, count, offset in sorted(found):
            if start >= stop:  # Shares overlap only where twins met on a file system without locks.
                self._note(start, count, offset)
                stop = start + count

    def _keep(self, start: int, rows: list[Cells]) -> int:
        text = json.dumps(rows, separators=(",", ":"), default=lambda number: number.item())
        body = f"{start} {len(rows)} {text}".encode()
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
