"""Which build of this package is running."""

from functools import cache
from hashlib import sha256

from sim.base.imports import PACKAGE
from sim.base.version import __version__


@cache
def package_build() -> str:
    """The version, and a digest of the code and bundled data: alike in a checkout and in its wheel."""
    digest = sha256()
    for file in sorted(PACKAGE.rglob("*")):
        if file.suffix in (".py", ".csv", ".json") and "examples" not in file.relative_to(PACKAGE).parts:
            digest.update(file.read_bytes().replace(b"\r\n", b"\n"))
    return f"{__version__} (code {digest.hexdigest()[:12]})"
