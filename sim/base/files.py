"""Reading users' files, and knowing which ones were read."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from sim.base.errors import InputError, quoted
from sim.base.units import MIB, format_size

_collectors: ContextVar[tuple[set[Path], ...]] = ContextVar("collectors", default=())


def read_text(path: Path, limit_bytes: int = 256 * MIB) -> str:
    """The text of a UTF-8 file, without a byte-order mark and with any line ends."""
    if "\0" in str(path):
        raise InputError(f"remove the NUL character from the file name {quoted(str(path))}")
    note_input(path)
    try:
        with path.open(encoding="utf-8-sig") as file:
            # A pipe shows its size only once it is read.
            if path.stat().st_size <= limit_bytes and len(text := file.read(limit_bytes + 1)) <= limit_bytes:
                return text
        raise InputError(f"the file is past the limit of {format_size(limit_bytes)}", file=str(path))
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", file=str(path)) from None
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text; save it as UTF-8", file=str(path)) from None


def note_input(path: Path) -> None:
    """Tell `collecting_inputs` of a file. A reader that does not use `read_text` must call this itself."""
    for files in _collectors.get():
        files.add(path.absolute())


@contextmanager
def collecting_inputs() -> Iterator[set[Path]]:
    """Yield a set that gains every file read inside the block, so that no output replaces one of them."""
    files: set[Path] = set()
    token = _collectors.set((*_collectors.get(), files))
    try:
        yield files
    finally:
        _collectors.reset(token)
