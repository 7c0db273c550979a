"""YAML documents that remember the line of each key, and data written back as one line."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import yaml
from yaml import MarkedYAMLError, events
from yaml.reader import ReaderError

from sim.base.errors import InputError, quoted
from sim.base.files import read_text
from sim.base.units import MIB, format_size

MAX_DOCUMENT_BYTES = 16 * MIB
MAX_DEPTH = 32

_Lines = dict[str, tuple[int, "_Lines | None"]]
"""For each key or position: its line, and the lines inside its value."""

# YAML 1.2's core schema, with underscores allowed between digits. Anything else is text.
_SCALARS: dict[str, Callable[[str], Any]] = {
    r"~|null|Null|NULL|": lambda text: None,
    r"true|True|TRUE|false|False|FALSE": lambda text: text[0] in "tT",
    r"[-+]?\d(?:_?\d){0,99}": int,
    r"0x[\da-fA-F]{1,99}|0o[0-7]{1,99}": lambda text: int(text, 0),
    r"[-+]?(?:\d(?:_?\d)*(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?": float,
    r"[-+]?\.(?:inf|Inf|INF)|\.(?:nan|NaN|NAN)": lambda text: float(text.replace(".", "")),
}
_SCALAR = re.compile("|".join(f"({pattern})" for pattern in _SCALARS), re.ASCII)
_TEXT_TAGS = ("!", "tag:yaml.org,2002:str")
_OTHER_TAGS = tuple(f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float", "seq", "map"))
_THOUSANDS = re.compile(r"[1-9]\d{0,2},0\d\d\b")


class Document:
    """YAML 1.2, as plain data with text for keys. Duplicate keys are refused, and no tag can name code."""

    def __init__(self, text: str, file: str) -> None:
        self.file = file
        try:
            self.data, self._lines = _Builder(text).document()
        except InputError as error:
            error.file = file
            raise
        except MarkedYAMLError as error:
            line = error.problem_mark.line
            raise InputError(_syntax_message(error, text), file=file, line=line + 1) from None
        except ReaderError as error:
            message = f"not valid YAML: remove the character U+{error.character:04X}"
            line = text.partition(chr(error.character))[0].count("\n")
            raise InputError(message, file=file, line=line + 1) from None
        except (ValueError, AssertionError) as error:  # The parser's own, for a false escape or version.
            raise InputError(f"not valid YAML: {str(error)[:200]}", file=file) from None

    @classmethod
    def read(cls, path: Path) -> "Document":
        return cls(read_text(path, MAX_DOCUMENT_BYTES), str(path))

    def line_of(self, path: Sequence[str]) -> int | None:
        """The line of the key, or else of the nearest one around it."""
        line, lines = None, self._lines
        for part in path:
            if not lines or part not in lines:
                break
            line, lines = lines[part]
        return line


def as_text(value: Any) -> str:
    """As it would be written on one line of a scenario."""
    if hasattr(value, "written"):
        value = value.written()
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key}: {as_text(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_text, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


class _Builder:
    """Builds data from the parser's events, so a limit is refused as soon as it is passed."""

    def __init__(self, text: str) -> None:
        # Only libyaml's parser is used. PyYAML's own reading of scalars is YAML 1.1's, where `no` is false.
        self._events: Iterator[Any] = yaml.parse(text.encode(errors="surrogatepass"), yaml.CBaseLoader)
        self._expanded_bytes = len(text)
        self._anchors: dict[str, tuple[Any, _Lines | None, int]] = {}
        self._heights: dict[int, tuple[int, Any]] = {}  # With the value, so that its identity stays its own.

    def document(self) -> tuple[Any, _Lines | None]:
        starts = (event for event in self._events if type(event) is events.DocumentStartEvent)
        roots = (self._node(next(self._events), 0) for _ in starts)
        root = next(roots, (None, None))
        for start in starts:
            if self._node(next(self._events), 0)[0] is not None:
                raise _error(start, "a second document starts here; give it a file of its own")
        return root

    def _node(self, event: Any, depth: int) -> tuple[Any, _Lines | None]:
        kind, before_bytes = type(event), self._expanded_bytes
        if kind is events.AliasEvent:
            return self._alias(event, depth)
        is_text = (tag := event.tag) in _TEXT_TAGS
        if tag and not is_text and tag not in _OTHER_TAGS:
            raise _error(event, f"the tag {quoted(tag)} has no meaning here; remove it")
        if kind is events.ScalarEvent:
            is_text = is_text or (event.style and not tag)
            value, lines, end = event.value if is_text else _scalar(event.value), None, event
        else:
            _refuse_too_deep(event, depth + 1)
            build = self._mapping if kind is events.MappingStartEvent else self._sequence
            value, lines, end = build(depth + 1)
        if event.anchor:
            own_bytes = end.end_mark.index - event.start_mark.index
            self._anchors[event.anchor] = value, lines, own_bytes + self._expanded_bytes - before_bytes
        return value, lines

    def _alias(self, event: Any, depth: int) -> tuple[Any, _Lines | None]:
        if event.anchor not in self._anchors:
            message = f"no anchor {quoted(event.anchor)} is complete before this alias; define it earlier"
            raise _error(event, message)
        value, lines, size_bytes = self._anchors[event.anchor]
        self._expanded_bytes += size_bytes
        if self._expanded_bytes > MAX_DOCUMENT_BYTES:
            limit = format_size(MAX_DOCUMENT_BYTES)
            raise _error(event, f"with its aliases expanded the file is past the limit of {limit}; use fewer")
        _refuse_too_deep(event, depth + self._height(value))
        return value, lines

    def _height(self, value: Any) -> int:
        if not isinstance(value, list | dict):
            return 0
        if id(value) not in self._heights:
            entries = value.values() if isinstance(value, dict) else value
            self._heights[id(value)] = 1 + max(map(self._height, entries), default=0), value
        return self._heights[id(value)][0]

    def _sequence(self, depth: int) -> tuple[list[Any], _Lines, Any]:
        values: list[Any] = []
        lines: _Lines = {}
        previous = None
        while type(event := next(self._events)) is not events.SequenceEndEvent:
            if previous and _splits_a_number(previous, event):
                number = quoted(f"{previous.value},{event.value}")
                raise _error(event, f"the comma in {number} makes two entries; write no thousands separator")
            value, inner = self._node(event, depth)
            lines[str(len(values))] = event.start_mark.line + 1, inner
            values.append(value)
            previous = event if type(value) is int else None
        return values, lines, event

    def _mapping(self, depth: int) -> tuple[dict[str, Any], _Lines, Any]:
        values: dict[str, Any] = {}
        lines: _Lines = {}
        while type(event := next(self._events)) is not events.MappingEndEvent:
            if type(event) is not events.ScalarEvent:
                raise _error(event, "a key must be a plain name")
            if (key := event.value) in values:
                raise _error(event, f"duplicate key {quoted(key)}, first on line {lines[key][0]}; remove one")
            values[key], inner = self._node(next(self._events), depth)
            lines[key] = event.start_mark.line + 1, inner
        if "<<" in values:
            merged = values.pop("<<")
            sources = merged if isinstance(merged, list) else [merged]
            if not all(isinstance(source, dict) for source in sources):
                raise InputError("`<<` takes keys with values, such as an alias of them", line=lines["<<"][0])
            values = {key: value for source in [*sources[::-1], values] for key, value in source.items()}
        return values, lines, event


@lru_cache(maxsize=1024)
def _scalar(text: str) -> Any:
    match = _SCALAR.fullmatch(text)
    return list(_SCALARS.values())[match.lastindex - 1](text) if match and match.lastindex else text


def _splits_a_number(first: Any, second: Any) -> bool:
    """As in `[1,024]`."""
    return (
        second.start_mark.index == first.end_mark.index + 1
        and type(first) is type(second) is events.ScalarEvent
        and bool(_THOUSANDS.match(f"{first.value},{second.value}"))
    )


def _refuse_too_deep(event: Any, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise _error(event, f"the nesting is past the limit of {MAX_DEPTH} in depth")


def _error(event: Any, message: str) -> InputError:
    return InputError(message, line=event.start_mark.line + 1)


def _syntax_message(error: MarkedYAMLError, text: str) -> str:
    """The parser's complaint, and the likely slip behind it."""
    line = error.problem_mark.line
    start = error.context_mark.line if error.context_mark else line
    near = "\n".join(text.split("\n")[max(line - 1, 0) : line + 1])
    if "\t" in near or "\xa0" in near:
        remedy = "indent with spaces, not tabs or no-break spaces"
    elif "```" in near:
        remedy = "remove the lines of backticks"
    elif "flow" in (error.context or "") or "quoted" in (error.context or ""):
        remedy = f"check the brackets, commas and quotes from line {start + 1} on"
    else:
        remedy = "check the indentation, and that each key has a colon and a space after it"
    return f"not valid YAML: {str(error.problem)[:200]}; {remedy}"
