"""The `sweep` section: a grid of points, numbered with the last key varying fastest, and never listed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sim.base.documents import as_text
from sim.base.errors import InputError, quoted, unknown, within
from sim.scenario.keys import Key, Path, parse_key
from sim.scenario.values import cell_of, column_type, refuse_too_many_points, values_of


class Swept(NamedTuple):
    key: Key
    axis: int
    values: Sequence[Any]
    type: type = str

    def cell(self, position: int) -> Any:
        cell = cell_of(self.key, self.values[position])
        return cell if cell is None else as_text(cell) if self.type is str else self.type(cell)


class Sweep:
    """Keys under `together` share an axis. Points that match an entry of `exclude` are left out."""

    def __init__(self, section: object, fixed: Mapping[Path, Any], canonical: Callable[[Path], Path]) -> None:
        """Keys with a `fixed` value are not swept. `canonical` gives all spellings of a key the same path."""
        if section is not None and not isinstance(section, Mapping):
            raise InputError(f"expected dotted keys with lists of values, got {quoted(section)}", key="sweep")
        self.keys: dict[str, Swept] = {}
        self.lengths: list[int] = []
        self._places: dict[str, str] = {}
        self._fixed, self._canonical = {canonical(path): value for path, value in fixed.items()}, canonical
        for name, given in (section or {}).items():
            if name == "together":
                for keys in _mappings(given, "sweep.together"):
                    self._add_axis(keys, "sweep.together")
            elif name != "exclude":
                self._add_axis({name: given}, "sweep")
        with within("sweep"):
            refuse_too_many_points(prod(self.lengths))
        for name, swept in self.keys.items():  # Only now, so that too many points are refused at once.
            with within(f"{self._places[name]}.{name}"):
                self.keys[name] = swept._replace(type=column_type(swept.key, swept.values))
        self._kept = self._without(_mappings((section or {}).get("exclude", []), "sweep.exclude"))

    def __len__(self) -> int:
        return prod(self.lengths) if self._kept is None else len(self._kept)

    def positions(self, point: int) -> list[int]:
        """Where a point lies on each axis."""
        rest, positions = point if self._kept is None else int(self._kept[point]), []
        for length in reversed(self.lengths):
            rest, position = divmod(rest, length)
            positions.append(position)
        return positions[::-1]

    def samples(self) -> Iterator[int]:
        """The first and last points, and a few spread between them."""
        count = len(self)
        yield from dict.fromkeys([0, count - 1, *(step * 2654435761 % count for step in range(1, 31))])

    def _add_axis(self, keys: Mapping[Any, Any], place: str) -> None:
        lengths = set()
        for name, given in keys.items():
            with within(f"{place}.{name}"):
                key = parse_key(name)
                if (path := self._canonical(key.path)) in self._fixed:
                    continue
                if path == ("name",) or any(self._canonical(s.key.path) == path for s in self.keys.values()):
                    raise InputError(
                        "the name cannot be swept" if name == "name" else "this key is swept twice"
                    )
                values = values_of(key, given)
                self.keys[str(key)] = Swept(key, len(self.lengths), values)
                self._places[str(key)] = place
                lengths.add(len(values))
        if len(lengths) > 1:
            raise InputError(
                f"keys that vary together need equally many values, got {sorted(lengths)}", key=place
            )
        self.lengths += lengths

    def _without(self, exclusions: Sequence[Mapping[Any, Any]]) -> Any:
        if not exclusions:
            return None
        kept = np.ones(self.lengths, dtype=bool)
        for exclusion in exclusions:
            matches, applies = [np.ones(length, dtype=bool) for length in self.lengths], True
            for name, given in exclusion.items():
                with within("sweep.exclude"):
                    key = parse_key(name)
                    if name in self.keys:
                        matches[self.keys[name].axis] &= _matching(self.keys[name], given)
                    elif (path := self._canonical(key.path)) in self._fixed:
                        cell = cell_of(key, self._fixed[path])
                        applies &= cell in _wanted(key, given, [cell])
                    else:
                        raise InputError(unknown("swept key", name, self.keys))
            if applies:
                kept[np.ix_(*matches)] = False
        if not kept.any():
            raise InputError("every point is excluded; remove an entry", key="sweep.exclude")
        return np.flatnonzero(kept).astype(np.int32)


def _matching(swept: Swept, given: Any) -> Any:
    """Which of the key's values are `given`, or are among them."""
    cells = [cell_of(swept.key, value) for value in swept.values]
    wanted = _wanted(swept.key, given, cells)
    if missing := [cell for cell in wanted if cell not in cells]:
        raise InputError(f"{swept.key} never takes the value {quoted(missing[0])}, so nothing is excluded")
    return np.array([cell in wanted for cell in cells])


def _wanted(key: Key, given: Any, cells: list[Any]) -> list[Any]:
    """A list means any of its entries, unless the key itself takes that list."""
    is_one = not isinstance(given, list | tuple) or as_text(given) in cells
    return [cell_of(key, value) for value in ([given] if is_one else given)]


def _mappings(given: object, key: str) -> Sequence[Mapping[Any, Any]]:
    entries = [given] if isinstance(given, Mapping) else given
    if not isinstance(entries, list | tuple) or not all(isinstance(e, Mapping) and e for e in entries):
        raise InputError(f"expected dotted keys with values, or a list of such, got {quoted(given)}", key=key)
    return entries
