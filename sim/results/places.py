"""Where results go: names that stay in their folder, and places that can be written."""

import os
import re
import time
from collections.abc import Iterable
from hashlib import sha256
from itertools import count
from os import PathLike
from pathlib import Path

from sim.base.errors import InputError

RESULTS_FOLDER = Path("results")
BASELINES_FOLDER = RESULTS_FOLDER / "baselines"

_MAX_STEM_BYTES = 120
_OTHER_FORMATS = (".csv", ".tsv", ".json", ".xlsx", ".html")


def file_stem(name: str) -> str:
    """A scenario's name as that of a file. If it had to change, a digest keeps it apart from other names."""
    safe = re.sub(r"[^\w.-]+", "_", name).lstrip(".-")
    safe = safe.encode()[:_MAX_STEM_BYTES].decode(errors="ignore")
    if name and safe == name:
        return name
    return f"{safe or 'scenario'}-{sha256(name.encode(errors='replace')).hexdigest()[:8]}"


def refuse_unwritable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Raise unless a file can take this place, and none of the `inputs` is there. Changes nothing."""
    try:
        cause = _obstacle(path.resolve(), inputs)
    except OSError as error:
        cause = error.strerror
    except (ValueError, RuntimeError) as error:  # A null character, or a loop of links.
        cause = str(error)
    if cause:
        raise InputError(f"cannot write here: {cause}", file=str(path))


def result_path(out: str | PathLike[str]) -> Path:
    """The path, unless its name promises something other than a Parquet file."""
    path = Path(out)
    if str(out).endswith(("/", os.sep)):
        raise InputError("cannot write here: this is a folder; name a file", file=str(out))
    if path.suffix.lower() in _OTHER_FORMATS:
        message = f"a result is Parquet, not {path.suffix}; end the name in .parquet, or print it with --json"
        raise InputError(message, file=str(out))
    return path


def _obstacle(path: Path, inputs: Iterable[Path]) -> str | None:
    if path.exists():
        if not path.is_file():
            return "this is a folder or a device; name a file"
        if any(os.access(file, os.F_OK) and path.samefile(file) for file in inputs):
            return "this file is an input of the run; name another"
        if not os.access(path, os.W_OK):
            return "the file is read-only"
    folder = next(parent for parent in path.parents if parent.exists())
    if not folder.is_dir():
        return f"{folder} is a file, not a folder"
    # Only a trial tells: permissions say nothing of a read-only mount, or of a name that is too long.
    trial = folder / f".{path.name}.{os.urandom(4).hex()}.draft"
    trial.touch(exist_ok=False)
    trial.unlink()
    return None


def move_to_new_name(file: Path, stem: str) -> Path:
    """Rename it `<stem>-<time>.parquet`, with a number after the time if that name is taken."""
    now = time.strftime("%Y%m%d-%H%M%S")
    names = (file.with_name(f"{stem}-{now}{f'_{n}' if n > 1 else ''}.parquet") for n in count(1))
    return next(name for name in names if _move_unless_taken(file, name))


def _move_unless_taken(file: Path, name: Path) -> bool:
    try:
        name.hardlink_to(file)  # Unlike a rename, this fails if another run got there first.
    except FileExistsError:
        return False
    except OSError:  # No hard links here. Making a folder is as exclusive, and can serve as a lock.
        lock = name.with_name(f".{name.name}.lock")
        try:
            lock.mkdir()
        except FileExistsError:
            return False
        try:
            return not name.exists() and bool(file.rename(name))
        finally:
            lock.rmdir()
    file.unlink()
    return True
