"""The `file` of an algorithm, with its text, so that it travels with the study."""

from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from sim.base.errors import InputError, quoted
from sim.base.files import read_text
from sim.base.units import MIB

MAX_FILE_BYTES = 32 * MIB


@dataclass(frozen=True, slots=True)
class ScheduleFile:
    name: str
    """The path, as messages give it."""
    path: str
    """The absolute path, as a result stores it."""
    text: str = field(repr=False)

    def written(self) -> str:
        return self.path


def read_schedule_file(name: object, folder: Path = Path()) -> ScheduleFile:
    """Read the file, and refuse it unless it has the form of a schedule."""
    if isinstance(name, ScheduleFile):
        return name
    if not isinstance(name, str | PathLike) or not str(name):
        raise InputError(f"expected the name of a schedule file, got {quoted(name)}")
    from sim.collectives.algorithms.programs.msccl import algo_of

    path = folder / str(name)
    file = ScheduleFile(str(path), str(path.absolute()), read_text(path, MAX_FILE_BYTES))
    algo_of(file)
    return file
