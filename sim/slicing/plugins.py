"""Users' slicing policies: registered from Python, loaded from a file, or installed with an entry point."""

import sys
import traceback
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

from sim.base.errors import InputError, VerificationError, quoted, unknown
from sim.base.files import read_text
from sim.base.imports import PLUGIN_PREFIX, watch_imports
from sim.base.spec import pick
from sim.base.units import MIB
from sim.slicing.check import checked
from sim.slicing.plan import Job, Plan, Policy

BUILT_IN = ("hccl", "equal", "tuned")
ENTRY_POINT_GROUP = "omnipipe.slicing"

AnyPolicy = TypeVar("AnyPolicy", bound=Policy)


class PluginFile(NamedTuple):
    """A plug-in as text, which can travel to a worker that cannot see the file."""

    path: str
    source: str


@dataclass(frozen=True, eq=False)
class Plugin:
    """A user's policy. Called as one, it gives only plans that have been proved right."""

    name: str
    policy: Policy
    file: PluginFile | None = None

    def __call__(self, job: Job) -> Plan:
        who = f"slicing policy {self.name!r}"
        what = f"{job.op} of {job.block_bytes}-byte blocks on {' x '.join(map(str, job.sizes))} ranks"
        try:
            return checked(self.policy(job), job)
        except VerificationError as error:
            raise VerificationError(f"{who} has a wrong plan for {what}: {error}") from None
        except InputError as error:
            raise InputError(f"{who} declines {what}: {error}", key="algorithm.slicing") from None
        except (Exception, SystemExit) as error:
            code = getattr(self.policy, "__code__", None)
            line = code and _line_of(error, code.co_filename)
            place = f" at {code.co_filename}:{line}" if code and line else ""
            raise VerificationError(f"{who} failed on {what}: {_described(error)}{place}") from error


_registered: dict[str, Plugin] = {}
_loading: list[PluginFile] = []


def register_policy(policy: AnyPolicy, name: str | None = None) -> AnyPolicy:
    """Make a function from `Job` to `Plan` available as `slicing: NAME`. It works as a decorator too.

    The name is the function's unless one is given. Registering a name again replaces its policy.
    """
    name = name or getattr(policy, "__name__", None)
    if not callable(policy) or not isinstance(name, str) or name == "<lambda>":
        raise InputError(f"expected a named function, or a callable and its name, got {quoted(policy)}")
    if name.lower() in BUILT_IN:
        raise InputError(f"{name!r} is a built-in slicing policy; choose another name")
    file, known = _loading[-1] if _loading else None, _registered.get(name)
    if file and known and known.file and known.file.path != file.path and known.file.source != file.source:
        raise InputError(f"{known.file.path} already has a slicing policy named {name!r}; rename one")
    _registered[name] = Plugin(name, policy, file)
    return policy


def load_plugin(path: str | PathLike[str]) -> list[str]:
    """Run a Python file, and return the names of the policies that it registers."""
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
    names = [name for name, plugin in _registered.items() if plugin.file is file]
    if not names:
        raise InputError("the plug-in registers no policy; put @sim.register_policy above one", file=path)
    return names


def export_plugins() -> list[PluginFile | Plugin]:
    """The plug-ins for another process's `import_plugins`. One registered from Python goes as it is."""
    return list(dict.fromkeys(plugin.file or plugin for plugin in _registered.values()))


def has_plugins() -> bool:
    """Whether any policy is registered or installed, so that a point may run the user's code."""
    return bool(_registered or _entry_points())


def import_plugins(plugins: Iterable[PluginFile | Plugin]) -> None:
    """Make the policies of another process available here. Files that already are, are not run again."""
    for plugin in plugins:
        if isinstance(plugin, Plugin):
            _registered[plugin.name] = plugin
        elif not any(known.file == plugin for known in _registered.values()):
            load_plugin_source(plugin.source, plugin.path)


def find_policy(name: str) -> str | Plugin:
    """The name of a built-in policy, or a plug-in."""
    if name.lower() in BUILT_IN:
        return name.lower()
    if name in _registered:
        return _registered[name]
    names = [*BUILT_IN, *_registered, *_entry_points()]
    try:
        name = pick("slicing policy", name, names)
    except InputError:
        remedy = "or load your own with --plugin FILE or sim.load_plugin"
        message = f"{unknown('slicing policy', name, names)}, {remedy}"
        raise InputError(message, key="algorithm.slicing") from None
    return _installed(name) if name not in (*BUILT_IN, *_registered) else find_policy(name)


@cache
def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in entry_points(group=ENTRY_POINT_GROUP)}


def _installed(name: str) -> Plugin:
    entry = _entry_points()[name]
    try:
        return Plugin(name, entry.load())
    except (Exception, SystemExit) as error:
        message = f"slicing policy {name!r} ({entry.value}) cannot be loaded: {_described(error)}"
        raise InputError(message, key="algorithm.slicing") from error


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
