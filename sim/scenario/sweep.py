"""The `sweep` section: a grid of points, numbered with the last key varying fastest, and never listed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
from math import floor, log, prod
from numbers import Integral, Real
from typing import Any, NamedTuple, cast, overload

import numpy as np

from sim.base import units
from sim.base.documents import as_text
from sim.base.errors import InputError, quoted, refuse_past_limit, unknown, within
from sim.base.factors import factor_of, format_factor, scaled
from sim.scenario.keys import Key, Path, parse_key
from sim.scenario.relative import factor_for

MAX_POINTS = 5_000_000

_QUANTITIES: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "size": (units.parse_size_bytes, round),
    "rate": (units.parse_rate_bytes_per_s, units.format_exact_rate),
    "time": (units.parse_time_us, units.format_exact_time),
    "float": (units.parse_fraction, float),
}
_RANGE_KEYS = ("from", "to", "factor", "step")


class Range(Sequence[Any]):
    """`{from, to, factor}` or `{from, to, step}`. Both ends are included, and no value is stored."""

    def __init__(self, key: Key, keys: Mapping[str, Any]) -> None:
        for name in keys.keys() - _RANGE_KEYS:
            raise InputError(unknown("key of a range", name, _RANGE_KEYS))
        stride_given = len(keys.keys() & {"factor", "step"})
        if (
            "from" not in keys
            or "to" not in keys
            or stride_given > 1
            or not (stride_given or key.kind == "other")
        ):
            raise InputError("a range has `from`, `to`, and one of `factor` and `step`")
        whole = all(isinstance(keys.get(name, 1), Integral) for name in ("from", "to", "step"))
        parse, self._format = _QUANTITIES.get(key.kind, (_number, round if whole else float))
        if any(factor_of(keys[end]) is not None for end in ("from", "to")):
            parse, self._format = _factor, format_factor
        # Decimal fractions, so that steps of 0.1 land on 0.3.
        self._first: Fraction | int
        self._first, last = (Fraction(str(parse(keys[end]))) for end in ("from", "to"))
        self._factor = _number(keys["factor"]) if "factor" in keys else None
        self._step: Fraction | int = Fraction(str(parse(keys["step"]))) if "step" in keys else Fraction(1)
        if last < self._first:
            raise InputError(f"the range ends before it starts: from {keys['from']} to {keys['to']}")
        if self._step <= 0 or (self._factor is not None and (self._factor <= 1 or self._first <= 0)):
            raise InputError("a range needs a step above 0, or a factor above 1 and a start above 0")
        strides = (
            log(last / self._first, self._factor) + 1e-9
            if self._factor
            else (last - self._first) / self._step
        )
        self._length = floor(strides) + 1
        refuse_too_many_points(self._length)
        if self._first.denominator == self._step.denominator == 1:  # Fractions are slow.
            self._first, self._step = int(self._first), int(self._step)

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...
    def __getitem__(self, index: int | slice) -> Any:
        at = range(self._length)[index]
        if isinstance(at, range):
            return [self[position] for position in at]
        if self._factor:
            return self._format(float(self._first) * self._factor**at)
        return self._format(self._first + self._step * at)


def refuse_too_many_points(points: int) -> None:
    refuse_past_limit(points, MAX_POINTS, "points", "split the sweep")


def _factor(value: Any) -> Fraction:
    if (factor := factor_of(value)) is None:
        raise InputError(f"this range is relative, so expected a factor such as 2x, got {quoted(value)}")
    return factor


def _number(value: Any) -> Any:
    if isinstance(value, bool) or not isinstance(value, Real) or not -1e30 < cast(float, value) < 1e30:
        raise InputError(f"expected a number in this range, got {quoted(value)}")
    return value


def values_of(key: Key, given: object) -> Sequence[Any]:
    """A list or a range, as written under `sweep`."""
    if isinstance(given, Mapping) and given.keys() & set(_RANGE_KEYS):
        return Range(key, given)
    if isinstance(given, Mapping) and given:
        raise InputError(f"a swept key is written in full, with dots: {key}.{next(iter(given))}")
    if isinstance(given, Mapping | str) or not isinstance(given, Iterable):
        raise InputError(f"expected a list of values, or a range with `from` and `to`, got {quoted(given)}")
    values = given if isinstance(given, list | range) else list(given)
    if isinstance(values, range):  # Its `len` can overflow.
        refuse_too_many_points(-((values.start - values.stop) // values.step))
    if not values:
        raise InputError("the list is empty; give at least one value")
    return values


def cell_of(key: Key, value: Any) -> Any:
    """A quantity in bytes, bytes per second or seconds; a section or a list as text."""
    if value is None:
        return None
    if factor_for(key, value) is not None:
        return value
    if key.kind in _QUANTITIES:
        number = _QUANTITIES[key.kind][0](value)
        return number / 1e6 if key.kind == "time" else number
    if key.kind != "text" and isinstance(value, Real) and abs(cast(float, value)) < 2**63:
        return (
            value if isinstance(value, bool) else int(value) if isinstance(value, Integral) else float(value)
        )
    return as_text(value)


def column_type(key: Key, values: Sequence[Any]) -> type:
    """The one type of the key's cells. Values of mixed types are shown as text. Bad values are refused."""
    samples = values[:1] if isinstance(values, Range | range) else values
    for inner in dict.fromkeys(name for value in samples if isinstance(value, Mapping) for name in value):
        parse_key(f"{key}.{inner}")
    types = {type(cell_of(key, value)) for value in samples if value is not None}
    return types.pop() if len(types) == 1 else float if types == {int, float} else str


class Swept(NamedTuple):
    key: Key
    axis: int
    values: Sequence[Any]
    type: type = str

    def with_values(self, values: Sequence[Any], key: Key | None = None) -> "Swept":
        return Swept(key or self.key, self.axis, values, column_type(key or self.key, values))

    def cell(self, position: int) -> Any:
        cell = cell_of(self.key, self.values[position])
        return cell if cell is None else as_text(cell) if self.type is str else self.type(cell)


class Sweep:
    """A grid of points. Keys under `together` share an axis, and points that match `exclude` are left out."""

    def __init__(self, section: object, fixed: Mapping[Path, Any], canonical: Callable[[Path], Path]) -> None:
        """Keys with a `fixed` value are not swept. `canonical` gives all spellings of a key the same path."""
        if section is not None and not isinstance(section, Mapping):
            raise InputError(f"expected dotted keys with lists of values, got {quoted(section)}", key="sweep")
        self.keys: dict[str, Swept] = {}
        self.lengths: list[int] = []
        self._places: dict[str, str] = {}
        self._before_scaling: dict[str, Sequence[Any]] = {}
        self.scaled_settings: set[Path] = set()
        """The keys with a relative `fixed` value that are swept all the same, with every value multiplied."""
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
                self.keys[name] = swept.with_values(swept.values)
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
                factor = None
                if (path := self._canonical(key.path)) in self._fixed:
                    if (factor := factor_for(key, self._fixed[path])) is None:
                        continue
                    self.scaled_settings.add(path)
                if path == ("name",) or any(self._canonical(s.key.path) == path for s in self.keys.values()):
                    raise InputError(
                        "the name cannot be swept" if name == "name" else "this key is swept twice"
                    )
                values = values_of(key, given)
                if factor is not None:
                    self._before_scaling[str(key)] = values
                    values = [_times(key, value, factor) for value in values]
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
                        swept = self.keys[name]
                        as_written = swept._replace(values=self._before_scaling.get(name, swept.values))
                        matches[swept.axis] &= _matching(as_written, given)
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


def _times(key: Key, value: Any, factor: Fraction) -> Any:
    """A swept value under a relative setting."""
    if (own := factor_for(key, value)) is not None:
        return format_factor(own * factor)
    if key.kind in _QUANTITIES:
        parse, write = _QUANTITIES[key.kind]
        value = (units.format_exact_size if key.kind == "size" else write)(parse(value))
    return scaled(value, factor)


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
