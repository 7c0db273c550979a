"""The errors that users meet."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import accumulate


class InputError(ValueError):
    """Bad input. The message gives the cause and the remedy; the other fields give the place.

    Code that knows only the key sets `key`, and whoever read the file fills in `file` and `line`.
    """

    def __init__(
        self,
        message: str,
        *,
        rule: str | None = None,
        key: str | None = None,
        file: str | None = None,
        line: int | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.rule = rule
        self.key = key
        self.file = file
        self.line = line

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        return ": ".join(part for part in (place, self.key, self.message) if part)


class VerificationError(Exception):
    """A schedule does not perform its collective. The message names the step, the rank and the bytes."""


class OverBudgetError(Exception):
    """A point can never fit its device. The message names the resource, need, limit and operation."""

    def __init__(self, message: str, resource: str = "", need: int = 0, limit: int = 0) -> None:
        super().__init__(message)
        self.resource, self.need, self.limit = resource, need, limit
        self.work: object = None
        """The request and the shape, if a schedule could not be built for them."""


def refuse_past_limit(
    count: int, limit: int, what: str, remedy: str = "", *, key: str | None = None, file: str | None = None
) -> None:
    """Raise if `count` is above `limit`. `what` says what is counted, such as `chunks`."""
    if count > limit:
        message = f"{count:,} {what} is past the limit of {limit:,}"
        raise InputError(f"{message}; {remedy}" if remedy else message, key=key, file=file)


class within:
    """Put `key` before the key of an `InputError` raised inside. It is a class, since that is quickest."""

    __slots__ = ("_key",)

    def __init__(self, key: str) -> None:
        self._key = key

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError):
            error.key = ".".join(filter(None, (self._key, error.key))) or None


def unknown(what: str, name: object, choices: Iterable[str]) -> str:
    """The message for a name that is not among the choices, with the nearest one if it looks like a slip."""
    names = list(choices)
    close = get_close_matches(str(name).lower(), names, n=1)
    hint = f"did you mean {close[0]!r}? " if close else ""
    choice = first_few(names, 30, 400) or "nothing: none is defined"
    return f"unknown {what} {quoted(name)}; {hint}choose from {choice}"


def first_few(entries: Iterable[object], most: int = 8, characters: int = 160, separator: str = ", ") -> str:
    """The first few entries and the count of the others, so that the rest of a message stays in sight."""
    texts = list(map(str, entries))
    ends = accumulate(len(text) + len(separator) for text in texts[:most])
    shown = max(sum(end <= characters for end in ends), 1)
    others = f" and {len(texts) - shown:,} more" if len(texts) > shown else ""
    return separator.join(texts[:shown]) + others


def quoted(value: object) -> str:
    """A user's value as an error shows it, cut short if it is long."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."
