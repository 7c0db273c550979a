"""A study and its plug-ins as bytes for a worker, and the build that must read them. Never stored."""

import io
import pickle
import sys
from collections.abc import Callable
from functools import cache
from hashlib import sha256
from typing import Any

from sim.base.cache import Cache
from sim.base.errors import InputError
from sim.base.imports import PACKAGE, is_users_own, survey_imports
from sim.base.plugins import Plugin, PluginFile, export_plugins, has_plugins, import_plugins
from sim.base.version import __version__
from sim.scenario.study import Study


class _WithoutCaches(pickle.Pickler):
    def reducer_override(self, value: object) -> Any:
        return (Cache, ()) if isinstance(value, Cache) else NotImplemented


def pickle_study(study: Study) -> bytes:
    stream = io.BytesIO()
    _sendable("the scenario", lambda: _WithoutCaches(stream).dump(study))
    return pickle.dumps(([pickle_plugin(plugin) for plugin in export_plugins()], stream.getvalue()))


def unpickle_study(pickled_study: bytes) -> Study:
    """The study. Its plug-ins also become available in this process."""
    plugins, pickled = pickle.loads(pickled_study)
    if plugins or has_plugins():
        survey_imports()
    import_plugins(map(pickle.loads, plugins))
    study: Study = pickle.loads(pickled)
    return study


def pickle_plugin(plugin: Plugin | PluginFile) -> bytes:
    """A function from a script, a notebook or a test goes as code, since a worker cannot import it."""
    if isinstance(plugin, PluginFile):
        return pickle.dumps(plugin)
    return bytes(_sendable(f"the {plugin.kind.noun} {plugin.name!r}", lambda: _as_code(plugin)))


def _as_code(plugin: Plugin) -> Any:
    import cloudpickle  # type: ignore[import-untyped]

    module = sys.modules.get(getattr(plugin.function, "__module__", ""))
    if not module or not is_users_own(module):
        return cloudpickle.dumps(plugin)
    cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(plugin)
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _sendable(what: str, dump: Callable[[], Any]) -> Any:
    try:
        return dump()
    except Exception as error:  # Pickling runs users' code.
        raise InputError(f"{what} cannot be sent to a worker ({error}); run with jobs=1") from error


@cache
def package_build() -> str:
    """The version, and a digest of the code and bundled data: alike in a checkout and in its wheel."""
    digest = sha256()
    for file in sorted(PACKAGE.rglob("*")):
        if file.suffix in (".py", ".csv", ".json") and "examples" not in file.relative_to(PACKAGE).parts:
            digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return f"{__version__} (code {digest.hexdigest()[:12]})"
