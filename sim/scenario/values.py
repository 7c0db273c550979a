"""The values that one swept key takes: as the scenario wants them, and as the result's column shows them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from math import floor, log
from numbers import Integral, Real
from typing import Any, cast, overload

from sim.base import units
from sim.base.documents import as_text
from sim.base.errors import InputError, quoted, unknown
from sim.scenario.keys import Key, parse_key

MAX_POINTS = 5_000_000

_QUANTITIES: dict[str, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    "size": (units.parse_size_bytes, round),
    "rate": (units.parse_rate_bytes_per_s, units.spell_rate),
    "time": (units.parse_time_us, units.spell_time),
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
        parse, self._spell = _QUANTITIES.get(key.kind, (_number, round if whole else float))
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
            return self._spell(float(self._first) * self._factor**at)
        return self._spell(self._first + self._step * at)


def refuse_too_many_points(points: int) -> None:
    if points > MAX_POINTS:
        raise InputError(f"{points:,} points is past the limit of {MAX_POINTS:,} for a sweep; split it")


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
