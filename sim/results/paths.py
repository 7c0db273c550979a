"""The names of result files."""

import re
import time
from contextlib import suppress
from hashlib import sha256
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


def refuse_other_format(out: str | PathLike[str]) -> None:
    """Raise if the name promises something other than a Parquet file."""
    if (suffix := Path(out).suffix).lower() in _OTHER_FORMATS:
        others = "for another format, use --json or the DataFrame in Python"
        message = f"a result is Parquet, not {suffix}; end the name in .parquet, or {others}"
        raise InputError(message, file=str(out))


def move_to_new_name(file: Path, stem: str) -> Path:
    """Rename the file `<stem>-<time>.parquet`, with a number after the time if that name is taken."""
    now = time.strftime("%Y%m%d-%H%M%S")
    number = 1
    while True:
        name = file.with_name(f"{stem}-{now}{f'_{number}' if number > 1 else ''}.parquet")
        with suppress(FileExistsError):
            name.touch(exist_ok=False)  # Unlike a rename, this fails if another run got there first.
            return file.replace(name)
        number += 1
