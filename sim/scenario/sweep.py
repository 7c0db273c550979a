"""The `sweep` section: a grid of points, numbered with the last key varying fastest, and never listed."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from sim.base.errors import InputError, quoted, unknown, within
from sim.scenario.keys import Key, parse_key
from sim.scenario.values import as_text, cell_of, column_type, refuse_too_many_points, values_of


class Swept(NamedTuple):
    key: Key
    axis: int
    values: Sequence[Any]
    type: type

    def cell(self, position: int) -> Any:
        cell = cell_of(self.key, self.values[position])
        return cell if cell is None else as_text(cell) if self.type is str else self.type(cell)


class Sweep:
    """Keys under `together` share an axis. Points that match an entry of `exclude` are left out."""

    def __init__(self, section: object, fixed: Sequence[Key] = ()) -> None:
        """Keys at or inside the `fixed` ones are not swept."""
        if section is not None and not isinstance(section, Mapping):
            raise InputError(f"expected dotted keys with lists of values, got {quoted(section)}", key="sweep")
        self.keys: dict[str, Swept] = {}
        self.lengths: list[int] = []
        self._fixed = fixed
        for name, given in (section or {}).items():
            if name == "together":
                for keys in _mappings(given, "sweep.together"):
                    self._add_axis(keys, "sweep.together")
            elif name != "exclude":
                self._add_axis({name: given}, "sweep")
        with within("sweep"):
            refuse_too_many_points(prod(self.lengths))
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
                if any(key.path[: len(other.path)] == other.path for other in self._fixed):
                    continue
                if str(key) in self.keys or key.path == ("name",):
                    raise InputError(
                        "the name cannot be swept" if name == "name" else "this key is swept twice"
                    )
                values = values_of(key, given)
                self.keys[str(key)] = Swept(key, len(self.lengths), values, column_type(key, values))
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
            matches = [np.ones(length, dtype=bool) for length in self.lengths]
            for name, given in exclusion.items():
                with within("sweep.exclude"):
                    if name not in self.keys:
                        raise InputError(unknown("swept key", name, self.keys))
                    matches[self.keys[name].axis] &= _matching(self.keys[name], given)
            kept[np.ix_(*matches)] = False
        if not kept.any():
            raise InputError("every point is excluded; remove an entry", key="sweep.exclude")
        return np.flatnonzero(kept).astype(np.int32)


def _matching(swept: Swept, given: Any) -> Any:
    """Which of the key's values are `given`, or are among them."""
    cells = [cell_of(swept.key, value) for value in swept.values]
    is_one = not isinstance(given, list | tuple) or as_text(given) in cells
    wanted = [cell_of(swept.key, value) for value in ([given] if is_one else given)]
    if missing := [cell for cell in wanted if cell not in cells]:
        raise InputError(f"{swept.key} never takes the value {quoted(missing[0])}, so nothing is excluded")
    return np.array([cell in wanted for cell in cells])


def _mappings(given: object, key: str) -> Sequence[Mapping[Any, Any]]:
    entries = [given] if isinstance(given, Mapping) else given
    if not isinstance(entries, list | tuple) or not all(isinstance(e, Mapping) and e for e in entries):
        raise InputError(f"expected dotted keys with values, or a list of such, got {quoted(given)}", key=key)
    return entries
