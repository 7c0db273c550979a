"""The entries of a JSON file, each knowing its place so that an error can name it."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sim.base.errors import InputError, quoted
from sim.base.files import read_text


@dataclass(frozen=True, slots=True)
class Entry:
    """A JSON object with lower-case keys. A key whose value is null or empty text counts as missing."""

    data: dict[str, Any]
    file: str
    place: str = ""

    def __contains__(self, key: str) -> bool:
        return self.data.get(key) not in (None, "")

    def error(self, message: str, key: str = "") -> InputError:
        return InputError(message, key=self._place_of(key) or None, file=self.file)

    def text(self, key: str) -> str:
        value = self._value(key)
        if isinstance(value, dict | list | bool):
            raise self.error(f"expected text or a number, got {quoted(value)}", key)
        return str(value).strip()

    def index(self, key: str) -> int:
        """A whole number from 0, written as a number or as text."""
        text = self.text(key)
        if not re.fullmatch(r"[0-9]{1,18}", text):
            raise self.error(f"expected a whole number from 0, got {quoted(text)}", key)
        return int(text)

    def entries(self, key: str, counted_by: str = "") -> list["Entry"]:
        """The objects of a list that is not empty, and is as long as the key `counted_by` says, if given."""
        items = self._value(key)
        if not isinstance(items, list) or not items or not all(isinstance(item, dict) for item in items):
            raise self.error(f"expected a list of one or more objects, got {quoted(items)}", key)
        if counted_by in self and self.index(counted_by) != len(items):
            raise self.error(f"says {self.index(counted_by)}, but {key} has {len(items)} entries", counted_by)
        return [Entry(item, self.file, f"{self._place_of(key)}[{at}]") for at, item in enumerate(items)]

    def _value(self, key: str) -> Any:
        if key not in self:
            raise self.error("this key is required; add it", key)
        return self.data[key]

    def _place_of(self, key: str) -> str:
        return ".".join(part for part in (self.place, key) if part)


def read_json(path: Path) -> Entry:
    file, text = str(path), read_text(path)
    try:
        data = json.loads(text, object_hook=lambda keys: {key.lower(): keys[key] for key in keys})
    except json.JSONDecodeError as error:
        message = f"not valid JSON: {error.msg}; look for a comment, or a missing or extra comma"
        raise InputError(message, file=file, line=error.lineno) from None
    except (RecursionError, ValueError):
        raise InputError("the JSON is nested too deeply, or holds too long a number", file=file) from None
    if not isinstance(data, dict):
        raise InputError(f"expected a JSON object, got {quoted(data)}", file=file)
    return Entry(data, file)


def by_unique(entries: Iterable[Entry], key: str) -> dict[str, Entry]:
    """The entries by their value of `key`, which no two may share."""
    found: dict[str, Entry] = {}
    for entry in entries:
        first = found.setdefault(entry.text(key), entry)
        if first is not entry:
            raise entry.error(f"{quoted(entry.text(key))} is already that of {first.place}; change one", key)
    return found


def in_rank_order(entries: Sequence[Entry]) -> list[Entry]:
    """The entries by `rank_id`, which must run from 0 without gaps or repeats."""
    found: dict[int, Entry] = {}
    for entry in entries:
        rank = entry.index("rank_id")
        if rank in found:
            raise entry.error(f"rank {rank} is already that of {found[rank].place}; change one", "rank_id")
        found[rank] = entry
    if (last := max(found)) >= len(entries):
        missing = next(rank for rank in range(last) if rank not in found)
        message = f"rank {last} is out of range for {len(entries)} ranks, and rank {missing} is missing"
        raise found[last].error(message, "rank_id")
    return [found[rank] for rank in range(len(entries))]
