"""Relative values, such as `2x`: a factor on the value that a key would have without it."""

import re
from fractions import Fraction
from typing import Any

from sim.base import units
from sim.base.errors import InputError, quoted
from sim.base.spec import Spec

_NUMBER = r"[-+]?(?:\d{1,15}\.?\d{0,20}|\.\d{1,20})(?:e[-+]?\d{1,2})?|\d{1,15}/[1-9]\d{0,14}"
_FACTOR = re.compile(rf"\s*(?:({_NUMBER})\s*[x×]|[x×]\s*({_NUMBER}))\s*", re.I | re.A)


def factor_of(value: object) -> Fraction | None:
    """The factor of `2x`, `0.5x`, `1/3x` or `x2`; None for any other value."""
    match = _FACTOR.fullmatch(value) if isinstance(value, str) else None
    if not match:
        return None
    if (factor := Fraction(match[1] or match[2])) < 0:
        raise InputError(f"a factor cannot be negative, got {quoted(value)}")
    return factor


def format_factor(factor: Fraction | float) -> str:
    return f"{float(factor):.12g}x"


def written_value(section: Spec, key: str) -> Any:
    """A key of a section as a user would write it, even if it has its default. None if there is none."""
    fields = {name for name, info in type(section).model_fields.items() if (info.alias or name) == key}
    return section.model_dump(mode="json", by_alias=True, include=fields).get(key)


def scaled(present: Any, factor: Fraction) -> Any:
    """A `written_value` times the factor. A size is rounded to bytes, and a count must stay whole."""
    if isinstance(present, int) and not isinstance(present, bool):
        count = present * factor
        if abs(count - round(count)) > 1e-9 * count:
            product = f"{format_factor(factor)} of {present:,} is {float(count):g}"
            raise InputError(f"{product}, which is not a whole number; give another factor, or a value")
        return round(count)
    if isinstance(present, float):
        return _times(present, factor)
    if _is_curve(present):
        return {key: scaled(value, factor) for key, value in present.items()}
    if isinstance(present, str) and present[:1].isdigit():
        if present.endswith("/s"):
            return units.format_exact_rate(_times(units.parse_rate_bytes_per_s(present), factor))
        if present.endswith(" us"):
            return units.format_exact_time(_times(units.parse_time_us(present), factor))
        if present.endswith("B"):
            return f"{round(units.parse_size_bytes(present) * factor)} B"
    found = "has no value here" if present in (None, [], {}) else f"is {quoted(present)}, and not one number"
    raise InputError(f"{format_factor(factor)} has nothing to multiply: this key {found}; give a value")


def _is_curve(value: Any) -> bool:
    """Whether it maps sizes, or names of such curves, to numbers, as an efficiency does."""
    entries = value.values() if isinstance(value, dict) else ()
    return bool(entries) and all(isinstance(entry, float) or _is_curve(entry) for entry in entries)


def _times(number: float, factor: Fraction) -> float:
    """In decimal, so that 3x of 0.1 is the 0.3 that a user would type."""
    return float(Fraction(repr(number)) * factor)
