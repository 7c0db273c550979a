"""What must be unchanged for a sweep to take over the points of an earlier one."""

import io
import os
import pickle
import sys
from collections.abc import Iterator
from hashlib import sha256
from importlib.metadata import entry_points
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from sim.base.cache import Cache
from sim.base.documents import Document
from sim.base.errors import InputError
from sim.scenario.references import References
from sim.scenario.study import Study
from sim.slicing.plugins import ENTRY_POINT_GROUP, PluginFile, export_plugins
from sim.studies.sweep.code import is_users_own, package_build
from sim.studies.sweep.parcel import pack_plugin


class _Canonical(pickle.Pickler):
    """Leaves out what differs between two processes, or two spellings of a path, with the same inputs."""

    def persistent_id(self, value: object) -> object:
        if isinstance(value, set | frozenset):
            return repr(sorted(map(repr, value)))
        return "" if isinstance(value, Cache | Document | References) else None


def fingerprint(study: Study) -> str:
    """A digest of the scenario, its files and settings, the plug-ins and the package's code."""
    digest = sha256(f"{package_build()} {np.__version__} {sys.version}".encode())
    try:
        stream = io.BytesIO()
        _Canonical(stream).dump(study)
        for part in (stream.getvalue(), *_plugin_code()):
            digest.update(sha256(part).digest())
    except (InputError, pickle.PicklingError, TypeError, AttributeError):
        digest.update(os.urandom(16))  # What cannot be compared never counts as unchanged.
    return digest.hexdigest()[:20]


def _plugin_code() -> Iterator[bytes]:
    plugins = export_plugins()
    for plugin in plugins:
        yield plugin.source.encode() if isinstance(plugin, PluginFile) else pack_plugin(plugin)
    # A plug-in may import more of the user's code.
    files = {str(m.__file__) for m in list(sys.modules.values()) if is_users_own(m)} if plugins else set()
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        yield f"{entry.name} {entry.value} {entry.dist and entry.dist.version}".encode()
        if spec := find_spec(entry.module.partition(".")[0]):
            folders = spec.submodule_search_locations or ()
            files |= {str(file) for folder in folders for file in Path(folder).rglob("*.py")}
            files |= {spec.origin} if spec.origin and spec.has_location else set()
    yield from sorted(Path(file).read_bytes() for file in files)
