"""Where two scenarios, or parts of them, differ."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from sim.base.documents import as_text

_MAX_CHARACTERS = 80


class Difference(NamedTuple):
    path: tuple[str, ...]
    was: Any
    now: Any

    def text(self, absent: str = "null") -> str:
        """Such as `collective.size: 64 MiB -> 1 MiB`."""
        was, now = (absent if value is None else _format_value(value) for value in (self.was, self.now))
        return f"{'.'.join(self.path)}: {'other entries' if was == now else f'{was} -> {now}'}"


def differences(was: Any, now: Any, path: tuple[str, ...] = ()) -> Iterator[Difference]:
    """The innermost values that differ. An entry of a list goes by its `name`, if both sides agree on it."""
    if was == now:
        return
    if isinstance(was, dict) and isinstance(now, dict):
        for key in was | now:
            yield from differences(was.get(key), now.get(key), (*path, key))
    elif isinstance(was, list) and isinstance(now, list) and len(was) == len(now):
        for index, entries in enumerate(zip(was, now, strict=True)):
            old, new = (entry.get("name") if isinstance(entry, dict) else None for entry in entries)
            yield from differences(*entries, (*path, str(old if old and old == new else index)))
    else:
        yield Difference(path, was, now)


def _format_value(value: Any) -> str:
    text = as_text(value)
    if len(text) <= _MAX_CHARACTERS:
        return text
    if isinstance(value, list):
        return f"{len(value):,} {'entry' if len(value) == 1 else 'entries'}"
    return f"{text[:_MAX_CHARACTERS]}..."
