"""Which code a run depends on."""

import site
import sysconfig
from functools import cache
from hashlib import sha256
from pathlib import Path
from types import ModuleType

from sim.base.version import __version__

_PACKAGE = Path(__file__).parents[2]


@cache
def package_build() -> str:
    """The version, and a digest of the code and bundled data: alike in a checkout and in its wheel."""
    digest = sha256()
    for file in sorted(_PACKAGE.rglob("*")):
        if file.suffix in (".py", ".csv", ".json") and "examples" not in file.relative_to(_PACKAGE).parts:
            digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return f"{__version__} (code {digest.hexdigest()[:12]})"


def is_users_own(module: ModuleType) -> bool:
    """Whether it comes from a file outside Python, the installed libraries and this package."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return isinstance(file, str) and not file.startswith(_library_folders()) and Path(file).is_file()


@cache
def _library_folders() -> tuple[str, ...]:
    folders = [
        str(_PACKAGE),
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
    ]
    return tuple(str(Path(folder, "_"))[:-1] for folder in folders)
