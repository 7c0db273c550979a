"""Finds known columns among the names that people give them, in a header or in the keys of a record."""

import re
from collections.abc import Collection, Sequence
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from sim.base.errors import InputError, quoted

_SECOND_POWERS = {
    name + plural: power
    for power, short, long in ((0, "", ""), (-3, "m", "milli"), (-6, "u", "micro"), (-9, "n", "nano"))
    for name, plurals in ((f"{short}s", [""]), (f"{short}sec", ["", "s"]), (f"{long}second", ["", "s"]))
    for plural in plurals
}
_UNIT_BY_QUANTITY = {
    "rate": re.compile(r"[kmgt]i?(b|bits?|bytes?)(ps|pers|s)"),
    "size": re.compile(r"[kmgt]i?b|[kmgt]?bytes?"),
    "time": re.compile("|".join([*_SECOND_POWERS, "millis", "micros", "nanos", "min", "minutes", "hours"])),
}
_FILLER_WORDS = {"size", "degree", "n", "num", "number", "of", "count", "total", "use", "enable", "enabled"}
_TIME_WORDS = {"t", "time", "timestamp", "at", "after", "offset"}


class Column(NamedTuple):
    """Where a known column is in a header, and the factor that brings its numbers to the known unit."""

    place: int
    scale: Decimal = Decimal(1)


def match_columns(names: Sequence[str], known: Collection[str]) -> dict[str, Column]:
    """The `known` columns that are among `names`, which may be a header or the keys of a record.

    Letter case, spaces and punctuation do not count, and a time may be in another unit: `Ready (ms)` gives
    `ready_us`. A name that resembles a known column which is absent is refused. Any other name is free.
    """
    columns = {}
    for column in known:
        if found := places_of(names, column):
            if found[1:]:
                both = " and ".join(quoted(names[at]) for at, _ in found[:2])
                raise InputError(f"two columns are named {column!r} ({both}); keep one")
            columns[column] = found[0]
    taken = {at for at, _ in columns.values()}
    free = [name for at, name in enumerate(names) if at not in taken]
    for column in known:
        if column not in columns and (name := near_miss(free, column)):
            unit = ", with values in that unit" if _split_unit(column).quantity else ""
            message = f"did you mean {column!r}? Name it so{unit}, or give it an unlike name to leave it out"
            raise InputError(message, key=name.strip()[:80])
    return columns


class _Name(NamedTuple):
    words: tuple[str, ...]
    unit: str = ""
    quantity: str = ""


@lru_cache(maxsize=4096)
def _split_unit(name: str) -> _Name:
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][A-Za-z])", " ", re.sub("[µμ]", "u", name))
    words = tuple(word for word in re.findall(r"[^\W_]+", spaced.lower()) if word != "in")
    for at in range(max(len(words) - 3, 0), len(words)):
        for quantity, pattern in _UNIT_BY_QUANTITY.items():
            if pattern.fullmatch(unit := "".join(words[at:])):
                return _Name(words[:at], unit, quantity)
    return _Name(words)


def places_of(names: Sequence[str], column: str) -> list[Column]:
    """The places of the column under its own name, or else in another unit of time."""
    exact = [Column(at) for at, name in enumerate(names) if bare_name(name) == bare_name(column)]
    exact = [found for found in exact if "Bps" not in names[found.place]]  # Bytes, where `gbps` is bits.
    ours = _split_unit(column)
    if exact or ours.unit not in _SECOND_POWERS:
        return exact
    return [
        Column(at, Decimal(10) ** (_SECOND_POWERS[theirs.unit] - _SECOND_POWERS[ours.unit]))
        for at, theirs in enumerate(map(_split_unit, names))
        if theirs.words == ours.words and theirs.unit in _SECOND_POWERS
    ]


def near_miss(names: Sequence[str], column: str) -> str | None:
    return next((name for name in names if _resembles(name, column)), None)


@lru_cache(maxsize=4096)
def _resembles(name: str, column: str) -> bool:
    """Whether the name is the column's with a slip, a shortened or idle word, or another unit or none."""
    theirs, ours = _split_unit(name), _split_unit(column)
    if _is_slip(bare_name(name), bare_name(column)):
        return True
    if theirs.quantity == ours.quantity != "" and {*ours.words} <= {*theirs.words}:
        return True
    if theirs.quantity and not ours.quantity:
        return False
    idle = (_FILLER_WORDS | (_TIME_WORDS if ours.quantity == "time" else set())) - {*ours.words}
    words = [word for word in theirs.words if word not in idle]
    if not words or not ours.words:
        return ours.quantity == "size" and theirs.words == ("size",)
    return (
        _is_slip("".join(words), "".join(ours.words))
        or sorted(words) == sorted(ours.words)
        or (len(words) == len(ours.words) and all(map(_is_same_word, words, ours.words)))
    )


def _is_same_word(one: str, other: str) -> bool:
    """`attn` is `attention`, and `recomputation` is `recompute`."""
    short, long = sorted((one, other), key=len)
    shared, letters = _shared_letters(one, other), iter(long)
    return _is_slip(one, other) or shared >= 7 or (shared >= 3 and all(each in letters for each in short))


def _is_slip(typed: str, meant: str) -> bool:
    """A short name allows no slip and a long one two. A changed first letter makes another word: `cpus`."""
    if typed[:1] != meant[:1] and len(typed) == len(meant) < 8 and sorted(typed) != sorted(meant):
        return False
    return _within_edits(typed, meant, (len(meant) >= 4) + (len(meant) >= 9))


def _within_edits(one: str, other: str, edits: int) -> bool:
    """An edit adds, drops or changes a letter, or swaps two neighbours."""
    shared = _shared_letters(one, other)
    one, other = one[shared:], other[shared:]
    if one == other or not edits:
        return one == other
    rests = [(one[1:], other), (one, other[1:]), (one[1:], other[1:])]
    if one[:2] == other[:2][::-1]:
        rests.append((one[2:], other[2:]))
    return any(_within_edits(*rest, edits - 1) for rest in rests)


def _shared_letters(one: str, other: str) -> int:
    shortest = min(len(one), len(other))
    return next((at for at in range(shortest) if one[at] != other[at]), shortest)


@lru_cache(maxsize=4096)
def bare_name(name: str) -> str:
    return re.sub(r"[\W_]", "", re.sub("[µμ]", "u", name.lower()))
