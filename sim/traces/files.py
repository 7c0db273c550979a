"""The bytes of trace files, plain or gzip, within the limits on size."""

import codecs
import gzip
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from io import BufferedIOBase
from pathlib import Path
from typing import Any, TypeVar

from sim.base.errors import InputError
from sim.base.files import note_input
from sim.base.units import MIB, format_size

MAX_FILE_BYTES = 2048 * MIB
"""Of one file, after unpacking."""
MAX_PACKING_RATIO = 200
"""Real traces unpack to 10 to 30 times their size. This limit holds from `_SMALL_BYTES` on."""

_SMALL_BYTES = 64 * MIB
_HEAD_BYTES = 65_536
_GZIP = b"\x1f\x8b"

Decoded = TypeVar("Decoded")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever is wrong with the file into an error that names it."""
    try:
        yield
    except InputError as error:
        error.file = error.file or str(path)
        raise
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError("the gzip file is cut off or damaged; copy it again", file=str(path)) from None
    except OSError as error:
        raise InputError(f"cannot read the file: {error.strerror}", file=str(path)) from None
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError) as error:
        raise InputError(f"a field is missing or bad: {str(error)[:200]}", file=str(path)) from None


@contextmanager
def _opened(path: Path) -> Iterator[BufferedIOBase]:
    with path.open("rb") as file:
        yield gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP else file


def head_of(path: Path) -> bytes:
    """The first bytes of the unpacked file."""
    with _opened(path) as file:
        return file.read(_HEAD_BYTES).removeprefix(codecs.BOM_UTF8)


class Files:
    """Reads the files of one trace, and keeps a digest of their content."""

    def __init__(self) -> None:
        self._digests: list[bytes] = []

    def read(self, path: Path) -> bytearray:
        note_input(path)
        if not path.is_file():  # A pipe could block for ever.
            raise InputError("this is not a regular file")
        content, stored_bytes = bytearray(), path.stat().st_size
        with _opened(path) as file:
            _refuse_size(
                _stated_bytes(path) if isinstance(file, gzip.GzipFile) else stored_bytes, stored_bytes
            )
            while chunk := file.read(MIB):
                content += chunk
                # Against what is consumed so far, so that a file which unpacks without end is refused early.
                _refuse_size(len(content), os.lseek(file.fileno(), 0, os.SEEK_CUR))
        if content.startswith(codecs.BOM_UTF8):
            del content[: len(codecs.BOM_UTF8)]
        if not content or content.isspace():
            raise InputError("the file is empty")
        self._digests.append(sha256(content).digest())
        return content

    def json(self, path: Path, kind: type[Decoded] | Any) -> Decoded:
        import msgspec  # Here, since every scenario and log is first asked whether it is a trace.

        with reading(path):
            try:
                decoded: Decoded = msgspec.json.decode(self.read(path), type=kind, strict=False)
            except msgspec.ValidationError as error:
                raise InputError(f"a field is not as the profiler writes it: {error}") from None
            except (msgspec.DecodeError, RecursionError) as error:
                raise InputError(f"the JSON is cut off or damaged: {error}") from None
            return decoded

    def forget_last(self) -> None:
        """Leave the last file out of the digest, as it was no part of the trace."""
        self._digests.pop()

    def take_digest(self) -> bytes:
        """The digest of the files read since the last call."""
        digests, self._digests = self._digests, []
        return sha256(b"".join(digests)).digest()


def _stated_bytes(path: Path) -> int:
    """The unpacked size that ends a gzip file, or 0 if that cannot be the size, as in a cut-off file."""
    with path.open("rb") as file:
        stored_bytes = file.seek(-min(4, path.stat().st_size), 2)
        stated_bytes = int.from_bytes(file.read(), "little")
    return (
        stated_bytes if MAX_FILE_BYTES < stated_bytes <= 1032 * stored_bytes else 0
    )  # Deflate's best ratio.


def _refuse_size(size_bytes: int, stored_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        limit = format_size(MAX_FILE_BYTES)
        raise InputError(f"unpacked, the file is past the limit of {limit}; record fewer steps")
    if size_bytes > max(_SMALL_BYTES, MAX_PACKING_RATIO * stored_bytes):
        raise InputError(
            f"the file unpacks to more than {MAX_PACKING_RATIO} times its size, which is past the limit; "
            "if it is a trace, unpack it first"
        )
