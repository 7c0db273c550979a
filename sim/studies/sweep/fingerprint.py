"""What must be unchanged for a sweep to take over the points of an earlier one.

The modules that plug-ins import are known only as the points run, so the journal checks those.
"""

import io
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from hashlib import sha256
from importlib.metadata import entry_points, version
from importlib.util import find_spec
from pathlib import Path

from sim.base.cache import Cache
from sim.base.documents import Document
from sim.base.errors import InputError
from sim.base.imports import is_library, library_folders
from sim.scenario.references import References
from sim.scenario.study import Study
from sim.slicing.plugins import ENTRY_POINT_GROUP, PluginFile, export_plugins, has_plugins
from sim.studies.sweep.code import package_build
from sim.studies.sweep.parcel import pack_plugin

_UNKNOWN = "unknown"


class _Canonical(pickle.Pickler):
    """Leaves out what differs between two processes, or two spellings of a path, with the same inputs."""

    def persistent_id(self, value: object) -> object:
        if isinstance(value, set | frozenset):
            return repr(sorted(map(repr, value)))
        return "" if isinstance(value, Cache | Document | References) else None


def fingerprint(study: Study) -> str:
    """A digest of each of the `_PARTS`, with dots between them."""
    return ".".join(_digest(part, study) for part in _PARTS.values())


def what_differs(earlier: str, now: str) -> list[str]:
    """A clause for each part in which two fingerprints differ."""
    if earlier.count(".") != now.count("."):
        return ["the earlier run was by another version of omnipipe"]
    return [
        f"{name} {'cannot be compared with' if _UNKNOWN in was + digest else 'differ from'} the earlier run's"
        for name, was, digest in zip(_PARTS, earlier.split("."), now.split("."), strict=True)
        if was != digest
    ]


def _digest(part: Callable[[Study], Iterator[bytes]], study: Study) -> str:
    try:
        return sha256(b"".join(sha256(piece).digest() for piece in part(study))).hexdigest()[:12]
    except (InputError, pickle.PicklingError, TypeError, AttributeError):
        return _UNKNOWN + os.urandom(6).hex()  # What cannot be compared never counts as unchanged.


def _scenario(study: Study) -> Iterator[bytes]:
    stream = io.BytesIO()
    _Canonical(stream).dump(study)
    yield stream.getvalue()


def _plugins(_: Study) -> Iterator[bytes]:
    for plugin in export_plugins():
        yield plugin.source.encode() if isinstance(plugin, PluginFile) else pack_plugin(plugin)
    for entry in entry_points(group=ENTRY_POINT_GROUP):
        yield f"{entry.name} {entry.value} {entry.dist and entry.dist.version}".encode()
        if spec := find_spec(entry.module.partition(".")[0]):  # Its code may lie among the libraries.
            folders = spec.submodule_search_locations or ()
            files = {str(file) for folder in folders for file in Path(folder).rglob("*.py")}
            files |= {spec.origin} if spec.origin and spec.has_location else set()
            yield from (Path(file).read_bytes() for file in sorted(files) if is_library(file))
    # A plug-in may use any installed package, and installing one again renews its record.
    for folder in library_folders() if has_plugins() else ():
        for record in sorted(Path(folder).glob("*.dist-info")):
            yield f"{record.name} {record.stat().st_mtime_ns}".encode()


def _versions(_: Study) -> Iterator[bytes]:
    yield f"{package_build()} {sys.version} {version('numpy')} {version('scipy')} {version('simpy')}".encode()


_PARTS = {
    "the scenario, its files or the settings": _scenario,
    "the plug-ins or the installed packages": _plugins,
    "the versions of omnipipe, Python or their libraries": _versions,
}
