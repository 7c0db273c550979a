"""Users' code: registered from Python, loaded from a file, or installed with an entry point."""

import sys
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from sim.base.errors import InputError, VerificationError, quoted, unknown
from sim.base.files import read_text
from sim.base.imports import PLUGIN_PREFIX, watch_imports
from sim.base.spec import pick
from sim.base.units import MIB


class PluginKind(NamedTuple):
    noun: str
    entry_point_group: str
    key: str | None
    """The scenario's key that its errors name, unless the parser adds that."""


POLICY = PluginKind("slicing policy", "omnipipe.slicing", "algorithm.slicing")
ALGORITHM = PluginKind("algorithm", "omnipipe.algorithms", None)
KINDS = (POLICY, ALGORITHM)


class PluginFile(NamedTuple):
    """A plug-in as text, which can travel to a worker that cannot see the file."""

    path: str
    source: str


@dataclass(frozen=True, eq=False)
class Plugin:
    """A user's function, under the name that scenarios use."""

    kind: PluginKind
    name: str
    function: Callable[[Any], Any]
    file: PluginFile | None = None

    @contextmanager
    def working_on(self, what: str) -> Iterator[None]:
        """Put the plug-in and its task into any error from the block."""
        who = f"{self.kind.noun} {self.name!r}"
        try:
            yield
        except VerificationError as error:
            raise VerificationError(f"{who} has a wrong plan for {what}: {error}{self._at(error)}") from None
        except InputError as error:
            raise InputError(f"{who} declines {what}: {error}", key=self.kind.key or "algorithm") from None
        except (Exception, SystemExit) as error:
            raise VerificationError(
                f"{who} failed on {what}: {_described(error)}{self._at(error)}"
            ) from error

    def _at(self, error: BaseException) -> str:
        code = getattr(self.function, "__code__", None)
        line = code and _line_of(error, code.co_filename)
        return f" at {code.co_filename}:{line}" if code and line else ""


_registered: dict[tuple[PluginKind, str], Plugin] = {}
_loading: list[PluginFile] = []


def register(kind: PluginKind, function: Any, name: str | None, built_in: Collection[str]) -> None:
    """The name is the function's unless one is given. Registering a name again replaces its function."""
    name = name or getattr(function, "__name__", None)
    if not callable(function) or not isinstance(name, str) or name == "<lambda>":
        raise InputError(f"expected a named function, or a callable and its name, got {quoted(function)}")
    if name.lower() in built_in:
        raise InputError(f"{name!r} is a built-in {kind.noun}; choose another name")
    file, known = _loading[-1] if _loading else None, _registered.get((kind, name))
    if file and known and known.file and known.file.path != file.path and known.file.source != file.source:
        article = "an" if kind is ALGORITHM else "a"
        raise InputError(f"{known.file.path} already has {article} {kind.noun} named {name!r}; rename one")
    _registered[kind, name] = Plugin(kind, name, function, file)


def load_plugin(path: str | PathLike[str]) -> list[str]:
    """Run a Python file, and return the names of the policies and algorithms that it registers."""
    return load_plugin_source(read_text(Path(path), 16 * MIB), str(path))


def load_plugin_source(source: str, path: str = "<plug-in>") -> list[str]:
    """Load a plug-in from its text, as `load_plugin` does. `path` only names it in messages."""
    file, before = PluginFile(path, source), dict(_registered)
    module = ModuleType(f"{PLUGIN_PREFIX}{path}")
    module.__file__ = path
    sys.modules[module.__name__] = module  # Dataclasses look their module up.
    _loading.append(file)
    watch_imports()
    try:
        exec(compile(source, path, "exec", dont_inherit=True), module.__dict__)
    except (Exception, SystemExit) as error:
        _registered.clear()
        _registered.update(before)
        message = f"the plug-in cannot be loaded: {_described(error)}"
        raise InputError(message, file=path, line=_line_of(error, path)) from error
    finally:
        _loading.pop()
    names = [plugin.name for plugin in _registered.values() if plugin.file is file]
    if not names:
        remedy = "put @sim.register_policy or @sim.register_algorithm above one"
        raise InputError(f"the plug-in registers no policy or algorithm; {remedy}", file=path)
    return names


def export_plugins() -> list[PluginFile | Plugin]:
    """The plug-ins for another process's `import_plugins`. One registered from Python goes as it is."""
    return list(dict.fromkeys(plugin.file or plugin for plugin in _registered.values()))


def has_plugins() -> bool:
    """Whether any plug-in is registered or installed, so that a point may run the user's code."""
    return bool(_registered or _entry_points())


def import_plugins(plugins: Iterable[PluginFile | Plugin]) -> None:
    """Make the plug-ins of another process available here. Files that already are, are not run again."""
    for plugin in plugins:
        if isinstance(plugin, Plugin):
            _registered[plugin.kind, plugin.name] = plugin
        elif not any(known.file == plugin for known in _registered.values()):
            load_plugin_source(plugin.source, plugin.path)


def pick_name(kind: PluginKind, name: object, built_in: Collection[str]) -> str:
    """The built-in, registered or installed name that is meant."""
    if isinstance(name, str) and (kind, name) in _registered:
        return name
    if isinstance(name, str) and name.lower() in built_in:
        return name.lower()
    names = [*built_in, *dict.fromkeys(own for of, own in (*_registered, *_entry_points()) if of == kind)]
    try:
        return pick(kind.noun, name, names)
    except InputError:
        remedy = "or load your own with --plugin FILE or sim.load_plugin"
        raise InputError(f"{unknown(kind.noun, name, names)}, {remedy}", key=kind.key) from None


def plugin_names(kind: PluginKind) -> list[str]:
    """The registered and the installed names."""
    return [name for own, name in dict.fromkeys([*_registered, *_entry_points()]) if own == kind]


def is_plugin(kind: PluginKind, name: str) -> bool:
    return (kind, name) in _registered or (kind, name) in _entry_points()


def find_plugin(kind: PluginKind, name: str) -> Plugin:
    """The plug-in that `pick_name` named."""
    if (kind, name) in _registered:
        return _registered[kind, name]
    entry = _entry_points()[kind, name]
    try:
        return Plugin(kind, name, entry.load())
    except (Exception, SystemExit) as error:
        message = f"{kind.noun} {name!r} ({entry.value}) cannot be loaded: {_described(error)}"
        raise InputError(message, key=kind.key or "algorithm") from error


def installed_entry_points() -> Iterator[tuple[PluginKind, Any]]:
    from importlib.metadata import entry_points

    entries = entry_points()
    return ((kind, entry) for kind in KINDS for entry in entries.select(group=kind.entry_point_group))


@cache
def _entry_points() -> dict[tuple[PluginKind, str], Any]:
    return {(kind, entry.name): entry for kind, entry in installed_entry_points()}


def _described(error: BaseException) -> str:
    if isinstance(error, InputError):
        return str(error)
    return f"{type(error).__name__}: {error.msg if isinstance(error, SyntaxError) else error}"


def _line_of(error: BaseException, path: str) -> int | None:
    """The last line of the file that was running."""
    if isinstance(error, SyntaxError) and error.filename == path:
        return error.lineno
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == path]
    return lines[-1] if lines else None
