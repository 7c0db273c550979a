"""Reading users' files, and writing ours so that no half-written file is ever seen."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sim.base.errors import InputError, quoted
from sim.base.units import MIB, format_size


def read_text(path: Path, limit_bytes: int = 256 * MIB) -> str:
    """The text of a UTF-8 file, without a byte-order mark and with any line ends."""
    if "\0" in str(path):
        raise InputError(f"remove the NUL character from the file name {quoted(str(path))}")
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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden file to write. It takes the place of `path` once it is whole and on disk."""
    path = path.resolve()
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.draft")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
