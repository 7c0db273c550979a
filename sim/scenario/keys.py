"""Dotted keys: what each one names, and setting one in a scenario's raw data."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from sim.base.errors import InputError, quoted, unknown
from sim.base.spec import UNKNOWN_KEY, Spec
from sim.scenario.scenario import Scenario

# A bare name may stand for a whole section: `algorithm: omnipipe` is `algorithm: {name: omnipipe}`.
SHORTHANDS = {"algorithm": "name", "device": "base", "split": "name"}
_UNITS = {"_bytes_per_s": "rate", "_bytes": "size", "_us": "time"}
EVERY_LEVEL = "*"

Path = tuple[str, ...]


class Key(NamedTuple):
    path: Path
    kind: str
    """`size`, `rate`, `time`, `float`, `text` or `other`: how its values are read."""
    short_name: str = ""
    """The name of a key that stands for that key of every level."""

    def __str__(self) -> str:
        return self.short_name or ".".join(self.path)


def parse_key(text: object) -> Key:
    """The key that a dotted text names. One that no scenario can have is refused."""
    if text in ("bandwidth", "latency"):
        return Key(("cluster", "levels", EVERY_LEVEL, str(text)), "text", str(text))
    path = tuple(str(text).split("."))
    types: list[Any] = [Scenario]
    field = ""
    for depth, part in enumerate(path):
        if not part:
            raise InputError(f"{quoted(text)} is not a dotted key such as collective.size", rule=UNKNOWN_KEY)
        sections = [kind for kind in types if isinstance(kind, type) and issubclass(kind, Spec)]
        holders = [kind for kind in types if get_origin(kind) in (tuple, dict)]
        if sections and part in (keys := sections[0].keys_by_name()):
            named = (name for name, info in sections[0].model_fields.items() if (info.alias or name) == part)
            field, types = next(named, part), list(_alternatives(keys[part]))
        elif holders:
            field = ""
            types = [t for kind in holders for t in _alternatives(get_args(kind)[get_origin(kind) is dict])]
        elif sections:
            raise InputError(unknown("key", part, sections[0].keys_by_name()), rule=UNKNOWN_KEY)
        elif Any not in types:
            raise InputError(f"{'.'.join(path[:depth])} has no keys inside it", rule=UNKNOWN_KEY)
    if types in ([int], [float]) and (
        unit := next((u for end, u in _UNITS.items() if field.endswith(end)), None)
    ):
        return Key(path, unit)
    return Key(path, "float" if types == [float] else "text" if types == [str] else "other")


def _alternatives(annotation: Any) -> Iterator[Any]:
    if get_origin(annotation) is Annotated:
        yield from _alternatives(get_args(annotation)[0])
    elif get_origin(annotation) in (Union, UnionType):
        for option in get_args(annotation):
            yield from _alternatives(option)
    elif annotation is not NoneType:
        yield annotation


def assigned(data: Any, path: Path, value: Any, done: Path = ()) -> Any:
    """A copy of `data` with the value at `path`. A list's entry goes by its name, or else its position."""
    if not path:
        return value
    part, rest = path[0], path[1:]
    if type(data) is dict:  # The usual case, which every point of a sweep meets.
        return {**data, part: assigned(data.get(part), rest, value, (*done, part)) if rest else value}
    if isinstance(data, Spec):
        data = data.written()
    if isinstance(data, list | tuple):
        index = _position(data, part, done)
        return [*data[:index], assigned(data[index], rest, value, (*done, part)), *data[index + 1 :]]
    if not isinstance(data, Mapping):
        shorthand = SHORTHANDS.get(done[-1]) if done and data is not None else None
        data = {shorthand: data} if shorthand else {}
    return assigned(dict(data), path, value, done)


def entry_of(holder: Any, part: str, done: Path) -> Any:
    """What a section, a mapping or a list holds under one part of a key. None if there is nothing."""
    if isinstance(holder, list | tuple):
        return holder[_position(holder, part, done)]
    if isinstance(holder, Spec):
        fields = type(holder).model_fields.items()
        return next((getattr(holder, name) for name, info in fields if (info.alias or name) == part), None)
    return holder.get(part) if isinstance(holder, Mapping) else None


def found(data: Any, path: Sequence[str]) -> Any:
    """The value at `path`, or None."""
    with suppress(InputError):
        for depth, part in enumerate(path):
            data = entry_of(data, part, tuple(path[:depth]))
        return data
    return None


def path_by_name(data: Any, path: Path) -> Path:
    """The path with each named entry of a list given by its name."""
    named = []
    for part in path:
        if isinstance(data, list | tuple) and part.isdecimal() and int(part) < len(data):
            data = data[int(part)]
            named.append(_name_of(data) or part)
        else:
            data = data.get(part) if isinstance(data, Mapping) else None
            named.append(part)
    return tuple(named)


def _position(entries: list[Any] | tuple[Any, ...], part: str, done: Path) -> int:
    names = [_name_of(entry) for entry in entries]
    if names.count(part) > 1:
        raise InputError(f"{names.count(part)} entries are named {part!r}; rename one", key=".".join(done))
    if part in names:
        return names.index(part)
    if part.isdecimal() and len(part) < 9 and int(part) < len(entries):
        return int(part)
    choices = [name or str(index) for index, name in enumerate(names)]
    raise InputError(unknown(f"entry of {done[-1]}", part, choices), key=".".join((*done, part)))


def _name_of(entry: Any) -> str | None:
    name = entry.get("name") if isinstance(entry, Mapping) else getattr(entry, "name", None)
    return None if name is None else str(name)
