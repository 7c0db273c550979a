"""A scenario with its sweep and settings: a sequence of points."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from os import PathLike
from pathlib import Path
from typing import Any

from sim.base.cache import Cache
from sim.base.documents import Document
from sim.base.errors import InputError, quoted, within
from sim.base.factors import scaled
from sim.base.files import collecting_inputs
from sim.scenario import keys
from sim.scenario.keys import path_by_name
from sim.scenario.mappings import plain_copy
from sim.scenario.references import References
from sim.scenario.relative import factor_for, present_value, with_factors_applied
from sim.scenario.scenario import INDEPENDENT, WORKLOADS, Scenario, workload_key
from sim.scenario.sweep import Sweep

Source = str | PathLike[str] | Mapping[str, Any]
"""A scenario file, or its contents."""

_CHECKED = ()
"""The key, among the kept sections, of a whole point that has passed its checks."""
_MOST_TRIED = 256
"""The most combinations of other swept keys in which a key's present value is looked up beforehand."""
_MOST_LISTED = 10_000


class Study:
    """A sequence of points. It holds every input, files included, so it can be pickled and run anywhere."""

    def __init__(
        self, source: Source, settings: Mapping[str, Any] | None = None, settings_name: str = "settings"
    ) -> None:
        """`settings` gives values by dotted key. They replace the scenario's, swept ones too.

        An error in one of them gives `settings_name` as its place.
        """
        if not isinstance(settings, Mapping | None) or not all(isinstance(k, str) for k in settings or ()):
            message = (
                f"expected values by dotted key, like {{'collective.size': '1 MiB'}}, got {quoted(settings)}"
            )
            raise InputError(message, key=settings_name)
        document = None
        self._references = References()
        self.settings = plain_copy(settings or {})
        if isinstance(source, Mapping):
            self.written: Any = plain_copy(source)
            folder, stem = Path(), "scenario"
        elif isinstance(source, str | PathLike) and is_trace(Path(source)):
            self.written = {"replay": {"trace": str(source)}}
            folder, stem = Path(), Path(source).resolve().name.partition(".")[0] or "replay"
        elif isinstance(source, str | PathLike):
            document = Document.read(Path(source))
            self.written, folder, stem = document.data, Path(source).parent, Path(source).stem
        else:
            raise InputError(f"a scenario is a path or a mapping, got {quoted(source)}")
        self._origins = Origins(document, self.written, self.settings, settings_name)
        self._sections: Cache[tuple[Any, ...], Any] = Cache()
        try:
            with collecting_inputs() as self._references.files:
                self._prepare(folder, stem)
        except InputError as error:
            raise self.located(error) from None

    def _prepare(self, folder: Path, stem: str) -> None:
        if not isinstance(self.written, dict):
            raise InputError("expected the keys of a scenario; `omnipipe init` writes an example")
        # A section whose entries are all commented out is as good as absent.
        data = {"name": stem} | {key: value for key, value in self.written.items() if value is not None}
        section: Any = data.pop("sweep", None)
        self._fixed: dict[keys.Key, Any] = {}
        for name, value in self.settings.items():
            if name == "sweep" or name.startswith("sweep."):
                section = (
                    value if name == "sweep" else {**(section or {}), name.removeprefix("sweep."): value}
                )
                continue
            with within(name):
                key = keys.parse_key(name)
                factor_for(key, value)
            self._fixed[key] = self._references.resolve(value, key.path, Path())
        self.data = self._references.resolve(data, (), folder)
        """The scenario without its sweep and settings, with files' contents in place of their names."""
        self._origins.data = self.data
        cluster = self.settings.get("cluster", self.written.get("cluster"))
        if isinstance(cluster, str | PathLike):
            self._origins.cluster_file = self._references.cluster_files.get(str(cluster))
        fixed = {key.path: value for key, value in self._fixed.items()}
        self.sweep = Sweep(section, fixed, partial(keys.path_by_name, self.data))
        self._origins.swept = list(self.sweep.keys)
        for key in list(self._fixed):
            if path_by_name(self.data, key.path) in self.sweep.scaled_settings:
                del self._fixed[key]
        self._values = {
            name: [self._references.resolve(value, swept.key.path, folder) for value in swept.values]
            if isinstance(swept.values, list) and (len(swept.key.path) <= 2 or "algorithm" in swept.key.path)
            else swept.values
            for name, swept in self.sweep.keys.items()
        }
        # Outer keys first, so that `algorithm.slicing` applies to each value of `algorithm`.
        self._changes = sorted(
            [*self._fixed, *(s.key for s in self.sweep.keys.values())], key=lambda k: len(k.path)
        )
        self._axes: dict[str, list[int]] = {
            key: [] for key in [*self.data, *(k.path[0] for k in self._changes)]
        }
        for swept in self.sweep.keys.values():
            self._axes[swept.key.path[0]].append(swept.axis)
        self._swept_sections = {key for key, axes in self._axes.items() if axes}
        self._relative = {key for key in self._changes if any(self._are_factors(key))}
        self.multiplied_sections = sorted({key.path[0] for key in self._relative})
        """The sections in which a setting or a swept value is a factor."""
        self._make_absolute()
        first = self._changed(self.data, self.sweep.positions(0), (), with_factors=False)
        self.name = str(first["name"])
        for name in self.written:
            if name != "sweep":
                with within(str(name)):
                    keys.parse_key(name)
        self.workload_key = workload_key(first)

    def _are_factors(self, key: keys.Key) -> Iterator[bool]:
        values = self._values.get(str(key)) or [self._fixed[key]]
        samples = values if isinstance(values, list) else values[:1]
        return (factor_for(key, value) is not None for value in samples)

    def _make_absolute(self) -> None:
        """Put values in place of a key's factors if they multiply the same value at every point.

        Otherwise its cells stay factors, and each point multiplies its own value.
        """
        values = {key: self._absolute_values(key) for key in self._changes if key in self._relative}
        # A factor that stays multiplies what its key would be without any of the others.
        staying = {key.path[0] for key, found in values.items() if found is None and not key.short_name}
        staying |= {"cluster"} if "parallel" in staying else set()
        for key, found in values.items():
            name, swept = str(key), self.sweep.keys.get(str(key))
            if found is None or key.path[0] in staying:
                if swept:
                    self.sweep.keys[name] = swept.with_values(swept.values, key._replace(kind="text"))
                continue
            self._relative.remove(key)
            if swept:
                self.sweep.keys[name], self._values[name] = swept.with_values(found), found
            else:
                self._fixed[key] = self.settings[name] = found[0]

    def _absolute_values(self, key: keys.Key) -> list[Any] | None:
        values = self._values.get(str(key)) or [self._fixed[key]]
        sections = {key.path[0], "cluster"} if key.path[0] == "parallel" else {key.path[0]}
        others = [s for s in self.sweep.keys.values() if s.key.path[0] in sections and s.key != key]
        axes = sorted({swept.axis for swept in others if not all(self._are_factors(swept.key))})
        lengths = [self.sweep.lengths[axis] for axis in axes]
        if key.short_name or prod(lengths) > _MOST_TRIED or len(values) > _MOST_LISTED:
            return None
        presents = []
        try:
            for combination in product(*map(range, lengths)):
                at = dict(zip(axes, combination, strict=True))
                positions = [at.get(axis, 0) for axis in range(len(self.sweep.lengths))]
                data = self._changed(self.data, positions, (), with_factors=False, without=key)
                presents.append(present_value(data, key))
                if presents[-1] != presents[0]:
                    return None
        except InputError:  # The points that it concerns will tell.
            return None
        with within(str(key)):
            return [v if (f := factor_for(key, v)) is None else scaled(presents[0], f) for v in values]

    def __len__(self) -> int:
        return len(self.sweep)

    @property
    def files(self) -> set[Path]:
        """The files that the scenario and the settings name, directly or through another file."""
        return self._references.files

    @property
    def is_sweep(self) -> bool:
        return bool(self.sweep.keys)

    @property
    def columns(self) -> dict[str, type]:
        """The result's columns and their types."""
        return {
            **{name: swept.type for name, swept in self.sweep.keys.items()},
            "status": str,
            "message": str,
            "ranks": int,
            "algorithm_used": str,
            "time_us": float,
            **WORKLOADS[self.workload_key].COLUMNS,
            **dict.fromkeys(["streams", "events", "notifies", "tasks"], int),
        }

    def cells(self, point: int) -> dict[str, Any]:
        """The swept keys' values at a point, as the result's columns show them."""
        positions = self.sweep.positions(point)
        return {name: swept.cell(positions[swept.axis]) for name, swept in self.sweep.keys.items()}

    def swept_files(self) -> dict[str, dict[Any, Any]]:
        """By swept key and cell, the values that name files, with the contents in place of the names."""
        files: dict[str, dict[Any, Any]] = {}
        for name, swept in self.sweep.keys.items():
            if self._values[name] is not swept.values:
                for position, value in enumerate(self._values[name]):
                    if value != swept.values[position]:
                        files.setdefault(name, {})[swept.cell(position)] = value
        return files

    def raw(self, point: int) -> dict[str, Any]:
        """A point's scenario, before validation."""
        return self._changed(self.data, self.sweep.positions(point), ())

    def scenario(self, point: int) -> Scenario:
        """A point, validated. Its errors give the key only; `located` adds the file and line."""
        positions = self.sweep.positions(point)
        if (checked := self._sections.get(_CHECKED)) is not None:
            try:
                return self._like(checked, positions)
            except InputError:  # The check of the whole scenario names the key.
                pass
        marks = {key: (key, *(positions[axis] for axis in axes)) for key, axes in self._axes.items()}
        parsed = {key: self._sections[mark] for key, mark in marks.items() if mark in self._sections}
        if self._relative and any(key.path[0] == "parallel" for key in self._relative):
            parsed.pop("cluster", None)  # dp's present value is that on the cluster without its factors.
        scenario = Scenario.parse(self._changed(self.data | parsed, positions, parsed))
        if self._swept_sections <= INDEPENDENT.keys() and not self._relative:
            self._sections.keep(_CHECKED, scenario)
        # `parallel` depends on the cluster too, and a replay without a cluster brings its own.
        unshared = (
            {"parallel", "replay", "cluster"} if scenario.replay and scenario.replay.times else {"parallel"}
        )
        for key in marks.keys() - parsed.keys() - unshared:
            self._sections.keep(marks[key], getattr(scenario, key))
        return scenario

    def _like(self, checked: Scenario, positions: list[int]) -> Scenario:
        """Another point with this one's swept sections. The others need no second check."""
        sections = {}
        for key in self._swept_sections:
            mark = (key, *[positions[axis] for axis in self._axes[key]])
            if (section := self._sections.get(mark)) is None:
                data = self._changed(self.data, positions, self._axes.keys() - {key})
                section = self._sections.keep(mark, INDEPENDENT[key].parse(data[key]))
            sections[key] = section
        return checked.model_copy(update=sections)

    def _changed(
        self,
        data: dict[str, Any],
        positions: list[int],
        done: Any,
        with_factors: bool = True,
        without: keys.Key | None = None,
    ) -> dict[str, Any]:
        factors = {}
        for key in self._changes:
            if key.path[0] not in done and key is not without:
                swept = self.sweep.keys.get(name := str(key))
                value = self._values[name][positions[swept.axis]] if swept else self._fixed[key]
                if (
                    self._relative
                    and key in self._relative
                    and (factor := factor_for(key, value)) is not None
                ):
                    factors[key] = factor
                else:
                    data = keys.assigned(data, key.path, value)
        return with_factors_applied(data, factors) if factors and with_factors else data

    def located(self, error: InputError) -> InputError:
        """The error with where its key was given: the file, a cluster file, the sweep or a setting."""
        return self._origins.locate(error)


def is_trace(path: Path) -> bool:
    if path.suffix.lower() in (".yaml", ".yml"):  # Most runs need not load the readers.
        return False
    from sim.traces import formats

    return formats.is_trace(path)


@dataclass
class Origins:
    """Where each key of a study was given. It is filled in by stages, since each stage can fail."""

    document: Document | None
    data: Any
    settings: Collection[str]
    settings_name: str
    swept: Collection[str] = ()
    cluster_file: Document | None = None

    def locate(self, error: InputError) -> InputError:
        """Give the error a file and line if it has none, and name a list's entries in its key."""
        if error.file:
            return error
        path = tuple(error.key.split(".")) if error.key else ()
        named = path_by_name(self.data, path)
        error.key = ".".join(named) or None
        settings = [key for key in self.settings if not (key == "cluster" and self.cluster_file)]
        if self._giving(named, settings):
            error.file = self.settings_name
        elif swept := self._giving(named, self.swept):
            _point(error, self.document, ("sweep", swept))
        elif path[:1] == ("sweep",):  # The keys in there have dots of their own.
            outer = 2 if path[1:2] == ("together",) else 1
            _point(error, self.document, (*path[:outer], ".".join(path[outer:])))
        elif path[:1] == ("cluster",) and self.cluster_file:
            _point(error, self.cluster_file, path[1:])
        else:
            _point(error, self.document, path)
        return error

    def _giving(self, path: tuple[str, ...], keys: Collection[str]) -> str | None:
        """The first key that holds the path, or lies inside it if less than a whole section is at fault."""
        for key in keys:
            parts = path_by_name(self.data, tuple(key.split(".")))
            if path[: len(parts)] == parts or (len(path) > 2 and parts[: len(path)] == path):
                return key
        return None


def _point(error: InputError, document: Document | None, path: tuple[str, ...]) -> None:
    if document:
        error.file, error.line = document.file, document.line_of(path)
