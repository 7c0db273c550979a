"""The guard of every file that we write: an output replaces only a file of its own kind.

A writer declares its `Kind`, calls `guard` before the work starts, and writes through the `Output` it gets.
"""

import os
import shutil
import stat
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from sim.base.errors import InputError
from sim.base.units import MIB

_HEAD_BYTES = 16 * MIB


@dataclass(frozen=True, slots=True)
class Kind:
    """A kind of file that we write."""

    name: str
    """The words that complete "this file is not ...", such as "a trace that omnipipe wrote"."""
    recognises: Callable[[Path], bool]
    """Tells whether an existing file has the mark of this kind."""
    explains: Callable[[Path], str | None] = lambda path: None
    """Gives a better reason for refusing a file than that it is not of this kind, if there is one."""

    @classmethod
    def starting_with(cls, name: str, *marks: str) -> "Kind":
        """The kind of the text files that start with one of the marks."""
        return cls(name, lambda path: head_of(path).startswith(tuple(mark.encode() for mark in marks)))


@dataclass(frozen=True, slots=True)
class Output:
    """A place that has passed the guard. Only `guard` makes one."""

    path: Path
    kind: Kind
    force: bool

    def write(self, content: str | bytes) -> None:
        with self.replacing() as draft:
            draft.write_bytes(content.encode() if isinstance(content, str) else content)

    @contextmanager
    def replacing(self, like: Path | None = None) -> Iterator[Path]:
        """Yield a hidden file to write. It takes the place once it is whole and on disk.

        It gets the permissions of the file that it replaces, or else those of `like`.
        """
        target = self.path.resolve()
        draft = _draft_in(target.parent, target)
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            model = next((file for file in (target, like) if file and file.exists()), None)
            draft.touch(0o600 if model else 0o666, exist_ok=False)
            try:
                yield draft
                with draft.open("rb+") as file:
                    os.fsync(file.fileno())
                # Another file may have taken the place during the work.
                if not self.force and (cause := _foreign(target, self.kind)):
                    raise InputError(cause, file=str(self.path))
                if model:
                    _copy_permissions(model, draft)
                draft.replace(target)
            finally:
                draft.unlink(missing_ok=True)
        except OSError as error:
            if error.filename is not None and Path(error.filename) not in (draft, *draft.parents):
                raise
            raise OSError(error.errno, error.strerror or str(error), str(self.path)) from error


def guard(
    place: str | PathLike[str], kind: Kind, inputs: Iterable[Path] = (), *, force: bool = False
) -> Output:
    """Raise an `InputError` unless a file of this kind may be written here. Changes nothing.

    The place must be free, or hold an empty file or one of the same kind. `force` allows any other file,
    except one of the command's `inputs`, under whatever name or link.
    """
    try:
        cause = _obstacle(os.fspath(place), kind, inputs, force)
    except OSError as error:
        cause = f"cannot write here: {error.strerror}"
    except (ValueError, RuntimeError) as error:  # A null character, or a loop of links.
        cause = f"cannot write here: {error}"
    if cause:
        raise InputError(cause, file=str(place))
    return Output(Path(place), kind, force)


def head_of(path: Path) -> bytes:
    """The start of a file, without the byte-order mark and the line ends that a checkout may have added."""
    with path.open("rb") as file:
        return file.read(_HEAD_BYTES).removeprefix(BOM_UTF8).replace(b"\r\n", b"\n")


def _obstacle(place: str, kind: Kind, inputs: Iterable[Path], force: bool) -> str | None:
    target = Path(place).resolve()
    # The name as given is tested too, since /dev/stdout may resolve to a name that does not exist.
    if place.endswith(("/", os.sep)) or any(p.exists() and not p.is_file() for p in (Path(place), target)):
        return "cannot write here: this is a folder or a device; name a file"
    with suppress(FileNotFoundError, NotADirectoryError):
        found = target.stat()
        if any(_is_same(found, file) for file in inputs):
            return "this is one of the input files, and an input is never replaced; name another"
        if not force and (cause := _foreign(target, kind)):
            return cause
        if not force and not (found.st_mode & 0o222 and os.access(target, os.W_OK)):
            return "cannot write here: the file is read-only"
    folder = next(parent for parent in target.parents if parent.exists())
    if not folder.is_dir():
        return f"cannot write here: {folder} is a file, not a folder"
    # Only a trial tells: permissions say nothing of a read-only mount, or of a name that is too long.
    trial = _draft_in(folder, target)
    trial.touch(exist_ok=False)
    trial.unlink()
    return None


def _is_same(found: os.stat_result, file: Path) -> bool:
    try:
        return os.path.samestat(found, file.stat())
    except (OSError, ValueError):
        return False


def _foreign(target: Path, kind: Kind) -> str | None:
    """The reason not to replace the file that is there. An empty one, as from mktemp, has nothing to lose."""
    if not target.exists() or not target.stat().st_size or kind.recognises(target):
        return None
    reason = kind.explains(target) or f"this file is not {kind.name}"
    return f"{reason}; name another file, or replace it with --force (force=True in Python)"


def _draft_in(folder: Path, target: Path) -> Path:
    return folder / f".{target.name}.{os.urandom(4).hex()}.draft"


def _copy_permissions(model: Path, draft: Path) -> None:
    """Copy the owner and the group where we may, the mode and the access control list."""
    found = model.stat()
    if hasattr(os, "chown"):
        for owner, group in ((-1, found.st_gid), (found.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, owner, group)
    with suppress(PermissionError):  # Some file systems keep no permissions.
        shutil.copystat(model, draft)
        os.utime(draft)
        if draft.stat().st_gid != found.st_gid:  # The old group's rights must not pass to another group.
            draft.chmod(stat.S_IMODE(found.st_mode) & ~stat.S_IRWXG)
