"""Which of the user's Python files this process has loaded, and in what state.

Plug-ins may import at any time, by any name and with any loader, and an import may fail. So the files are
noted as the interpreter opens them, by an audit hook that only a process with plug-ins installs.
"""

import os
import site
import struct
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from hashlib import sha256
from importlib.machinery import PathFinder
from importlib.util import source_from_cache
from pathlib import Path
from threading import local
from types import ModuleType
from typing import Any

PACKAGE = Path(__file__).parents[1]
PLUGIN_PREFIX = "omnipipe_plugin:"
"""Starts the name of a plug-in file's module."""

Import = tuple[str, str]
"""A file and its state; or the name of a top-level module that was asked for, and no state."""

_digests: dict[str, str] = {}
"""By file, as it was when it was loaded."""
_imports: dict[str, str] = {}
_thread = local()


@cache
def watch_imports() -> None:
    """Note the user's files from now on."""
    sys.addaudithook(_hear)


def imports_so_far() -> list[Import]:
    return list(_imports.copy().items())


def survey_imports() -> None:
    """Watch, and bring the states up to date: a notebook may have lived through many edits."""
    watch_imports()
    loaded = {}
    for name, module in sys.modules.copy().items():
        if is_users_own(module) and not name.startswith(PLUGIN_PREFIX):
            loaded[file := _absolute(str(module.__file__))] = module
            if file not in _digests:
                _digests[file] = "unknown" if _edited_since_import(module) else _digest(file)
            if name.isidentifier() and name != "__main__":
                _imports[name] = ""
    for file in list(_digests):
        now = _digest(file)
        _imports[file] = f"{_digests[file]} {now}" if file in loaded and _digests[file] != now else now


def changed_import(imports: Iterable[Import]) -> str | None:
    """The first file that would now give other code than it gave then. It needs a fresh survey."""
    imports = list(imports)
    files = {file for file, state in imports if state}
    for name, state in imports:
        if state and state != (_imports.get(name) or _digest(name)):
            return name
    for name in (name for name, state in imports if not state):
        spec = PathFinder.find_spec(name)
        if spec and spec.origin and not is_library(file := _absolute(spec.origin)) and file not in files:
            return file
    return None


def is_users_own(module: ModuleType) -> bool:
    """Whether it comes from a file outside Python, the installed libraries and this package."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and not is_library(file) and Path(file).is_file()


def is_library(file: str) -> bool:
    """Whether it belongs to Python, an installed library or this package."""
    return file.startswith(_foreign_folders())


def library_folders() -> list[str]:
    return [*site.getsitepackages(), site.getusersitepackages()]


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "import":
        name, extension_file = arguments[:2]
        if extension_file:
            _note(extension_file)
        elif "." not in name:
            _imports[name] = ""
    elif event == "open" and isinstance(arguments[0], str | os.PathLike):
        file, flags = os.fsdecode(arguments[0]), arguments[2]
        if file.endswith((".py", ".pyc")) and not flags & (os.O_WRONLY | os.O_RDWR):
            with suppress(ValueError):  # Bytecode that no source is named for.
                file = source_from_cache(file) if file.endswith(".pyc") else file
            _note(file)


def _note(file: str) -> None:
    with suppress(OSError, ValueError):  # Nothing here may fail the caller's `open`.
        is_heard = not getattr(_thread, "is_unheard", False) and not is_library(file)
        if is_heard and not is_library(file := _absolute(file)) and (_is_loading() or file not in _digests):
            _digests[file] = _imports[file] = _digest(file)


def _is_loading() -> bool:
    """Whether the import system opens the file, and not a traceback or an editor."""
    return sys._getframe(3).f_code.co_filename.startswith("<frozen importlib")


def _digest(file: str) -> str:
    with suppress(OSError), _unheard():
        return sha256(Path(file).read_bytes()).hexdigest()[:20]
    return "absent"


def _edited_since_import(module: ModuleType) -> bool:
    """An import leaves the source's time and size in the header of its bytecode (PEP 552)."""
    with suppress(OSError, KeyError, TypeError, struct.error), _unheard():
        flags, *stamp = struct.unpack_from("<4xIII", Path(module.__dict__["__cached__"]).read_bytes())
        source = Path(str(module.__file__)).stat()
        return not (flags or sys.dont_write_bytecode) and stamp != [int(source.st_mtime), source.st_size]
    return False


@contextmanager
def _unheard() -> Iterator[None]:
    _thread.is_unheard = True
    try:
        yield
    finally:
        _thread.is_unheard = False


def _absolute(file: str) -> str:
    return os.path.realpath(file)


@cache
def _foreign_folders() -> tuple[str, ...]:
    folders = [str(PACKAGE), sysconfig.get_path("stdlib"), *library_folders()]
    return tuple(f"{form}{os.sep}" for folder in folders for form in (folder, _absolute(folder)))
