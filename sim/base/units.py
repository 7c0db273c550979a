"""Sizes, rates and times as people write them."""

import re
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from numbers import Real

from sim.base.errors import InputError, quoted

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MAX_SIZE_BYTES = 1 << 53  # Every byte count up to here is exact as a float.

_QUANTITY = re.compile(r"([-+]?(?:\d{1,30}\.?\d{0,30}|\.\d{1,30})(?:e[-+]?\d{1,2})?)\s*(\D*)", re.I | re.A)
_DECIMAL = {"": 1} | {prefix: 1000 ** (power + 1) for power, prefix in enumerate("kmgtp")}
_BINARY = {prefix: 1024 ** (power + 1) for power, prefix in enumerate("kmgtp")}
_PREFIXES = _DECIMAL | {f"{prefix}i": scale for prefix, scale in _BINARY.items()}
_SIZE_UNITS = {"": 1, "byte": 1, "bytes": 1} | _BINARY | {f"{p}b": scale for p, scale in _PREFIXES.items()}
_RATE_UNIT = re.compile(r"([kmgtp]i?)?(b|bits?|bytes?)(/s|/sec|ps)", re.I | re.A)
# Typed in one letter case, these no longer tell bits from bytes.
_CASELESS_RATE_UNIT = re.compile(r"[mgtp]i?b/s(ec)?|[KMGTP]I?BPS")
_TIME_UNITS_NS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": 10**9, "sec": 10**9}
_TIME_WORDS = {
    **dict.fromkeys(("nano", "nsec"), (1, "ns")),
    **dict.fromkeys(("micro", "usec", "µsec"), (1, "us")),
    **dict.fromkeys(("milli", "msec"), (1, "ms")),
    "sec": (1, "s"),
    "min": (60, "s"),
}
_MOST_GIGA = 8000
"""A bare rate above this is not meant in GB/s or Gb/s."""
_LEAST_PER_SECOND = 10**7
"""A bare rate from here on is meant in bytes or bits per second."""


def _split(value: object, what: str, example: str) -> tuple[Fraction, str]:
    """The exact number and the unit of a quantity."""
    is_scalar = isinstance(value, str | Real) and not isinstance(value, bool)
    text = " ".join(str(value).replace("_", "").split()) if is_scalar else ""
    match = _QUANTITY.fullmatch(text)
    if value is None:
        raise InputError(f"the value is missing; write a {what} like {example}")
    if not match:
        comma = " Use a point for decimals, and no thousands separator." if "," in text else ""
        raise InputError(f"{quoted(value)} is not a {what}; write it like {example}.{comma}")
    if match[2].lower() in ("x", "×"):
        where = "a setting, a sweep value or a key of a preset's level"
        raise InputError(f"only {where} can be a factor such as {text}; here, write a {what} like {example}")
    number = Fraction(Decimal(match[1]))
    if number < 0:
        raise InputError(f"a {what} cannot be negative, got {quoted(value)}")
    return number, match[2].replace(" ", "")


def parse_size_bytes(value: object) -> int:
    """A size in bytes. A bare K, M or G is binary, as in hccl_test. GB is 10⁹ and GiB 2³⁰."""
    if type(value) is int and 0 <= value <= MAX_SIZE_BYTES:
        return value
    number, unit = _split(value, "size", "4096, 64 MiB or 1.5 GB")
    if unit.lower() not in _SIZE_UNITS:
        raise InputError(f"unknown size unit in {quoted(value)}; use B, KiB, MiB, GiB, TiB, KB, MB, GB or TB")
    if len(unit) == 2 and unit[0].isupper() and unit[1] == "b":
        raise InputError(f"{quoted(value)} reads as bits; for bytes write {unit[0]}B or {unit[0]}iB")
    scale = _SIZE_UNITS[unit.lower()]
    if scale == 1 and number.denominator != 1:
        raise InputError(f"{quoted(value)} is not a whole number of bytes; add a unit such as MiB")
    size_bytes = round(number * scale)
    if size_bytes > MAX_SIZE_BYTES:
        raise InputError(f"{quoted(value)} is past the limit of {format_size(MAX_SIZE_BYTES)} for a size")
    return size_bytes


def parse_rate_bytes_per_s(value: object) -> float:
    """A rate in bytes per second. GB/s is bytes and Gb/s is bits; a bare number could be either."""
    return _rate_bytes_per_s(value if isinstance(value, str | None) else quoted(value))


@lru_cache(maxsize=4096)
def _rate_bytes_per_s(text: str | None) -> float:
    number, unit = _split(text, "bandwidth", "50 GB/s or 400 Gb/s")
    match = _RATE_UNIT.fullmatch(unit)
    if not match or _CASELESS_RATE_UNIT.fullmatch(unit):
        cause = f"the unit of {quoted(text)} is unclear" if unit else f"{text} has no unit"
        raise InputError(f"{cause}; write {_rate_hint(number, unit)}")
    if number == 0:
        raise InputError(f"a bandwidth must be above zero, got {quoted(text)}")
    prefix, word = match[1] or "", match[2]
    is_bits = word == "b" or word.lower().startswith("bit")
    return float(number * _PREFIXES[prefix.lower()] / (8 if is_bits else 1))


def _rate_hint(number: Fraction, unit: str) -> str:
    """The rate in both readings, bytes and bits, at the magnitude that was probably meant."""
    prefix = unit[:1].upper() if unit[:1].lower() in _BINARY else ""
    prefix += "i" if prefix and unit[1:2].lower() == "i" else ""
    if not prefix and number >= _LEAST_PER_SECOND:
        power = min((len(str(int(number))) - 1) // 3, 3)
        number, prefix = number / 1000**power, " KMG"[power]
    shown = f"{_plain(number)} {prefix or 'G'}"
    if not prefix and number > _MOST_GIGA:  # As ib_write_bw and ethtool print them.
        return f"{_plain(number / 1000)} GB/s if it is in MB/s, or {_plain(number / 1000)} Gb/s if in Mb/s"
    return f"{shown}B/s (bytes) or {shown}b/s (bits)"


def _time_hint(number: Fraction, unit: str) -> str:
    if word := next((word for word in _TIME_WORDS if unit.lower().startswith(word)), None):
        scale, name = _TIME_WORDS[word]
        return f"{_plain(number * scale)} {name}"
    shown = _plain(number)
    if not unit and number < Fraction(1, 100):
        return f"{_plain(number * 10**6)} us if it is in seconds, or {_plain(number * 1000)} us if in ms"
    return f"{shown} ns, {shown} us, {shown} ms or {shown} s"


def _plain(number: Fraction) -> str:
    """A number without an exponent."""
    return f"{Decimal(repr(float(number))).normalize():f}"


def parse_time_us(value: object) -> float:
    """A time in µs, from a number with its unit. Only zero may be bare."""
    return _time_us(value if isinstance(value, str | None) else quoted(value))


@lru_cache(maxsize=4096)
def _time_us(text: str | None) -> float:
    number, unit = _split(text, "time", "500 ns, 2 us or 3 ms")
    if number == 0 and not unit:
        return 0.0
    if unit.lower() not in _TIME_UNITS_NS:
        cause = f"unknown time unit in {quoted(text)}" if unit else f"{text} has no unit"
        raise InputError(f"{cause}; write {_time_hint(number, unit)}")
    return float(number * _TIME_UNITS_NS[unit.lower()] / 1000)


def parse_fraction(value: object) -> float:
    """A share such as 0.01 or 1%."""
    number, unit = _split(value, "fraction", "0.01 or 1%")
    if unit not in ("", "%"):
        raise InputError(f"{quoted(value)} is not a fraction; write it like 0.01 or 1%")
    return float(number / 100 if unit else number)


def format_size(size_bytes: float) -> str:
    """A size for people to read, to four digits."""
    power = min(max(int(size_bytes).bit_length() - 1, 0) // 10, 5)
    return f"{size_bytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB')[power]}"


def format_time(time_us: float) -> str:
    """A time for people to read, to four digits."""
    scale, unit = (1e6, "s") if abs(time_us) >= 1e6 else (1e3, "ms") if abs(time_us) >= 1e3 else (1, "us")
    return f"{time_us / scale:.4g} {unit}"


def format_exact_size(size_bytes: int) -> str:
    """A size as text that reads back exactly."""
    short = format_size(size_bytes)
    return short if parse_size_bytes(short) == size_bytes else f"{size_bytes} B"


def format_exact_rate(rate_bytes_per_s: float) -> str:
    """A rate as text that reads back exactly."""
    return f"{Decimal(repr(float(rate_bytes_per_s))).scaleb(-9).normalize():f} GB/s"


def format_exact_time(time_us: float) -> str:
    """A time as text that reads back exactly."""
    return f"{Decimal(repr(float(time_us))).normalize():f} us"
