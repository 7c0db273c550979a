"""Scenarios given from Python, as the plain data that a file would give and under the same limits."""

from collections.abc import Iterator, Mapping, Set, ValuesView
from itertools import islice
from typing import Any

from sim.base.documents import MAX_DEPTH, MAX_DOCUMENT_BYTES
from sim.base.errors import InputError
from sim.base.units import format_size

MAX_VALUES = MAX_DOCUMENT_BYTES // 2
"""The most that a file can hold, at a digit and a comma each."""

_SCALARS = frozenset([str, int, float, bool, type(None)])


def plain_copy(data: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays, tables and iterators become lists, and NumPy's numbers Python's. The rest stays as it is.

    What is shared stays shared, but counts towards the limit each time that it is named.
    """
    copied: dict[str, Any] = _Copier().copy(data, ())
    return copied


class _Copier:
    def __init__(self) -> None:
        self._values = 0
        # By identity and depth. The original is kept too, so that no later object can take its identity.
        self._known: dict[tuple[int, int], tuple[Any, int, Any]] = {}

    def copy(self, value: Any, path: tuple[Any, ...]) -> Any:
        if type(value) in _SCALARS:
            return value
        if known := self._known.get((id(value), len(path))):
            self._count(known[1], path)
            return known[0]
        if len(path) > MAX_DEPTH:
            message = f"the nesting is past the limit of {MAX_DEPTH} in depth; does something contain itself?"
            raise InputError(message, key=str(path[0]))
        before = self._values
        copied = self._contents(value, path)
        self._known[id(value), len(path)] = copied, self._values - before, value
        return copied

    def _contents(self, value: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(value, Mapping):
            self._count(len(value), path)
            return {key: self.copy(entry, (*path, key)) for key, entry in value.items()}
        if isinstance(value, range):
            if str(path[0]).startswith("sweep"):
                return value  # A sweep has a limit of its own, and never lists a range.
            self._refuse_past_limit(len(value[: MAX_VALUES + 1]), path)
        if hasattr(value, "tolist") or hasattr(value, "itertuples"):
            self._refuse_past_limit(getattr(value, "size", 0), path)
            return self.copy(value.tolist() if hasattr(value, "tolist") else value.to_dict("records"), path)
        if not isinstance(value, list | tuple | range | Set | ValuesView | Iterator):
            return value
        entries = list(islice(value, MAX_VALUES + 1))
        self._count(len(entries), path)
        if _SCALARS.issuperset(map(type, entries)):
            return entries
        return [self.copy(entry, (*path, index)) for index, entry in enumerate(entries)]

    def _count(self, values: int, path: tuple[Any, ...]) -> None:
        self._refuse_past_limit(values, path)
        self._values += values

    def _refuse_past_limit(self, values: int, path: tuple[Any, ...]) -> None:
        if self._values + values > MAX_VALUES:
            raise InputError(
                f"with shared lists expanded the scenario has over {MAX_VALUES:,} values, which is past the "
                f"limit of {format_size(MAX_DOCUMENT_BYTES)}; make it smaller",
                key=".".join(map(str, path[:2])) or None,
            )
