"""The files that a scenario names. Each is read once, so a study carries all its inputs with it."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sim.base.documents import Document
from sim.base.errors import InputError, quoted, within
from sim.cluster.rank_table import read_rank_table
from sim.collectives.schedule_file import read_schedule_file
from sim.scenario import keys
from sim.workloads.gradients.profile import find_profile
from sim.workloads.replay.source import find_trace
from sim.workloads.training.calibration import read_calibration
from sim.workloads.training.model import read_model

READERS: dict[keys.Path, Callable[[str, Path], Any]] = {
    ("cluster", "rank_table"): lambda name, folder: read_rank_table(str(folder / name), None),
    ("gradients", "profile"): find_profile,
    ("replay", "trace"): find_trace,
    ("training", "model"): read_model,
    ("training", "calibration"): read_calibration,
}
"""For a key that may name a file: a function of the name and its folder, giving what stands in its place."""


def _sets_algorithm(ops: object) -> bool:
    """Whether an entry of `ops`, or any in a list, has an algorithm with settings. Lists may be long."""
    entries = ops if isinstance(ops, list | tuple) else [ops]
    return any(isinstance(entry, dict) and isinstance(entry.get("algorithm"), dict) for entry in entries)


class References:
    def __init__(self) -> None:
        self.cluster_files: dict[str, Document] = {}
        """By the name that the scenario uses, so that an error in one can point into it."""
        self.files: set[Path] = set()
        """Every file that was read for the scenario, also those that another file names."""
        self._read: dict[tuple[keys.Path, str, Path], Any] = {}

    def resolve(self, value: Any, path: keys.Path, folder: Path) -> Any:
        """The value found at `path`, with the contents of files in place of their names."""
        read = self._cluster if path == ("cluster",) else READERS.get(path)
        if path[-1:] == ("file",) and "algorithm" in path:
            read, path = read_schedule_file, ("algorithm", "file")
        if read and isinstance(value, str | os.PathLike):
            if (key := (path, str(value), folder)) not in self._read:
                self._read[key] = read(str(value), folder)
            return self._read[key]
        if path == ("replay", "trace") and isinstance(value, list | tuple):
            with within(".".join(path)):
                return find_trace(value, folder)
        may_name_schedule = "algorithm" in path or (path[:1] == ("ops",) and _sets_algorithm(value))
        if may_name_schedule and isinstance(value, list | tuple) and len(path) <= 2:
            return [self.resolve(entry, (*path, str(index)), folder) for index, entry in enumerate(value)]
        if not isinstance(value, Mapping) or len(path) > (4 if may_name_schedule else 1):
            return value
        value = dict(value)
        names = value.get("rank_table"), value.get("topology_file")
        if path == ("cluster",) and all(isinstance(name, str | os.PathLike) for name in names):
            value["rank_table"] = read_rank_table(*(str(folder / name) for name in names))
            del value["topology_file"]
        return {key: self.resolve(entry, (*path, key), folder) for key, entry in value.items()}

    def _cluster(self, name: str, folder: Path) -> Any:
        file = folder / name
        if not file.suffix and not os.path.exists(file):  # noqa: PTH110 (Path's can raise)
            message = f"there is no cluster file {quoted(name)}; for a preset, write {{preset: {name[:80]}}}"
            raise InputError(message, key="cluster")
        document = Document.read(file)
        if not isinstance(document.data, Mapping):
            raise InputError("expected the keys of a cluster, such as `levels`", file=document.file)
        data = self.resolve(document.data, ("cluster",), file.parent)
        self.cluster_files[name] = document
        return data
