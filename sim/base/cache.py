"""A cache whose memory stays flat however long a sweep runs."""

from typing import Generic, TypeVar

from sim.base.units import MIB

Key = TypeVar("Key")
Value = TypeVar("Value")

_ENTRY_BYTES = 8192  # Far over an entry's real size, so that small entries stay few.


class Cache(Generic[Key, Value], dict[Key, Value]):
    """A dict that starts afresh when it is full. What it holds must not depend on what it held before."""

    def __init__(self, limit_bytes: int = 64 * MIB) -> None:
        super().__init__()
        self._limit_bytes = limit_bytes
        self._used_bytes = 0

    def keep(self, key: Key, value: Value, array_bytes: int = 0) -> Value:
        """Store and return `value`, whose arrays take `array_bytes`."""
        if self._used_bytes > self._limit_bytes:
            self.clear()
            self._used_bytes = 0
        self._used_bytes += array_bytes + _ENTRY_BYTES
        self[key] = value
        return value
